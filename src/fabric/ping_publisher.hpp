// Publishes this node's ping buffer: serves it to pings, and pushes it to peers after a change.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <ulnet/operations.hpp>
#include <ulnet/task.hpp>
#include <vector>

#include "base/immovable.hpp"
#include "portals/match_entry.hpp"

namespace ulnet::fabric {

class LocalNi;
class Path;
class WorkerContext;

class PingPublisher : base::Immovable {
 public:
  explicit PingPublisher(WorkerContext& context);

  /// Rebuilds and exposes the ping buffer with the next sequence number, and pushes it to peers.
  /// Every worker calls this for every change.
  void publish_change();
  /// Rebuilds and exposes this worker's ping buffer only.
  void expose_ping_buffer();
  [[nodiscard]] std::uint32_t get_sequence() const { return sequence_; }
  /// Call before closing the links of an interface that is down. Its neighbours cannot see the
  /// close, and would send their next message into a dead connection. So they get a push, which
  /// reconnects them, when the interface is up again.
  void remember_neighbours(const LocalNi& local_ni);
  /// Returns true if a push to a neighbour has neither been acknowledged nor failed.
  [[nodiscard]] bool is_push_pending() const { return pending_neighbour_count_ > 0; }

  [[nodiscard]] bool has_multiple_rails() const { return has_multiple_rails_; }

  /// Pushes to exactly `peer`, from `source` unless that is the wildcard.
  Task<Result<Transferred>> push(ProcessId peer, Nid source, Instant deadline,
                                 std::stop_token stop);

  /// The routing flag to advertise. Takes effect at publish_change().
  bool routing;

 private:
  struct Recipient {
    Nid peer;
    Pid pid = lustre_pid;
    /// The wildcard if any rail to the node may be used.
    Nid source{};
    bool is_neighbour = false;
    friend auto operator<=>(const Recipient&, const Recipient&) = default;
  };

  /// Pushes the ping buffer to this worker's connected neighbours and to its share of routed peers.
  void push_to_peers();
  [[nodiscard]] Recipient get_recipient(const Path& path) const;
  Task<> push_until_current(Recipient recipient);

  WorkerContext& context_;
  std::uint32_t sequence_ = 1;
  bool has_multiple_rails_ = false;
  /// Shared with replies and pushes in flight.
  std::shared_ptr<const std::vector<std::byte>> ping_buffer_;
  portals::MatchEntry* ping_entry_ = nullptr;
  std::set<Recipient> pending_recipients_;
  /// For each interface that is down, the neighbours that were connected to it.
  std::map<std::size_t, std::vector<Recipient>> disconnected_neighbours_;
  std::size_t pending_neighbour_count_ = 0;
};

/// Returns the address on portal 0 that pings read and pushes write.
Remote make_ping_remote(const ProcessId& peer, const Nid& source);

}  // namespace ulnet::fabric
