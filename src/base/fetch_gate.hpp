#pragma once

#include <cstddef>
#include <stop_token>
#include <ulnet/task.hpp>
#include <utility>

#include "base/condition_variable.hpp"

namespace ulnet::base {

/// Lets concurrent callers share one RPC: await wait() once, check the cache again, and only then
/// fetch. Unlike with a mutex, a caller never waits for a whole queue of failing fetches.
class FetchGate {
 public:
  /// The result is false if `stop` was requested.
  Task<bool> wait(std::stop_token stop) {
    if (fetch_count_ == 0) co_return true;
    co_return co_await finished_.wait(std::move(stop));
  }
  template <class T>
  Task<T> run(Task<T> fetch) {
    ++fetch_count_;
    T result = co_await fetch;
    --fetch_count_;
    finished_.notify_all();
    co_return result;
  }

 private:
  std::size_t fetch_count_ = 0;
  ConditionVariable finished_;
};

}  // namespace ulnet::base
