#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>

#include "base/immovable.hpp"

namespace ulnet::daemon {

/// Runs queries that block on a node's workers. Queries run one at a time on a dedicated thread, so
/// that the caller can time out if a worker has stalled.
class QueryExecutor : base::Immovable {
 public:
  enum class Pacing : std::uint8_t {
    none,
    /// Pauses after each query in proportion to its duration, so that a stream of queries cannot
    /// monopolize a worker.
    paced,
  };

  explicit QueryExecutor(Pacing pacing = Pacing::none);
  ~QueryExecutor();

  /// `query` keeps running after `timeout` expires, so it must own its captures. An exception in
  /// `query` becomes an error.
  template <class Query>
  auto execute(Duration timeout, Query query) {
    const auto result = std::make_shared<Result<std::invoke_result_t<Query&>>>();
    const auto run_query = [result, query = std::move(query)] {
      try {
        *result = query();
      } catch (const std::exception& error) {
        *result = fail(Errc::system, error.what());
      }
    };
    return submit_and_wait(timeout, run_query).and_then([&] { return std::move(*result); });
  }

 private:
  Result<void> submit_and_wait(Duration timeout, std::function<void()> query);
  void run_queries();

  /// Zero without pacing.
  Duration max_pause_;
  std::mutex mutex_;
  std::condition_variable state_changed_;
  /// The pending or running query. Empty when idle.
  std::function<void()> query_;
  std::uint64_t completed_count_ = 0;
  bool is_closing_ = false;
  std::jthread thread_;
};

}  // namespace ulnet::daemon
