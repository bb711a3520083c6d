#pragma once

#include <ulnet/error.hpp>
#include <ulnet/node.hpp>
#include <vector>

namespace ulnet::rpc {

// Two services on one request portal would each receive a part of the other's requests. Both
// functions are thread-safe.

/// Claims all of `portals` on `node`, or none.
Result<void> claim_portals(const Node& node, const std::vector<Portal>& portals);
void release_portals(const Node& node, const std::vector<Portal>& portals);

}  // namespace ulnet::rpc
