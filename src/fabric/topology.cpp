#include "fabric/topology.hpp"

#include <algorithm>
#include <ranges>

#include "fabric/fabric.hpp"
#include "fabric/health.hpp"

namespace ulnet::fabric {
namespace {

struct ReachableNid {
  /// Sorted by NID.
  InterfaceIndices interfaces;
  Nid nid;
};

/// Pairs the sorted NIDs of `group` with their common interfaces by index, wrapping around on the
/// shorter side. The peer computes the same pairs, so both directions share the connections.
void add_paired_paths(const Topology& topology, std::span<const ReachableNid> group,
                      PathKeys& paths) {
  const InterfaceIndices& interfaces = group.front().interfaces;
  const std::size_t period = std::min(interfaces.size(), group.size());
  const auto is_up = [&](std::size_t interface) { return topology.local_nis[interface]->is_up(); };
  // A single path would be neither monitored nor replaced.
  const bool uses_all_nids = std::ranges::count_if(interfaces, is_up) == 1;

  for (std::size_t local = 0; local < interfaces.size(); ++local) {
    if (!is_up(interfaces[local])) continue;
    bool has_usable_path = topology.local_nis[interfaces[local]]->condition.draining;
    const auto add_path = [&](std::size_t remote) {
      paths.push_back({.interface = interfaces[local], .next_hop = group[remote].nid});
      has_usable_path = has_usable_path || topology.is_usable(paths.back());
    };
    for (std::size_t remote = local % period; remote < group.size(); remote += period) {
      add_path(remote);
    }
    for (std::size_t step = 1; step < group.size() && (uses_all_nids || !has_usable_path); ++step) {
      const std::size_t remote = (local + step) % group.size();
      if (remote % period != local % period) add_path(remote);
    }
  }
}

}  // namespace

/// IP routes by destination subnet, regardless of the source address. So a NID is paired only with
/// interfaces on its subnet, if there are any.
InterfaceIndices Topology::get_interfaces_for(const Nid& neighbour) const {
  const bool has_subnet_match = std::ranges::any_of(
      local_nis, [&](const auto& local_ni) { return local_ni->shares_subnet(neighbour); });
  InterfaceIndices interfaces;
  for (const auto& local_ni : local_nis | std::views::drop(loopback_interface + 1)) {
    if (has_subnet_match
            ? local_ni->shares_subnet(neighbour)
            : !local_ni->condition.removed && local_ni->nid.is_neighbour_of(neighbour)) {
      interfaces.push_back(local_ni->interface);
    }
  }
  return interfaces;
}

// GCC 16 reports a read past the inline storage when a small_vector is moved, on a path that
// requires heap storage.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif
PathKeys Topology::get_paths_to_node(const Nid& nid) const {
  const Peer* const peer = peers.find(nid);
  boost::container::small_vector<ReachableNid, 4> reachable_nids;
  for (const Nid& peer_nid : peers.get_nids(nid)) {
    // A withdrawn NID is probed only while traffic is addressed to it, so that it can expire.
    if (peer_nid != nid && !peer->configured && peer->has_withdrawn(peer_nid)) continue;
    InterfaceIndices interfaces = get_interfaces_for(peer_nid);
    if (interfaces.empty()) continue;
    std::ranges::sort(interfaces, {}, [this](std::size_t index) { return local_nis[index]->nid; });
    reachable_nids.push_back({.interfaces = std::move(interfaces), .nid = peer_nid});
  }
  std::ranges::sort(reachable_nids, [](const ReachableNid& first, const ReachableNid& second) {
    return first.interfaces == second.interfaces ? first.nid < second.nid
                                                 : first.interfaces < second.interfaces;
  });

  PathKeys paths;
  const auto is_same_group = [](const ReachableNid& first, const ReachableNid& second) {
    return first.interfaces == second.interfaces;
  };
  const std::span all_nids(reachable_nids.data(), reachable_nids.size());
  for (const auto group : all_nids | std::views::chunk_by(is_same_group)) {
    add_paired_paths(*this, group, paths);
  }
  return paths;
}
#pragma GCC diagnostic pop

bool Topology::is_usable(const PathKey& path_key) const {
  const Peer* const peer = peers.find(path_key.next_hop);
  const PathHealth* const path_health = health.find(path_key);
  return !local_nis[path_key.interface]->condition.draining &&
         (peer == nullptr || !peer->reports_nid_down(path_key.next_hop)) &&
         (path_health == nullptr || path_health->state != State::down);
}

bool Topology::is_gateway_to(Net net, const Nid& nid, Instant now) const {
  const auto uses_gateway = [&](const Route& route) {
    return peers.is_or_was_same_node(nid, route.gateway, now);
  };
  return std::ranges::any_of(routes.get_routes_to(net), uses_gateway) ||
         routes.was_removed(net, peers.get_nids(nid), now);
}

}  // namespace ulnet::fabric
