// The neighbours that use this node as their gateway, and whether each has seen its current state.
//
// A ulnet node applies a push to its routes. So does a kernel from 2.15 if both sides have
// discovery enabled, and such a kernel follows each router check with a push of its own. Any other
// kernel changes its routes only at its next router check.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <cstdint>
#include <ulnet/region.hpp>
#include <vector>

#include "base/immovable.hpp"

namespace ulnet::fabric {

class WorkerContext;

/// The length that a ulnet node requests in a gateway check: the largest payload that o2ib sends
/// without a rendezvous. It distinguishes the check from other pings.
inline constexpr std::size_t gateway_check_bytes = 3976;
/// The length that any other ping requests, as `lnetctl ping` does.
inline constexpr std::size_t default_ping_bytes = 3960;

class RouterUsers : base::Immovable {
 public:
  /// The version of the ping buffer that a ping has read.
  struct PingBufferVersion {
    std::uint32_t sequence = 0;
    std::size_t size_bytes = 0;
    bool routing = false;
  };

  struct Status {
    /// The user's primary NID. A Multi-Rail user has one Status for each NID that it uses.
    Nid nid;
    /// True if its last router check found routing enabled.
    bool has_seen_routing = false;
    /// True if it applies pushes, or has checked the current ping buffer.
    bool is_informed = false;
  };

  explicit RouterUsers(const WorkerContext& context) : context_(context) {}

  void on_ping(const Event& event, const PingBufferVersion& version);
  /// Call for a push from a node that has discovery enabled.
  void on_push(const Event& event);
  /// Call when `neighbour` first sends a request to be forwarded.
  void on_request(const Nid& neighbour) { find_or_create_user(neighbour); }

  /// Returns the users that are connected to this worker.
  [[nodiscard]] std::vector<Status> list_users() const;

 private:
  struct User {
    PingBufferVersion last_checked_version;
    bool is_ulnet = false;
    /// One push is not conclusive: every kernel pushes when it first discovers a peer.
    bool pushed_after_last_check = false;
    bool pushed_after_previous_check = true;
  };

  /// Returns null if the table is full.
  User* find_or_create_user(const Nid& nid);
  [[nodiscard]] bool is_connected(const Nid& nid) const;

  const WorkerContext& context_;
  boost::unordered_flat_map<Nid, User> users_;
  Instant next_eviction_time_;
};

}  // namespace ulnet::fabric
