// A condition variable for the coroutines of one worker. The other primitives use its Waiter.
#pragma once

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <optional>
#include <stop_token>
#include <ulnet/worker.hpp>
#include <utility>

#include "base/immovable.hpp"
#include "base/list.hpp"

namespace ulnet::base {

/// An awaiter. It resumes from a job, and never inside wake(), so that the waker's state cannot
/// change under it. The result is false if `stop` was requested first, which any thread may do.
class [[nodiscard]] Waiter : public Hook<Waiter>, Immovable {
 public:
  Waiter(List<Waiter, Waiter>& list, std::stop_token stop) : list_(list), stop_(std::move(stop)) {}

  /// Removes the waiter from its list. Returns false if it has been stopped.
  bool wake() {
    unlink();
    is_woken_ = claim();
    return is_woken_;
  }

  [[nodiscard]] bool await_ready() const { return stop_.stop_requested(); }
  void await_suspend(std::coroutine_handle<> continuation) {
    worker_ = Worker::get_current();
    continuation_ = continuation;
    list_.push_back(*this);
    if (stop_.stop_possible()) stop_callback_.emplace(stop_, OnStop{this});
  }
  bool await_resume() {
    unlink();
    return is_woken_;
  }

 private:
  struct OnStop {
    void operator()() const { waiter->claim(); }
    Waiter* waiter;
  };

  /// The first caller schedules the resumption.
  bool claim() {
    if (is_claimed_.test_and_set()) return false;
    worker_->post([continuation = continuation_] { continuation.resume(); });
    return true;
  }

  List<Waiter, Waiter>& list_;
  std::stop_token stop_;
  Worker* worker_ = nullptr;
  std::coroutine_handle<> continuation_;
  std::atomic_flag is_claimed_;
  bool is_woken_ = false;
  /// Last, because its destructor waits for a running callback.
  std::optional<std::stop_callback<OnStop>> stop_callback_;
};

using WaitList = List<Waiter, Waiter>;

/// Usage: `while (!condition) { if (!co_await changed.wait(stop)) co_return interrupted; }`.
class ConditionVariable : Immovable {
 public:
  /// The result is false if `stop` was requested.
  Waiter wait(std::stop_token stop = {}) { return {waiters_, std::move(stop)}; }

  void notify_one() {
    while (!waiters_.empty() && !waiters_.front().wake()) {
    }
  }
  void notify_all() {
    while (!waiters_.empty()) waiters_.front().wake();
  }

 private:
  WaitList waiters_;
};

}  // namespace ulnet::base
