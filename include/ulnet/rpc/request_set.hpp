// Waits for many calls at once, on any clients and workers, with one wake-up and no allocation.
//
//   std::vector<Result<Usage>> usage(clients.size());
//   RequestSet set;
//   for (std::size_t i = 0; i < clients.size(); ++i) {
//     clients[i].call(get_usage, {}, {}, set.add(usage[i]));
//   }
//   co_await set;  // Or, off the workers: set.wait();
#pragma once

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <ulnet/error.hpp>
#include <ulnet/pending.hpp>
#include <utility>

namespace ulnet::rpc {

/// Must be awaited or waited for exactly once, after the last add().
class RequestSet {
 public:
  /// Returns a completion that stores its result in `destination`. Pass it to exactly one
  /// operation.
  template <class T>
  [[nodiscard]] auto add(Result<T>& destination) {
    ++pending_count_;
    return [this, &destination](Result<T> result) {
      destination = std::move(result);
      if (--pending_count_ == 0) wake_waiter();
    };
  }

  /// Blocks the calling thread, which must not be a worker.
  void wait() {
    if (--pending_count_ != 0) finished_.wait();
  }

  [[nodiscard]] bool await_ready() const { return false; }
  /// The coroutine resumes on the worker that completes the last call.
  bool await_suspend(std::coroutine_handle<> waiter) {
    waiter_ = waiter;
    return --pending_count_ != 0;
  }
  void await_resume() const {}

 private:
  void wake_waiter() {
    if (waiter_) {
      waiter_.resume();
    } else {
      finished_.raise();
    }
  }

  /// The outstanding calls, plus one until the waiter starts to wait.
  std::atomic<std::size_t> pending_count_{1};
  std::coroutine_handle<> waiter_;
  Signal finished_;
};

}  // namespace ulnet::rpc
