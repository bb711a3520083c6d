// The routing table. Each worker has its own copy, so reads take no lock.
#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <ulnet/route.hpp>
#include <vector>

#include "fabric/peer_table.hpp"
#include "fabric/static_config.hpp"

namespace ulnet::fabric {

/// Why a gateway cannot serve a route, according to its ping buffer.
struct RouteFault {
  std::string reason;
  /// True if the gateway cannot deliver the messages in flight either.
  bool loses_messages = false;

  /// Operation::fail() prefixes the gateway's NID.
  [[nodiscard]] Error make_error() const { return {.code = Errc::unreachable, .message = reason}; }
};

class RouteTable {
 public:
  /// Replaces any route with the same net and gateway.
  void add(const Route& route);
  /// Returns false if there is no such route. was_removed() reports it until `expiry`.
  bool remove(Net net, const Nid& gateway, Instant now, Instant expiry);
  /// Returns true if a route to `net` through one of `gateway_nids` was removed so recently that
  /// responses may still use it.
  [[nodiscard]] bool was_removed(Net net, std::span<const Nid> gateway_nids, Instant now) const;

  /// Stores the ping buffer in `peer` for each of its NIDs that is a gateway. A route's state is
  /// thus independent of the peer table, which may be full or be edited.
  void record_ping_info(const std::shared_ptr<const Peer>& peer);
  [[nodiscard]] bool has_ping_info(const Nid& gateway) const;
  /// Returns nullopt if the gateway can serve `route`, or if no ping buffer has been received.
  [[nodiscard]] std::optional<RouteFault> find_fault(const Route& route,
                                                     const StaticConfig& config) const;

  [[nodiscard]] std::span<const Route> get_routes_to(Net net) const {
    const auto position = by_net_.find(net);
    return position == by_net_.end() ? std::span<const Route>() : position->second;
  }
  /// Returns the gateway of the route to `net` with the best priority and then the fewest hops,
  /// regardless of its health. Returns nullopt if there is no route.
  [[nodiscard]] std::optional<Nid> find_preferred_gateway(Net net) const;
  /// Sorted by net.
  [[nodiscard]] std::vector<Route> list_routes() const;
  /// Returns true if any of `nids` is the gateway of a route.
  [[nodiscard]] bool has_gateway(std::span<const Nid> nids) const;

 private:
  struct Gateway {
    /// The nets of its routes, each with whether the gateway has ever listed an interface on it.
    std::map<Net, bool> was_attached;
    /// The last record with ping information, or null.
    std::shared_ptr<const Peer> peer;
  };

  void erase_route(Net net, const Nid& gateway);

  std::map<Net, std::vector<Route>> by_net_;
  boost::unordered_flat_map<Nid, Gateway> gateways_;
  /// The expiry time of each removed route.
  std::map<std::pair<Net, Nid>, Instant> removed_routes_;
  Instant next_purge_time_;
};

/// An unspecified hop count (0) ranks as 1.
inline unsigned get_hop_count(const Route& route) { return std::max<unsigned>(route.hops, 1); }

}  // namespace ulnet::fabric
