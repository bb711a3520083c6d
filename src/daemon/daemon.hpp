// The state of a running `ulnet serve`, shared by the control socket and the metrics server.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <ulnet/control.hpp>
#include <ulnet/node.hpp>
#include <ulnet/watchdog.hpp>

#include "config/site.hpp"
#include "daemon/command_memory.hpp"
#include "daemon/file_access.hpp"
#include "daemon/query_executor.hpp"

namespace ulnet::daemon {

/// Indexed like `RouterStatus::pools`.
inline constexpr std::array pool_names{"tiny", "small", "large"};

class Daemon {
 public:
  Daemon(const Node& running_node, Config config, const Watchdog& node_watchdog,
         std::map<std::string, std::string> flags, config::Site pending_site,
         std::size_t command_memory_bytes);

  /// Returns the current settings and NIDs, without routes or peers. Blocks on a worker.
  [[nodiscard]] Config get_config() const;
  /// Returns the node's routes and the pending routes. Blocks on a worker.
  [[nodiscard]] std::vector<RouteStatus> get_routes() const;

  /// See pending_site.hpp.
  [[nodiscard]] config::Site get_pending_site() const;
  /// The caller must hold `change_mutex`.
  void set_pending_site(config::Site site);

  /// Returns the result of `query`, or an error if a worker has stalled or `timeout` expires. See
  /// QueryExecutor.
  template <class Query>
  auto run_query(bool is_caller_trusted, Query query, Duration timeout = std::chrono::seconds(10))
      -> Result<std::invoke_result_t<Query&>> {
    QueryExecutor& executor = is_caller_trusted ? trusted_executor_ : untrusted_executor_;
    return check_stalls().and_then([&] { return executor.execute(timeout, std::move(query)); });
  }
  /// Returns an error if the watchdog reports a stalled thread.
  [[nodiscard]] Result<void> check_stalls() const;

  struct MessageUsage {
    std::size_t current = 0;
    /// The maximum of all samples.
    std::size_t peak = 0;
  };
  /// Counts the messages that are in flight, queued for a credit, or in router buffers, and updates
  /// the peak.
  MessageUsage sample_message_usage(std::span<const PathStatus> paths, const RouterStatus& router);
  void reset_statistics();

  const Node& node;
  const Watchdog& watchdog;
  /// Without NIDs, routes or peers.
  const Config initial_config;
  /// The flags of `ulnet serve` that only the `ulnet` section of an export can express.
  const std::map<std::string, std::string> serve_flags;
  CommandMemory command_memory;
  FileAccess file_access;
  /// Held for the whole of a configuration change, which may have several steps.
  std::timed_mutex change_mutex;
  std::atomic<bool> is_stopping{false};

 private:
  std::atomic<std::size_t> peak_message_count_{0};
  mutable std::mutex pending_site_mutex_;
  config::Site pending_site_;
  QueryExecutor trusted_executor_;
  QueryExecutor untrusted_executor_{QueryExecutor::Pacing::paced};
};

}  // namespace ulnet::daemon
