// Any user can bind any abstract socket name, including the default control socket's. A node that
// finds that name taken by an untrusted user listens on a random name with a fixed prefix. Clients
// find it in /proc/net/unix, and check its owner.
#pragma once

#include <string>
#include <string_view>

#include "daemon/socket.hpp"

namespace ulnet::cli {

/// An abstract socket name. Like a NID, it is scoped to one network namespace.
inline constexpr std::string_view default_control_socket = "@ulnet";

/// Fails if connect_default_control_socket() reaches another node.
Result<daemon::Socket> listen_default_control_socket();
/// Connects only to a node of root, of the calling user or of the user `ulnet`.
Result<daemon::Socket> connect_default_control_socket();
/// Connects to `path`, regardless of its owner.
Result<daemon::Socket> connect_control_socket(const std::string& path);

}  // namespace ulnet::cli
