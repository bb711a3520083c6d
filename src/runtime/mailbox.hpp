// A lock-free queue that passes jobs from other threads to a loop.
#pragma once

#include <atomic>

#include "base/immovable.hpp"
#include "base/list.hpp"
#include "runtime/delegate.hpp"

namespace ulnet::runtime {

/// A unit of work for a loop, embedded in the object that it operates on. Its delegate may destroy
/// that object.
class Job : public base::Hook<>, base::Immovable {
 public:
  explicit Job(Delegate delegate) : delegate_(delegate) {}
  void run() const { delegate_(); }
  /// For a job that is sent to another loop and then sent back with a different delegate.
  void set_delegate(Delegate delegate) { delegate_ = delegate; }

 private:
  friend class Mailbox;
  Delegate delegate_;
  Job* next_in_mailbox_ = nullptr;
};

/// A multi-producer, single-consumer FIFO queue of jobs.
class Mailbox {
 public:
  void push(Job& job) {
    job.next_in_mailbox_ = head_.load(std::memory_order_relaxed);
    while (!head_.compare_exchange_weak(job.next_in_mailbox_, &job)) {
    }
  }

  [[nodiscard]] bool empty() const { return head_.load() == nullptr; }

  void move_to(base::List<Job>& queue) {
    if (empty()) return;
    auto position = queue.end();
    for (Job* job = head_.exchange(nullptr); job != nullptr; job = job->next_in_mailbox_) {
      position = queue.insert(position, *job);
    }
  }

 private:
  std::atomic<Job*> head_{nullptr};
};

}  // namespace ulnet::runtime
