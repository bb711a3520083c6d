// Forwards the messages that one worker receives for other nodes.
//
// Forwarding is store-and-forward. A message needs a buffer, a credit of its sender and a slot of
// its next hop. Until it has all three it is left unread, which applies back-pressure to the
// sender.
#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <ulnet/config.hpp>

#include "base/pool.hpp"
#include "fabric/driver.hpp"
#include "fabric/router_buffers.hpp"
#include "fabric/routing_loop_detector.hpp"
#include "fabric/selected_path.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class Path;
class WorkerContext;

class Forwarder : base::Immovable {
 public:
  Forwarder(WorkerContext& context, std::uint64_t seed);
  ~Forwarder();

  ReceiveAction forward_message(Path& path, const ReceivedHeader& received);
  /// Reads the limits from the tunables.
  void set_limits();
  /// Drops the messages that wait for a buffer.
  void stop();

  [[nodiscard]] bool is_idle() const { return messages_.get_live_count() == 0; }
  /// Returns the time at which a message was last received or sent.
  [[nodiscard]] Instant get_last_active_time() const { return last_active_time_; }
  void add_status_to(RouterStatus& status) const;

 private:
  class ForwardedMessage;
  /// The list hook of a waiting ForwardedMessage.
  struct QueueHook : base::Hook<QueueHook> {};
  using Queue = base::List<QueueHook, QueueHook>;
  static constexpr std::size_t pool_count = 3;

  /// One neighbour's use of one pool, as sender or as next hop, and the messages blocked on its
  /// limit.
  struct Usage {
    std::size_t buffer_count = 0;
    Queue waiting;
    /// The last time at which one of its messages was sent.
    Instant last_send_time;
    /// The last time at which `buffer_count` rose from zero.
    Instant busy_start_time;
  };
  struct Neighbour {
    std::array<Usage, pool_count> as_sender;
    std::array<Usage, pool_count> as_next_hop;
    std::size_t reference_count = 0;
    /// True once RouterUsers has been notified.
    bool has_sent_request = false;
  };
  struct Pool {
    explicit Pool(std::size_t buffer_bytes) : buffers(buffer_bytes) {}
    RouterBuffers buffers;
    std::size_t sender_limit = 0;
    std::size_t next_hop_limit = 0;
    Queue waiting;
  };

  Neighbour& acquire_neighbour(const Nid& nid, Pid pid);
  void evict_unused_neighbours();
  Queue* find_blocking_queue(const ForwardedMessage& message);
  void admit_waiting(Queue& queue);
  [[nodiscard]] bool can_forward(const Path& source_path, const ForwardedMessage& message) const;

  WorkerContext& context_;
  std::array<Pool, pool_count> pools_;
  /// One entry for each process; PathKey::interface is unused.
  boost::unordered_flat_map<PathKey, std::unique_ptr<Neighbour>> neighbours_;
  std::size_t eviction_threshold_ = 0;
  base::Pool<ForwardedMessage> messages_;
  std::size_t waiting_count_ = 0;
  Instant last_active_time_;
  RoutingLoopDetector loop_detector_;
};

}  // namespace ulnet::fabric
