// Lets a worker's coroutines run blocking code, such as local I/O, on the thread that waits for
// them. Jobs cross between the threads in batches, because each crossing can cost a context switch.
#pragma once

#include <condition_variable>
#include <coroutine>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <ulnet/worker.hpp>
#include <vector>

#include "base/immovable.hpp"

namespace ulnet::copy {

class JobQueue : base::Immovable {
 public:
  /// An awaiter. Jobs run in the order in which they are awaited.
  class [[nodiscard]] Job : public std::suspend_always, base::Immovable {
   public:
    /// `data_bytes` is how much `function` writes, and limits the size of a batch.
    Job(JobQueue& queue, Callback<void()> function, std::size_t data_bytes = 0)
        : queue_(queue), function_(std::move(function)), data_bytes_(data_bytes) {}

    void await_suspend(std::coroutine_handle<> continuation) {
      continuation_ = continuation;
      queue_.push(*this);
    }

   private:
    friend class JobQueue;

    JobQueue& queue_;
    Callback<void()> function_;
    std::size_t data_bytes_;
    std::coroutine_handle<> continuation_;
  };

  explicit JobQueue(Worker& worker) : worker_(worker) {}

  /// Starts `task` on the worker, and runs jobs on the calling thread until it completes. Calls
  /// `finish_batch` before the awaiters of each batch resume, and several times a second when idle.
  void run(Task<> task, const std::function<void()>& finish_batch);

 private:
  void push(Job& job);
  void publish();
  /// Returns false when the task has completed. `batch` is empty after a timeout.
  bool wait_for_batch(std::vector<Job*>& batch);

  Worker& worker_;
  /// The jobs of the worker's current turn. Only the worker uses it.
  std::vector<Job*> unpublished_jobs_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job*> jobs_;
  bool is_complete_ = false;
};

}  // namespace ulnet::copy
