// The result of every file system call. It starts in one of three ways:
//
//   Result<Attributes> attributes = co_await file_system.stat(context, "a/b");
//   Result<Attributes> attributes = file_system.stat(context, "a/b").wait();
//   file_system.stat(context, "a/b").start([](Result<Attributes> attributes) { ... });
#pragma once

#include <coroutine>
#include <optional>
#include <ulnet/worker.hpp>
#include <utility>

namespace ulnet::fs {

template <class T>
class [[nodiscard]] Operation {
 public:
  Operation(Worker& worker, Task<Result<T>> task) : worker_(&worker), task_(std::move(task)) {}

  /// Calls `on_complete` on the file system's worker, never from inside this call.
  void start(Completion<T> on_complete) && {
    worker_->post([task = std::move(task_), on_complete = std::move(on_complete)]() mutable {
      ulnet::detail::start(std::move(task),
                           [on_complete = std::move(on_complete)](Result<T> result) mutable {
                             if (on_complete) on_complete(std::move(result));
                           });
    });
  }

  /// Blocks the calling thread, which must not be a worker.
  Result<T> wait() && { return worker_->run(std::move(task_)); }

  /// A coroutine resumes on its own worker, and does not suspend for a cached result if that is the
  /// file system's worker. One that is on no worker resumes on the file system's.
  Task<Result<T>> operator co_await() && {
    return worker_->is_current() ? std::move(task_) : run_remotely(std::move(*this));
  }

 private:
  static Task<Result<T>> run_remotely(Operation operation) {
    Worker* const caller = Worker::get_current();
    co_await resume_on(*operation.worker_);
    Result<T> result = co_await operation.task_;
    if (caller != nullptr) co_await resume_on(*caller);
    co_return result;
  }

  Worker* worker_;
  Task<Result<T>> task_;
};

}  // namespace ulnet::fs
