#include "fabric/selector.hpp"

#include <algorithm>
#include <tuple>
#include <ulnet/format.hpp>

#include "fabric/discovery.hpp"
#include "fabric/fabric.hpp"
#include "fabric/health.hpp"

namespace ulnet::fabric {
namespace {

/// On a router, remote senders choose the cache keys, so the cache size is bounded.
constexpr std::size_t max_cache_entries = std::size_t{1} << 16U;

/// Explains why no interface reaches the destination, when no route is the cause.
std::string describe_missing_interface(const Fabric& fabric, const Topology& topology,
                                       const PathQuery& query) {
  const Nid& destination = query.destination;
  const Nid& source = query.source;
  if (!source.is_any() && !fabric.is_local_nid(source)) {
    return std::format("{} is not a NID of this node", source);
  }
  for (const auto& local_ni : topology.local_nis) {
    const bool is_candidate =
        source.is_any() ? local_ni->nid.is_neighbour_of(destination) : local_ni->nid == source;
    if (is_candidate && !local_ni->is_up()) {
      return std::format("{} is down: {}", local_ni->nid, local_ni->get_fault());
    }
  }
  const char* const family = destination.is_large() ? "IPv6" : "IPv4";
  return source.is_any() ? std::format("this node has no {} NID on net {}, and no route to it",
                                       family, destination.net())
                         : std::format("{} is not an {} NID on net {}, and has no route to it",
                                       source, family, destination.net());
}

}  // namespace

Selector::Selector(const Fabric& fabric, std::size_t worker_index, const runtime::Loop& loop,
                   const Topology& topology, Health& health, Discovery& discovery)
    : fabric_(fabric),
      worker_index_(worker_index),
      loop_(loop),
      topology_(topology),
      health_(health),
      discovery_(discovery) {}

const SelectedPath* Selector::look_up_path(const PathQuery& query) {
  last_path_ = nullptr;
  if (cache_.size() == max_cache_entries) {
    cache_.clear();
    health_.evict_unused();
  }
  CacheEntry& entry = cache_[query];
  if (entry.generation != generation_ || loop_.now() >= entry.expiry) {
    fill_cache_entry(query, entry);
  }

  const std::vector<SelectedPath>& selected_paths = entry.selected_paths;
  if (selected_paths.empty()) return nullptr;
  if (selected_paths.size() == 1) {
    last_query_ = query;
    if (entry.expiry == Instant::max()) last_path_ = selected_paths.data();
    return selected_paths.data();
  }
  // On equal load, prefer a path that this worker owns, to avoid a cross-thread handoff.
  const auto get_cost = [this](const SelectedPath& selected_path) {
    return std::pair(selected_path.path_health->load, selected_path.worker != worker_index_);
  };
  // Rotating the start index gives round-robin selection among equal loads.
  std::size_t index = entry.next_index;
  const SelectedPath* least_loaded = &selected_paths[index];
  entry.next_index = index + 1 == selected_paths.size() ? 0 : index + 1;
  for (std::size_t step = 1; step < selected_paths.size(); ++step) {
    if (++index == selected_paths.size()) index = 0;
    if (get_cost(selected_paths[index]) < get_cost(*least_loaded)) {
      least_loaded = &selected_paths[index];
    }
  }
  return least_loaded;
}

void Selector::fill_cache_entry(const PathQuery& query, CacheEntry& entry) {
  entry = {.generation = generation_, .expiry = Instant::max()};
  if (fabric_.is_local_nid(query.destination)) {
    if (!query.source.is_any() && !fabric_.is_local_nid(query.source)) return;
    entry.selected_paths.push_back(
        {.path_key = {.interface = loopback_interface, .next_hop = Nid::loopback()},
         .worker = worker_index_,
         .source = query.source.is_any() ? query.destination : query.source,
         .destination = query.destination});
    return;
  }

  Candidates candidates = find_candidates(query);
  if (candidates.empty()) return;
  if (query.discover) discovery_.schedule_discovery(query.destination);
  if (candidates.size() == 1) {
    entry.selected_paths.push_back(candidates.front().selected_path);
  } else {
    monitor_candidates(candidates);
    keep_best_candidates(query, candidates, entry);
  }
}

Selector::Candidates Selector::find_candidates(const PathQuery& query) const {
  Candidates candidates;
  if (query.exact && topology_.is_gateway(query.source)) {
    add_routed_candidates(query, candidates);
    std::erase_if(candidates, [&](const Candidate& candidate) {
      return !topology_.peers.is_same_node(candidate.selected_path.path_key.next_hop, query.source);
    });
    return candidates;
  }
  if (prefers_route(query)) add_routed_candidates(query, candidates);
  if (candidates.empty()) add_direct_candidates(query, candidates);
  if (candidates.empty()) add_routed_candidates(query, candidates);
  rank_by_source(query, candidates);
  return candidates;
}

/// Returns true if only a route preserves the NIDs that a forwarded message or a response needs,
/// although the destination node may also be directly connected.
bool Selector::prefers_route(const PathQuery& query) const {
  const Nid& destination = query.destination;
  const bool needs_route = query.forwarded
                               ? topology_.get_interfaces_for(destination).empty()
                               : !query.source.is_any() && query.source.net() != destination.net();
  // A router rejects messages routed through it to its own NIDs.
  return needs_route && !topology_.routes.get_routes_to(destination.net()).empty() &&
         !topology_.is_gateway(destination);
}

void Selector::add_direct_candidates(const PathQuery& query, Candidates& candidates) const {
  // Even an exact query for a remote NID uses a directly reachable NID of the same node.
  const bool is_nid_required =
      query.is_client || (query.exact && !topology_.get_interfaces_for(query.destination).empty());
  for (const PathKey& path_key : topology_.get_paths_to_node(query.destination)) {
    if (is_nid_required && path_key.next_hop != query.destination) continue;
    candidates.push_back({.selected_path = make_selected_path(path_key, path_key.next_hop)});
  }
  add_unpaired_candidates(query, candidates);
}

/// Adds paths to the requested NID that are not among the node's rails: the one from the requested
/// source, or else those up to the first that is usable, with at least two candidates in total.
void Selector::add_unpaired_candidates(const PathQuery& query, Candidates& candidates) const {
  const auto add_path = [&](const PathKey& path_key, std::size_t interface_order) {
    const auto get_key = [](const Candidate& other) { return other.selected_path.path_key; };
    if (std::ranges::contains(candidates, path_key, get_key)) return;
    candidates.push_back({.selected_path = make_selected_path(path_key, query.destination),
                          .rank = {.interface_order = interface_order}});
  };
  const InterfaceIndices interfaces = topology_.get_interfaces_for(query.destination);
  if (query.source.is_any()) {
    bool has_usable_path = false;
    for (const std::size_t interface : interfaces) {
      if (has_usable_path && candidates.size() > 1) break;
      if (!topology_.local_nis[interface]->is_up()) continue;
      const PathKey path_key{.interface = interface, .next_hop = query.destination};
      add_path(path_key, interface);
      has_usable_path = has_usable_path || topology_.is_usable(path_key);
    }
    return;
  }
  const auto source_ni = std::ranges::find(topology_.local_nis, query.source, &LocalNi::nid);
  if (source_ni == topology_.local_nis.end() || !(*source_ni)->is_up() ||
      !query.source.is_neighbour_of(query.destination)) {
    return;
  }
  // A source on another subnet is paired with the requested NID only if it has no other path.
  const auto get_source = [](const Candidate& other) { return other.selected_path.source; };
  if (std::ranges::contains(interfaces, (*source_ni)->interface) ||
      !std::ranges::contains(candidates, query.source, get_source)) {
    add_path({.interface = (*source_ni)->interface, .next_hop = query.destination}, 0);
  }
}

void Selector::add_routed_candidates(const PathQuery& query, Candidates& candidates) const {
  const RouteTable& routes = topology_.routes;
  for (const Nid& destination : topology_.peers.get_nids(query.destination)) {
    if (query.exact && destination != query.destination) continue;
    for (const Route& route : routes.get_routes_to(destination.net())) {
      if (routes.find_fault(route, fabric_.get_config())) continue;
      for (const PathKey& path_key : topology_.get_paths_to_node(route.gateway)) {
        candidates.push_back(
            {.selected_path = make_selected_path(path_key, destination),
             .rank = {.route_cost = {route.priority, get_hop_count(route)}},
             .state = routes.has_ping_info(route.gateway) ? State::up : State::unchecked});
      }
    }
  }
}

/// A peer that is not Multi-Rail must see a single source NID for as long as that NID works.
void Selector::rank_by_source(const PathQuery& query, Candidates& candidates) const {
  const bool is_multi_rail = !fabric_.get_config().is_client && !query.is_client &&
                             topology_.is_multi_rail(query.destination);
  const auto is_other_source = [&](const Candidate& candidate) {
    return !query.source.is_any() && candidate.selected_path.source != query.source;
  };
  const bool can_substitute_source =
      !query.exact && is_multi_rail &&
      std::ranges::contains(topology_.local_nis, query.source, &LocalNi::nid);
  if (!can_substitute_source) std::erase_if(candidates, is_other_source);

  // The original sender expects the response from the NID that it addressed. A client process
  // learns the other NIDs of a peer only to fail over to them.
  const Peer* const peer = topology_.peers.find(query.destination);
  const bool prefers_destination =
      query.forwarded || !query.source.is_any() ||
      (fabric_.get_config().is_client && peer != nullptr && !peer->configured);
  for (Candidate& candidate : candidates) {
    const SelectedPath& selected_path = candidate.selected_path;
    candidate.rank.is_substitute =
        is_other_source(candidate) ||
        (prefers_destination && selected_path.destination != query.destination);
    if (!is_multi_rail) candidate.rank.interface_order = selected_path.path_key.interface;
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::rank);
}

/// Starts monitoring each candidate, and sets its state.
void Selector::monitor_candidates(Candidates& candidates) {
  const Peer* const peer = topology_.peers.find(candidates.front().selected_path.destination);
  for (Candidate& candidate : candidates) {
    SelectedPath& selected_path = candidate.selected_path;
    selected_path.path_health = &health_.monitor_path(selected_path.path_key);
    selected_path.can_fail_over =
        topology_.is_usable(selected_path.path_key) &&
        (peer == nullptr || !peer->reports_nid_down(selected_path.destination));
    candidate.state = selected_path.can_fail_over
                          ? std::max(candidate.state, selected_path.path_health->state)
                          : State::down;
  }
}

/// Keeps the best rank that is not down, and schedules probes for equal or better candidates.
void Selector::keep_best_candidates(const PathQuery& query, const Candidates& candidates,
                                    CacheEntry& entry) {
  auto best = std::ranges::find_if(
      candidates, [](const Candidate& candidate) { return candidate.state != State::down; });
  // A gateway that cannot forward drops messages silently, so a new route must be checked before it
  // replaces one that works.
  const auto first_up = std::ranges::find(candidates, State::up, &Candidate::state);
  if (first_up != candidates.end() && first_up->rank.is_substitute == best->rank.is_substitute &&
      first_up->rank.route_cost != best->rank.route_cost) {
    best = first_up;
  }
  const Rank max_rank = best == candidates.end() ? candidates.back().rank : best->rank;
  const auto best_candidates = std::span(
      candidates.begin(), std::ranges::upper_bound(candidates, max_rank, {}, &Candidate::rank));

  for (const Candidate& candidate : best_candidates) {
    if (candidate.state == State::up) {
      entry.selected_paths.push_back(candidate.selected_path);
    } else if (best_candidates.size() > 1) {
      health_.schedule_probe(candidate.selected_path.path_key);
      entry.expiry = loop_.now() + (Health::probe_duration / 2);
    }
  }
  if (!entry.selected_paths.empty()) return;

  // Until a probe has pushed the local NIDs, the peer knows only the first interface. If all paths
  // are down, one is tried anyway: it may have recovered, and otherwise yields the actual error.
  const auto get_fallback_order = [&](const Candidate& candidate) {
    const SelectedPath& selected_path = candidate.selected_path;
    return std::tuple(candidate.state == State::down,
                      selected_path.path_health->state == State::down, candidate.rank.is_substitute,
                      candidate.rank.route_cost, selected_path.destination != query.destination,
                      selected_path.path_key.interface);
  };
  entry.selected_paths.push_back(
      std::ranges::min_element(candidates, {}, get_fallback_order)->selected_path);
}

SelectedPath Selector::make_selected_path(const PathKey& path_key, const Nid& destination) const {
  return {.path_key = path_key,
          .worker = fabric_.get_worker_index(path_key.next_hop),
          .source = topology_.local_nis[path_key.interface]->nid,
          .destination = destination};
}

Error Selector::make_no_route_error(const PathQuery& query) const {
  std::string reason;
  for (const Route& route : topology_.routes.get_routes_to(query.destination.net())) {
    const RouteStatus status = health_.get_route_status(route);
    if (reason.empty() && status.state == State::down) {
      reason = std::format("gateway {} is unusable: {}", route.gateway, status.why);
    }
  }
  if (reason.empty()) reason = describe_missing_interface(fabric_, topology_, query);
  return {.code = Errc::no_route, .message = "no route: " + reason, .peer = query.destination};
}

}  // namespace ulnet::fabric
