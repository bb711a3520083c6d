// The types used in path selection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <ulnet/nid.hpp>
#include <ulnet/status.hpp>

namespace ulnet::fabric {

/// Identifies a path by local interface index and next hop.
struct PathKey {
  std::size_t interface = 0;
  Nid next_hop;
  /// Differs from `lustre_pid` only for a directly connected client that shares `next_hop`.
  Pid pid = lustre_pid;

  friend bool operator==(const PathKey&, const PathKey&) = default;
  friend std::size_t hash_value(const PathKey& path_key) {
    return hash_value(path_key.next_hop) + (path_key.interface << 56U) +
           (std::size_t{path_key.pid} << 24U);
  }
};

/// One worker's view of a monitored path (a rail). See Health.
struct PathHealth {
  State state = State::unchecked;
  std::string reason;
  std::uint64_t failure_count = 0;
  bool has_alternative = false;
  /// The total weight of this worker's messages on the path.
  std::size_t load = 0;
};

struct SelectedPath {
  PathKey path_key;
  /// The worker that owns the path.
  std::size_t worker = 0;
  /// Null if the path is not monitored.
  PathHealth* path_health = nullptr;
  /// True if an alternate path exists and this one was not known to be down.
  bool can_fail_over = false;
  Nid source;
  /// May be another NID of the requested node.
  Nid destination;
};

/// The destination of a message and the constraints on its path.
struct PathQuery {
  Nid destination;
  /// The wildcard allows any local NID. In an exact query, a gateway selects the route through it.
  Nid source{};
  /// If true, only these NIDs may be used; otherwise any NID of the same two nodes.
  bool exact = false;
  /// If true, an unknown destination is discovered in the background.
  bool discover = false;
  /// If true, the destination is a client process, which no other NID of the same node reaches.
  bool is_client = false;
  /// If true, another NID of the destination node is used only if the requested one is down.
  bool forwarded = false;

  friend bool operator==(const PathQuery&, const PathQuery&) = default;
  friend std::size_t hash_value(const PathQuery& query) {
    return hash_value(query.destination) + (hash_value(query.source) << 16U) +
           (query.exact ? 1U : 0U);
  }
};

}  // namespace ulnet::fabric
