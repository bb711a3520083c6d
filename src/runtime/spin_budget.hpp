#pragma once

#include <ulnet/time.hpp>

namespace ulnet::runtime {

/// The time for which an idle loop spins before it sleeps. A spin that ends in sleep is wasted and
/// may take the CPU from the thread that would send the reply, so the budget halves each time work
/// arrives too late for a spin to catch it.
class SpinBudget {
 public:
  explicit SpinBudget(Duration max_spin) : max_spin_(max_spin), current_(max_spin) {}

  [[nodiscard]] Duration get() const { return current_; }

  /// Records that work ended a sleep, `idle_time` after the previous work.
  void record_wakeup(Duration idle_time) {
    // The factor of 2 allows for the local and remote wake-up latency in `idle_time`, which
    // spinning avoids.
    current_ = idle_time <= 2 * max_spin_ ? max_spin_ : current_ / 2;
  }

 private:
  Duration max_spin_;
  Duration current_;
};

}  // namespace ulnet::runtime
