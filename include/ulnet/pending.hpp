// Adapts a function that takes a completion callback to co_await and to blocking calls.
#pragma once

#include <atomic>
#include <coroutine>
#include <cstdint>
#include <optional>
#include <ulnet/error.hpp>
#include <ulnet/operations.hpp>
#include <utility>

namespace ulnet {

/// A one-shot event with one waiter. The waiter may destroy it as soon as wait() returns.
class Signal {
 public:
  void raise();
  /// Blocks until raise(). Aborts the program if called on a worker, where blocking would stall the
  /// node.
  void wait();
  /// Returns true if the calling thread is not a worker of any node.
  static bool may_wait();

 private:
  std::atomic<std::uint32_t> state_{0};
};

/// An operation that starts at co_await or wait(). `Start` is a callable that takes a
/// Completion<T>.
template <class T, class Start>
class [[nodiscard]] Pending {
 public:
  explicit Pending(Start start) : start_(std::move(start)) {}

  /// Blocks the calling thread, which must not be a worker.
  Result<T> wait() && {
    Signal completed;
    start_([this, &completed](Result<T> result) {
      result_.emplace(std::move(result));
      completed.raise();
    });
    completed.wait();
    return await_resume();
  }

  [[nodiscard]] bool await_ready() const { return false; }
  /// The coroutine resumes on the operation's worker.
  void await_suspend(std::coroutine_handle<> continuation) {
    start_([this, continuation](Result<T> result) {
      result_.emplace(std::move(result));
      continuation.resume();
    });
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): set before the waiter resumes.
  Result<T> await_resume() { return std::move(*result_); }

 private:
  Start start_;
  std::optional<Result<T>> result_;
};

/// Usage: `co_await pending<int>([](Completion<int> on_complete) { ... })`. `on_complete` must be
/// called after `start` has returned, never from inside it.
template <class T, class Start>
Pending<T, Start> pending(Start start) {
  return Pending<T, Start>(std::move(start));
}

}  // namespace ulnet
