// Selects the path for each of one worker's messages.
//
// The best paths to a destination are cached until a peer, route, path state or interface changes.
// Each message takes the least loaded of them.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "fabric/selected_path.hpp"
#include "fabric/topology.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class Discovery;
class Fabric;
class Health;

class Selector : base::Immovable {
 public:
  Selector(const Fabric& fabric, std::size_t worker_index, const runtime::Loop& loop,
           const Topology& topology, Health& health, Discovery& discovery);

  /// Returns null if there is no path. The result is valid until the next call.
  const SelectedPath* select_path(const PathQuery& query) {
    if (last_path_ != nullptr && query == last_query_) return last_path_;
    return look_up_path(query);
  }
  [[nodiscard]] Error make_no_route_error(const PathQuery& query) const;

  /// Call when a peer, route, path state or interface changes.
  void invalidate_cache() {
    ++generation_;
    last_path_ = nullptr;
  }

 private:
  struct CacheEntry {
    std::vector<SelectedPath> selected_paths;
    std::size_t next_index = 0;
    std::uint64_t generation = 0;
    /// Finite while a candidate is being probed: refilling the entry extends the probe.
    Instant expiry;
  };

  /// Lower is better.
  struct Rank {
    /// True if the path does not use a NID that the query prefers.
    bool is_substitute = false;
    /// The route's priority and hop count.
    std::pair<std::uint32_t, unsigned> route_cost{};
    /// Zero for the paths that share the load. The others are used one interface at a time.
    std::size_t interface_order = 0;
    friend auto operator<=>(const Rank&, const Rank&) = default;
  };

  struct Candidate {
    SelectedPath selected_path;
    Rank rank{};
    State state = State::up;
  };
  using Candidates = std::vector<Candidate>;

  const SelectedPath* look_up_path(const PathQuery& query);
  void fill_cache_entry(const PathQuery& query, CacheEntry& entry);
  [[nodiscard]] Candidates find_candidates(const PathQuery& query) const;
  [[nodiscard]] bool prefers_route(const PathQuery& query) const;
  void add_direct_candidates(const PathQuery& query, Candidates& candidates) const;
  void add_unpaired_candidates(const PathQuery& query, Candidates& candidates) const;
  void add_routed_candidates(const PathQuery& query, Candidates& candidates) const;
  void rank_by_source(const PathQuery& query, Candidates& candidates) const;
  void monitor_candidates(Candidates& candidates);
  void keep_best_candidates(const PathQuery& query, const Candidates& candidates,
                            CacheEntry& entry);

  [[nodiscard]] SelectedPath make_selected_path(const PathKey& path_key,
                                                const Nid& destination) const;

  const Fabric& fabric_;
  const std::size_t worker_index_;
  const runtime::Loop& loop_;
  const Topology& topology_;
  Health& health_;
  Discovery& discovery_;

  boost::unordered_flat_map<PathQuery, CacheEntry> cache_;
  std::uint64_t generation_ = 1;
  PathQuery last_query_;
  const SelectedPath* last_path_ = nullptr;
};

}  // namespace ulnet::fabric
