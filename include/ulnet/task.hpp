// Task, the coroutine type, and when_all().
#pragma once

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace ulnet {

namespace detail {

/// Stores the return value of a coroutine or function, which may be void.
template <class T>
struct Outcome {
  void return_value(T result) { value.emplace(std::move(result)); }
  T take() { return std::move(*value); }  // NOLINT(bugprone-unchecked-optional-access)
  std::optional<T> value;
};

template <>
struct Outcome<void> {
  void return_void() {}
  void take() {}
};

/// Passes control between coroutines in constant stack space.
///
/// Symmetric transfer would rely on tail calls, which GCC does not emit at -O0 or with sanitizers.
/// Instead, a coroutine that was resumed by a trampoline returns to it, and the trampoline resumes
/// the next one. All state is on the current thread's stack, so a coroutine that
/// suspends may be resumed, or destroyed, by another thread at once.
class Trampoline {
 public:
  /// Resumes `target` on this thread. `source` is the coroutine that is suspending, and this must
  /// be the last action of its await_suspend(): `source` may be destroyed before this returns.
  ///
  /// Not inlined, so that no coroutine caches a thread-local address across a suspension.
  [[gnu::noinline]] static void transfer(std::coroutine_handle<> source,
                                         std::coroutine_handle<> target) noexcept {
    if (current_ != nullptr && current_->running_ == source) {
      current_->next_ = target;
      return;
    }
    // `source` was resumed by other code, such as a completion, which expects it to run until it
    // waits for something.
    Trampoline trampoline;
    Trampoline* const outer = std::exchange(current_, &trampoline);
    for (; target; target = std::exchange(trampoline.next_, {})) {
      trampoline.running_ = target;
      target.resume();
    }
    current_ = outer;
  }

 private:
  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
  static constinit inline thread_local Trampoline* current_ = nullptr;

  std::coroutine_handle<> running_;
  std::coroutine_handle<> next_;
};

/// A coroutine that has no awaiter and destroys its own frame on completion.
///
/// It starts suspended because GCC updates a non-atomic reference count in the frame after the
/// call that creates it. If the body had already run and moved to another thread, that would race.
struct [[nodiscard]] Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() {
      return {std::coroutine_handle<promise_type>::from_promise(*this)};
    }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };

  /// Runs the coroutine until it first waits. Must be called exactly once.
  void start() const { handle.resume(); }

  std::coroutine_handle<> handle;
};

}  // namespace detail

/// A lazy coroutine: it starts when it is awaited, or passed to Worker::spawn() or Worker::run().
/// Errors are returned as values. An exception propagates to the awaiting coroutine, and terminates
/// the program if there is none.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : detail::Outcome<T> {  // NOLINT(readability-identifier-naming)
    struct ResumeCaller : std::suspend_always {
      void await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        detail::Trampoline::transfer(self, self.promise().caller);
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void unhandled_exception() { exception = std::current_exception(); }

    std::coroutine_handle<> caller;
    std::exception_ptr exception;
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  [[nodiscard]] bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> caller) {
    handle_.promise().caller = caller;
    detail::Trampoline::transfer(caller, handle_);
  }
  T await_resume() {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
    return handle_.promise().take();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

namespace detail {

template <class T, class OnComplete>
Detached await_and_notify(Task<T> task, OnComplete on_complete) {
  if constexpr (std::is_void_v<T>) {
    co_await task;
    on_complete();
  } else {
    on_complete(co_await task);
  }
}

/// Runs `task`, then calls `on_complete` with its result, or with no argument if `T` is void.
template <class T, class OnComplete>
void start(Task<T> task, OnComplete on_complete) {
  await_and_notify(std::move(task), std::move(on_complete)).start();
}

/// Starts all tasks, and resumes the awaiting coroutine when the last one completes.
class WhenAllAwaiter {
 public:
  explicit WhenAllAwaiter(std::vector<Task<>>& tasks)
      : tasks_(&tasks), pending_count_(tasks.size() + 1) {}

  [[nodiscard]] bool await_ready() const { return false; }
  bool await_suspend(std::coroutine_handle<> continuation) {
    for (Task<>& task : *tasks_) {
      start(catch_exception(std::move(task)), [this, continuation] {
        if (--pending_count_ == 0) continuation.resume();
      });
    }
    return --pending_count_ != 0;
  }
  void await_resume() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  Task<> catch_exception(Task<> task) {
#ifdef __cpp_exceptions
    try {
      co_await task;
    } catch (...) {
      if (!has_exception_.test_and_set()) exception_ = std::current_exception();
    }
#else
    co_await task;
#endif
  }

  std::vector<Task<>>* tasks_;
  std::atomic_flag has_exception_;
  std::exception_ptr exception_;
  /// The tasks that have not completed, plus 1 until await_suspend() has started them all.
  std::atomic<std::size_t> pending_count_;
};

}  // namespace detail

/// Runs `tasks` concurrently. Completes on the worker on which the last task completes, and then
/// rethrows the first exception of any task.
inline Task<> when_all(std::vector<Task<>> tasks) {
  detail::WhenAllAwaiter awaiter(tasks);
  co_await awaiter;
}

}  // namespace ulnet
