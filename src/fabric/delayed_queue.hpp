// The PUTs received on one worker that wait for a region on a lazy portal (`ptl_msg_delayed`), in
// arrival order. The queue only stores them; Target decides when to delay, match and drop one.
//
// A small payload is copied so that its connection is not blocked. A large one, or any above
// `max_copied_bytes`, is left unread.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/list.hpp"
#include "fabric/driver.hpp"
#include "fabric/path.hpp"
#include "portals/partition.hpp"

namespace ulnet::fabric {

/// A request that cannot be served yet: it is in a DelayedQueue, or throttled on its Path.
class DelayedMessage : public IncomingMessage, public base::Hook<> {
 public:
  DelayedMessage(Path& source_path, const ReceivedHeader& received_header)
      : path(source_path), received(received_header) {}

  virtual void on_timeout() = 0;

  Path::Reference path;
  const ReceivedHeader received;
  /// True if the payload goes to `copy`; otherwise the driver holds it.
  bool is_copied = false;
  std::vector<std::byte> copy;
  runtime::Timer timer{runtime::Delegate::bind<&DelayedMessage::on_timeout>(this)};
};

class DelayedQueue : base::Immovable {
 public:
  static constexpr std::size_t max_copied_payload = std::size_t{64} << 10U;
  static constexpr std::size_t max_copied_bytes = std::size_t{16} << 20U;

  /// Opens `message.payload` on a new `message.copy`. Returns false if that would exceed a limit.
  bool try_reserve_copy(DelayedMessage& message);
  /// Call before destroying `message`. Does nothing unless it was copied.
  void release_copy(const DelayedMessage& message);
  [[nodiscard]] std::size_t get_copied_bytes() const { return copied_bytes_; }

  /// Makes mark_pending() take effect for `portal`. Call it before the last attempt to match a
  /// message, so that a region which is exposed concurrently is not missed.
  void mark_occupied(Portal portal) { occupied_portals_ |= portals::get_portal_bit(portal); }
  void push_back(DelayedMessage& message) {
    queues_[message.received.header.portal].push_back(message);
  }
  [[nodiscard]] bool is_empty(Portal portal) const { return queues_[portal].empty(); }
  /// Returns null if `portal` has no message.
  DelayedMessage* pop_front(Portal portal) { return base::pop(queues_[portal]); }
  /// Ends a match pass by moving `unmatched` back to the front of the queue of `portal`.
  void restore_front(Portal portal, base::List<DelayedMessage>& unmatched);

  /// Thread-safe. Records that `portal` needs a match pass, if it is occupied. Returns true if no
  /// portal was pending before, so that the caller must schedule the pass.
  bool mark_pending(Portal portal);
  /// Returns true if delayed PUTs have not yet been matched against the newest regions of `portal`.
  [[nodiscard]] bool is_pending(Portal portal) const {
    return (pending_portals_.load(std::memory_order_relaxed) & portals::get_portal_bit(portal)) !=
           0;
  }
  /// Returns and clears the bitmap of pending portals.
  std::uint64_t take_pending_portals() { return pending_portals_.exchange(0); }

 private:
  std::array<base::List<DelayedMessage>, portal_count> queues_;
  std::size_t copied_bytes_ = 0;

  /// Portal bitmaps. Other workers access them, so they have their own cache line.
  alignas(64) std::atomic<std::uint64_t> occupied_portals_{0};
  std::atomic<std::uint64_t> pending_portals_{0};
};

}  // namespace ulnet::fabric
