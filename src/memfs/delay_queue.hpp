// Delays any number of coroutines at once with one timer, in the order of their arrival.
#pragma once

#include <chrono>
#include <deque>
#include <ulnet/timer.hpp>
#include <ulnet/worker.hpp>

#include "base/condition_variable.hpp"

namespace ulnet::memfs {

class DelayQueue : base::Immovable {
 public:
  explicit DelayQueue(Worker& worker) : worker_(worker) {}

  /// Await the result at once.
  base::Waiter wait(Duration delay) {
    if (due_times_.empty()) timer_.start(delay - rounding);
    due_times_.push_back(worker_.now() + delay - rounding);
    return waiters_.wait();
  }

  void release_all() {
    timer_.cancel();
    due_times_.clear();
    waiters_.notify_all();
  }

 private:
  /// Timers round up to a millisecond. This makes them round to the nearest.
  static constexpr Duration rounding = std::chrono::microseconds(500);

  void on_timer() {
    for (; !due_times_.empty() && due_times_.front() <= worker_.now(); due_times_.pop_front()) {
      waiters_.notify_one();
    }
    if (!due_times_.empty()) timer_.start(due_times_.front() - worker_.now());
  }

  Worker& worker_;
  /// One for each waiter.
  std::deque<Instant> due_times_;
  base::ConditionVariable waiters_;
  Timer timer_{worker_, [this] { on_timer(); }};
};

}  // namespace ulnet::memfs
