#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <ulnet/time.hpp>

#include "runtime/clock.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/yield_policy.hpp"

namespace ulnet::runtime {

/// Batches the writes of a thread that sends a message, blocks until it completes, and immediately
/// sends the next. Each message would cost a system call unless the loop waits for the next one
/// before it writes.
class SendCoalescer {
 public:
  /// The maximum time for which output is delayed to coalesce it with later messages.
  static constexpr Duration max_output_delay = std::chrono::microseconds(100);

  SendCoalescer(const Clock& clock, const Mailbox& mailbox) : clock_(clock), mailbox_(mailbox) {}

  /// Records a turn that produced output and woke a thread. Returns true after `min_send_count`
  /// sends at most `max_send_gap` apart.
  bool record_send(Instant now) {
    send_count_ = now - last_send_time_ <= max_send_gap ? send_count_ + 1 : 0;
    last_send_time_ = now;
    return send_count_ >= min_send_count;
  }

  /// Called when a turn handles input or timers, because the thread may then be waiting for a
  /// reply.
  void end_burst() { last_send_time_ = {}; }

  /// Yields to the woken thread and calls `run_jobs` for each further message that it sends, for up
  /// to `max_output_delay`. `run_jobs` returns false if jobs remain queued, which ends the wait.
  /// Keeps `now` up to date.
  void coalesce(Instant& now, std::predicate auto run_jobs) {
    const Instant deadline = now + max_output_delay;
    while (YieldPolicy::is_yield_requested() && now < deadline) {
      for (unsigned count = 0; count < max_yield_count && mailbox_.empty(); ++count) {
        YieldPolicy::yield_now();
      }
      now = clock_.now();
      if (mailbox_.empty()) {
        end_burst();
        return;
      }
      last_send_time_ = now;
      if (!run_jobs()) return;
    }
  }

 private:
  static constexpr Duration max_send_gap = std::chrono::microseconds(50);
  static constexpr std::size_t min_send_count = 8;
  /// Enough for a thread on another core to wake up and send its next message.
  static constexpr unsigned max_yield_count = 8;

  const Clock& clock_;
  const Mailbox& mailbox_;
  Instant last_send_time_;
  std::size_t send_count_ = 0;
};

}  // namespace ulnet::runtime
