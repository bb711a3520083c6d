#include "simulation/scheduler.hpp"

#include <algorithm>
#include <stdexcept>

namespace ulnet::simulation {

void Scheduler::remove(const runtime::Loop& loop) {
  std::erase_if(workers_, [&](const WorkerState& worker) { return worker.loop == &loop; });
}

void Scheduler::stall_random_worker() {
  if (workers_.empty()) return;
  Instant& until = random.pick_element(workers_).stalled_until;
  if (until < now()) until = now() + pick_duration(max_stall_duration);
}

void Scheduler::stall_worker(const runtime::Loop& loop, Duration duration) {
  std::ranges::find(workers_, &loop, &WorkerState::loop)->stalled_until = now() + duration;
}

void Scheduler::schedule_after(Duration delay, std::function<void()> function) {
  events_.emplace(now() + delay, std::move(function));
}

bool Scheduler::run_due_event() {
  if (events_.empty() || events_.begin()->first > now()) return false;
  events_.extract(events_.begin()).mapped()();
  return true;
}

bool Scheduler::step_random_worker() {
  const std::size_t count = workers_.size();
  const std::size_t first = count > 0 ? random.next_below(count) : 0;
  const Instant time = now();
  for (std::size_t attempt = 0; attempt < count; ++attempt) {
    const WorkerState& worker = workers_[(first + attempt) % count];
    if (worker.stalled_until <= time && worker.loop->step()) return true;
  }
  return false;
}

bool Scheduler::run_one_step() {
  return (random.is_one_in(2) && run_due_event()) || step_random_worker() || run_due_event();
}

Instant Scheduler::get_next_event_time(Instant deadline) const {
  Instant next = events_.empty() ? deadline : std::min(deadline, events_.begin()->first);
  for (const auto& [loop, stalled_until] : workers_) {
    next = std::min(next,
                    stalled_until > now() ? stalled_until : loop->get_next_expiry().value_or(next));
  }
  return next;
}

bool Scheduler::run_until(const std::function<bool()>& condition, Duration max_duration) {
  const Instant deadline = now() + max_duration;
  for (;; clock->time = get_next_event_time(deadline)) {
    for (std::size_t step_count = 0; run_one_step(); ++step_count) {
      if (step_count > 1'000'000) {
        throw std::runtime_error("livelock: over 1,000,000 steps without a clock advance");
      }
    }
    if (condition()) return true;
    if (now() == deadline) return false;
  }
}

void Scheduler::run_for(Duration duration) {
  run_until([] { return false; }, duration);
}

}  // namespace ulnet::simulation
