// Simulated time. One thread steps every worker of every node in an order derived from the seed.
// The clock advances only when no worker is runnable.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "runtime/loop.hpp"
#include "support/manual_clock.hpp"
#include "support/seeds.hpp"

namespace ulnet::simulation {

using namespace std::chrono_literals;

class Scheduler {
 public:
  /// The maximum duration of one stall_random_worker().
  static constexpr Duration max_stall_duration = 20ms;

  explicit Scheduler(test::Random& source) : random(source) {}

  [[nodiscard]] Instant now() const { return clock->time; }
  /// Returns whole milliseconds, so that events often coincide and run in arbitrary order.
  Duration pick_duration(Duration max_duration) {
    return 1ms * random.next_below(static_cast<std::uint64_t>(max_duration / 1ms) + 1);
  }

  void add(runtime::Loop& loop) { workers_.push_back({.loop = &loop}); }
  void remove(const runtime::Loop& loop);
  /// Simulates preemption of a random worker.
  void stall_random_worker();
  void stall_worker(const runtime::Loop& loop, Duration duration);

  /// Runs `function` after `delay` outside any worker, like an application thread.
  void schedule_after(Duration delay, std::function<void()> function);

  void run_for(Duration duration);
  /// Returns false if `max_duration` elapses before `condition` holds.
  bool run_until(const std::function<bool()>& condition, Duration max_duration);

  test::Random& random;
  const std::shared_ptr<test::ManualClock> clock = std::make_shared<test::ManualClock>();

 private:
  struct WorkerState {
    runtime::Loop* loop;
    Instant stalled_until{};
  };

  bool run_one_step();
  bool run_due_event();
  bool step_random_worker();
  [[nodiscard]] Instant get_next_event_time(Instant deadline) const;

  std::vector<WorkerState> workers_;
  std::multimap<Instant, std::function<void()>> events_;
};

}  // namespace ulnet::simulation
