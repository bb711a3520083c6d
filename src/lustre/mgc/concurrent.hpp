#pragma once

#include <tuple>
#include <ulnet/error.hpp>
#include <ulnet/task.hpp>

#include "base/task_group.hpp"

namespace ulnet::lustre {

template <class T>
Task<> ignore_result(Task<Result<T>> task) {
  std::ignore = co_await task;
}

/// Runs all tasks concurrently, and returns the result of `required` when all have completed.
template <class... Optional>
Task<Result<void>> run_with_optional(Task<Result<void>> required, Optional... optional) {
  base::TaskGroup group;
  (group.spawn(ignore_result(std::move(optional))), ...);
  Result<void> result = co_await required;
  co_await group.join();
  co_return result;
}

}  // namespace ulnet::lustre
