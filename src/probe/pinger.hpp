// Pings many peers concurrently, and measures the round-trip time to each.
#pragma once

#include <span>
#include <stop_token>
#include <ulnet/node.hpp>

#include "config/node_options.hpp"

namespace ulnet::probe {

struct PingReply {
  PeerInfo peer;
  Duration round_trip{};
};

struct PingTarget {
  Nid nid;
  Result<PingReply> result;
};

struct PingOptions {
  /// With the wildcard, the node selects the source NID.
  Nid source{};
  /// Whether to run discovery: record the peer, and push the local NIDs to it.
  bool discover = false;
};

/// Sets the `result` of each target. Blocks, so it must not be called on a worker.
void ping_all(const Node& node, std::span<PingTarget* const> targets, Duration timeout,
              const std::stop_token& stop, const PingOptions& ping_options = {});
/// The same from one-shot nodes, one for each source NID that `targets` require.
void ping_all(const config::NodeOptions& options, std::span<PingTarget* const> targets,
              Duration timeout, const std::stop_token& stop);

}  // namespace ulnet::probe
