#pragma once

#include <chrono>
#include <thread>
#include <ulnet/time.hpp>

#include "runtime/clock.hpp"

namespace ulnet::runtime {

/// Decides when a spinning worker yields the CPU, in case the thread that it waits for shares its
/// core. The worker yields every `yield_interval` while no other thread runs, and on every turn
/// while yields last between `min_handoff_time` and `max_handoff_time`.
class YieldPolicy {
 public:
  /// Records that the calling thread has woken another thread, so it yields when it is next idle.
  static void request_yield() { yield_requested_ = true; }
  static bool is_yield_requested() { return yield_requested_; }
  /// Performs the requested yield. The woken thread is expected to run, so this yield is not timed.
  static void yield_now() {
    yield_requested_ = false;
    std::this_thread::yield();
  }

  void begin_spin(Instant now) { last_yield_time_ = now; }

  void yield_if_due(const Clock& clock, Instant now) {
    if (eager_yield_count_ == 0 && now - last_yield_time_ < yield_interval) return;
    std::this_thread::yield();
    last_yield_time_ = clock.now();
    if (last_yield_time_ - now > max_handoff_time) {
      eager_yield_count_ = 0;
    } else if (last_yield_time_ - now > min_handoff_time) {
      eager_yield_count_ = 8;
    } else if (eager_yield_count_ > 0) {
      --eager_yield_count_;
    }
  }

 private:
  static constexpr Duration yield_interval = std::chrono::microseconds(25);
  static constexpr Duration min_handoff_time = std::chrono::microseconds(4);
  static constexpr Duration max_handoff_time = std::chrono::microseconds(500);

  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
  static inline thread_local bool yield_requested_ = false;
  Instant last_yield_time_;
  unsigned eager_yield_count_ = 0;
};

}  // namespace ulnet::runtime
