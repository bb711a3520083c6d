// Bounds the memory and the time that slow readers of replies can take from the daemon.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <string_view>

#include "base/immovable.hpp"
#include "daemon/socket.hpp"

namespace ulnet::daemon {

/// Limits the number of replies in progress, each of which may hold a copy of the node's tables.
class ReplySlots : base::Immovable {
 public:
  explicit ReplySlots(std::size_t slot_count) : free_count_(slot_count) {}

 private:
  friend class ReplyWriter;

  std::mutex mutex_;
  std::condition_variable_any slot_released_;
  std::size_t free_count_;
  std::atomic<std::size_t> waiter_count_{0};
};

/// Writes the reply of one connection.
class ReplyWriter : base::Immovable {
 public:
  /// `closing` is the connection's token; see Listener::ConnectionHandler.
  ReplyWriter(const Socket& socket, std::stop_token closing)
      : socket_(socket), closing_(std::move(closing)) {}
  ~ReplyWriter() { release_slot(); }

  /// Waits for one of `slots`, and holds it until destruction. Call it at most once.
  Result<void> acquire_slot(ReplySlots& slots);
  /// For a command that is limited otherwise, and whose reader may pause for any time, as a pager
  /// does. Releases the slot.
  void allow_pauses();
  /// Returns false if the reader has disconnected or is too slow, and so does every later call. The
  /// timeout is shorter while the connection is closing, or another waits for its slot.
  bool write(std::string_view bytes);

 private:
  void release_slot();
  [[nodiscard]] bool is_delaying_others() const;

  const Socket& socket_;
  std::stop_token closing_;
  ReplySlots* slots_ = nullptr;
  /// The total time spent waiting for the reader.
  Duration blocked_time_{};
  bool has_failed_ = false;
  bool may_pause_ = false;
};

}  // namespace ulnet::daemon
