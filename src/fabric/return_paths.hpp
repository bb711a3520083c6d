// A client accepts no connections, but a kernel peer sends its discovery ping from any of its NIDs,
// and through any of its gateways. So before its first request on a path, a client connects to all
// of them.
#pragma once

#include <ulnet/task.hpp>

#include "fabric/path.hpp"

namespace ulnet::fabric {

bool needs_return_paths(const Path& path);

/// Discovers the path's peer, and pings its other NIDs on the same net. If it is a gateway, also
/// pings the other gateways. Returns false if the link to the peer failed.
Task<bool> open_return_paths(Path& path);

}  // namespace ulnet::fabric
