// The logic of `ulnet selftest`, without flag parsing and output.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <ulnet/selftest.hpp>
#include <ulnet/selftest_matrix.hpp>
#include <variant>
#include <vector>

#include "probe/one_shot.hpp"

namespace ulnet::probe {

struct SelftestPlan {
  /// Returns one workload for each combination of size and concurrency. Concurrency varies fastest.
  [[nodiscard]] std::vector<selftest::Workload> get_workloads() const;
  /// Returns the servers, then the clients.
  [[nodiscard]] std::vector<Nid> get_nids() const;

  selftest::Kind kind = selftest::Kind::ping;
  /// If empty, the console's node is the client. In a matrix, `servers` are then also the clients.
  std::vector<Nid> clients;
  std::vector<Nid> servers;
  std::vector<std::uint64_t> sizes{max_payload_bytes};
  std::vector<std::uint64_t> concurrencies{8};
  selftest::Check check = selftest::Check::none;
  Duration duration = std::chrono::seconds(10);
  std::optional<selftest::Distribution> distribution;
  bool matrix = false;
  std::size_t parallel = selftest::max_pairs;
  unsigned slow_percent = 70;
  selftest::ConsoleOptions console;
};

/// The result of one workload.
struct SelftestOutcome {
  struct Sample {
    Duration elapsed{};
    selftest::Rate rate;
  };

  /// Returns the total rate of all clients or, for a matrix, the rate of a typical pair.
  [[nodiscard]] selftest::Rate get_rate() const;
  [[nodiscard]] std::uint64_t get_error_count() const;
  // Each getter returns null if the result has no such data.
  [[nodiscard]] const selftest::Measurement* get_measurement() const;
  [[nodiscard]] const selftest::Matrix* get_matrix() const;
  [[nodiscard]] const Histogram* get_latency() const;

  selftest::Workload workload;
  std::variant<selftest::Measurement, selftest::Matrix> result;
  /// The rate over time. Long tests are downsampled.
  std::vector<Sample> timeline{};
};

struct SelftestRun {
  [[nodiscard]] std::uint64_t get_error_count() const;
  /// Returns false after an error, a slow pair or an interruption.
  [[nodiscard]] bool has_passed() const;

  std::vector<SelftestOutcome> outcomes;
  /// The planned count. An interrupted run may have fewer `outcomes`.
  std::size_t workload_count = 1;
  bool interrupted = false;
};

/// Each callback is optional, and is called on the thread that runs the plan.
struct SelftestObserver {
  std::function<void(const selftest::Workload&, const selftest::Measurement&)> on_reading;
  std::function<void(const selftest::Workload&, std::size_t round, std::size_t round_count)>
      on_round;
  std::function<void(const SelftestOutcome&)> on_finished;
};

/// Validates every workload in advance, so that an invalid one is not rejected after others have
/// run.
Result<void> validate_plan(const SelftestPlan& plan);

/// Starts a client node for the console. It has a NID on each subnet of the test nodes, so that a
/// dead rail does not also block the replies from the others.
Result<Node> start_console_node(const SelftestPlan& plan, const NodeOptions& options);

/// Blocks. Returns an error only before any test traffic is sent.
Result<SelftestRun> run_selftest(const Node& node, const SelftestPlan& plan,
                                 const std::stop_token& stop,
                                 const SelftestObserver& observer = {});

}  // namespace ulnet::probe
