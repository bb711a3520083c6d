// Reconfiguration of a running node, without losing messages in flight.
//
// Each function blocks until every worker has applied the change, so none may be called on a
// worker.
#pragma once

#include <span>
#include <ulnet/config.hpp>
#include <ulnet/node.hpp>
#include <vector>

namespace ulnet {

/// Adds the interface `nid`, whose address must exist, and notifies peers.
Result<void> add_interface(const Node& node, const Nid& nid);
/// Notifies peers, and closes the connections of `nid` when its traffic has moved to other
/// interfaces, or after 5 s. A router first waits for its peers, as in Node::drain(). Fails if
/// `nid` is the only interface that reaches the gateway of a route.
Result<void> remove_interface(const Node& node, const Nid& nid);

/// Adds all of `routes` or none. Each replaces any route with the same net and gateway.
Result<void> add_routes(const Node& node, const std::vector<Route>& routes);
Result<void> remove_route(const Node& node, Net net, const Nid& gateway);

/// Adds all of `peers` or none. Each lists its NIDs, primary first, as in `Config::peers`.
Result<void> add_peers(const Node& node, const std::vector<std::vector<Nid>>& peers);
/// Removes the peer that owns `nid`. Discovery may add it again.
Result<void> remove_peer(const Node& node, const Nid& nid);
/// Returns the statically configured peers, in the format of `Config::peers`.
std::vector<std::vector<Nid>> configured_peers(const Node& node);

Tunables tunables(const Node& node);
/// Disabling `routing` first drains the router, for up to 70 s by default; see Node::drain().
Result<void> set_tunables(const Node& node, const Tunables& new_tunables);

/// Stops connecting to those of `peers` that have never responded, and for which this node had only
/// one message. Call it after that message has timed out.
void abandon_connects(const Node& node, std::span<const Nid> peers);

void reset_counters(const Node& node);

/// Returns the paths, sorted by peer NID.
std::vector<PathStatus> paths(const Node& node);

/// Returns the local NIDs, up or down, that can reach `peer` or, if it is on a remote net, its
/// gateways. Unlike the functions above, it may be called on a worker.
std::vector<Nid> get_source_nids(const Node& node, const Nid& peer);

// The following two functions do not block.

/// The message counts of one interface, by message type.
struct MessageCounts {
  struct ByType {
    std::uint64_t put = 0;
    std::uint64_t get = 0;
    std::uint64_t reply = 0;
    std::uint64_t ack = 0;
  };
  ByType sent;
  ByType received;
  ByType dropped;
};
MessageCounts message_counts(const Node& node, const Nid& interface);

/// Like Worker::ping(), but sends from the local NID `source`; see `Remote::source`.
void ping_from(Worker& worker, const Nid& source, const Nid& peer, const Limits& limits,
               Completion<PeerInfo> on_complete);
/// Like Worker::ping(), but uses only the route to the net of `peer` through `gateway`.
void ping_through(Worker& worker, const Nid& gateway, const Nid& peer, const Limits& limits,
                  Completion<PeerInfo> on_complete);

}  // namespace ulnet
