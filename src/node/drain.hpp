// Waits until traffic has left a router or an interface.
#pragma once

#include <ulnet/node.hpp>

namespace ulnet::node {

/// Returns the time that a live change waits for traffic to move: 5 s, and on a router also the
/// time in which each peer makes a router check.
Duration get_drain_timeout(const Node& node);

/// Returns when `interface`, which must be marked as draining, is idle, or after
/// get_drain_timeout().
void drain_interface(const Node& node, std::size_t interface);

}  // namespace ulnet::node
