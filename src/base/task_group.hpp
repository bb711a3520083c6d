// Concurrent coroutines on one worker, with an owner that waits for them.
#pragma once

#include <cstddef>
#include <ulnet/task.hpp>
#include <utility>

#include "base/check.hpp"
#include "base/condition_variable.hpp"

namespace ulnet::base {

class TaskGroup : Immovable {
 public:
  ~TaskGroup() { check(task_count_ == 0, "a TaskGroup is joined before it is destroyed"); }

  /// Runs `task` until it first waits. It must complete on this worker.
  void spawn(Task<> task) {
    ++task_count_;
    detail::start(std::move(task), [this] {
      --task_count_;
      task_finished_.notify_all();
    });
  }

  /// Completes when at most `max_task_count` tasks are running.
  Task<> wait_until_at_most(std::size_t max_task_count) {
    while (task_count_ > max_task_count) co_await task_finished_.wait();
  }
  Task<> join() { return wait_until_at_most(0); }

  [[nodiscard]] std::size_t get_task_count() const { return task_count_; }

 private:
  std::size_t task_count_ = 0;
  ConditionVariable task_finished_;
};

/// Awaits `function(index)`, a Task<Result<void>>, for each index below `count`, with at most
/// `max_concurrency` at once. After an error it starts no more, and returns that first error.
template <class Function>
Task<Result<void>> for_each_concurrently(std::size_t count, std::size_t max_concurrency,
                                         Function function) {
  if (count == 1) co_return co_await function(std::size_t{0});
  struct Loop {
    Task<> run() {
      while (next_index < end_index && result) {
        Result<void> next_result = co_await body(next_index++);
        if (result) result = std::move(next_result);
      }
    }
    Function& body;
    std::size_t end_index = 0;
    std::size_t next_index = 0;
    Result<void> result{};
  } loop{function, count};
  TaskGroup group;
  while (loop.next_index < count && loop.result && group.get_task_count() < max_concurrency) {
    group.spawn(loop.run());
  }
  co_await group.join();
  co_return std::move(loop.result);
}

}  // namespace ulnet::base
