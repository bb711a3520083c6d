// A read-only view of one worker's interface, peer and route tables, and path health.
#pragma once

#include <boost/container/small_vector.hpp>
#include <memory>
#include <span>
#include <vector>

#include "fabric/local_ni.hpp"
#include "fabric/peer_table.hpp"
#include "fabric/route_table.hpp"
#include "fabric/selected_path.hpp"

namespace ulnet::fabric {

class Health;

/// Links call has_alternative() often, so the common case must not allocate.
using PathKeys = boost::container::small_vector<PathKey, 4>;
using InterfaceIndices = boost::container::small_vector<std::size_t, 4>;

struct Topology {
  /// Returns the interfaces, up or down, that can reach the directly connected `neighbour`.
  [[nodiscard]] InterfaceIndices get_interfaces_for(const Nid& neighbour) const;
  /// Returns the rails to the node that owns `nid`, from the interfaces that are up. Of the N x M
  /// pairs on one subnet these are max(N, M), plus replacements for those that are down.
  [[nodiscard]] PathKeys get_paths_to_node(const Nid& nid) const;
  /// Returns false if the path has failed, or if either end is down or is being removed.
  [[nodiscard]] bool is_usable(const PathKey& path_key) const;

  /// Returns true if the node that owns `nid` is the gateway of a route.
  [[nodiscard]] bool is_gateway(const Nid& nid) const {
    return routes.has_gateway(peers.get_nids(nid));
  }
  /// Returns true if the node that owns `nid` is a gateway to `net`, or was one so recently that
  /// responses may still arrive through it.
  [[nodiscard]] bool is_gateway_to(Net net, const Nid& nid, Instant now) const;
  /// Returns true if the node that owns `nid` accepts any local NID as the same node.
  [[nodiscard]] bool is_multi_rail(const Nid& nid) const {
    const Peer* const peer = peers.find(nid);
    return peer != nullptr && peer->info.multi_rail && (peer->configured || tunables.discovery);
  }

  const std::vector<std::unique_ptr<LocalNi>>& local_nis;
  const PeerTable& peers;
  const RouteTable& routes;
  const Tunables& tunables;
  const Health& health;
};

}  // namespace ulnet::fabric
