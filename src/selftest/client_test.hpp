// The client role of a test.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <ulnet/histogram.hpp>
#include <ulnet/selftest.hpp>
#include <ulnet/task.hpp>
#include <vector>

#include "selftest/resources.hpp"

namespace ulnet::selftest {

/// A set of test units. Each unit keeps one RPC in flight to one server, on that server's worker.
/// One thread controls the test. Running units hold a reference to it.
class ClientTest : public std::enable_shared_from_this<ClientTest> {
 public:
  struct Parameters {
    Workload workload;
    std::vector<ProcessId> servers;
    /// The RPC count per unit. Negative means unlimited.
    std::int32_t loops = -1;
    /// Each unit ends at its first failed RPC.
    bool stop_on_error = true;
    Features features = known_features;
    /// See Call::Call().
    Nid pinned_source{};
  };

  /// Returns null if the test exceeds the memory budget.
  static std::shared_ptr<ClientTest> create(std::shared_ptr<Resources> resources,
                                            Parameters parameters);
  ClientTest(std::shared_ptr<Resources> resources, Parameters parameters,
             base::MemoryBudget::Reservation reservation);

  /// Requires that no unit is running.
  void start();
  /// Each unit ends after its current RPC.
  void stop() { is_stopping_ = true; }
  /// Like stop(), and cancels the RPCs in flight.
  void abort();

  [[nodiscard]] Kind get_kind() const { return parameters_.workload.kind; }
  [[nodiscard]] std::size_t get_running_unit_count() const { return running_unit_count_; }
  [[nodiscard]] std::uint32_t get_error_count() const { return error_count_; }

  /// Records RPC latencies from now until stop().
  void start_timing();
  // These two require that all units have ended.
  [[nodiscard]] Histogram get_latency() const;
  [[nodiscard]] const std::string& get_first_error() const { return first_error_; }

 private:
  class TestUnit;

  static Task<> run_unit(std::shared_ptr<ClientTest> test, Worker* worker, ProcessId server,
                         std::stop_token abort_token);
  void record_error(const Error& error);

  std::shared_ptr<Resources> resources_;
  Parameters parameters_;
  base::MemoryBudget::Reservation reservation_;
  // Indexed by worker.
  std::vector<std::stop_source> abort_sources_;
  std::vector<Histogram> latencies_;

  std::atomic<bool> is_stopping_{false};
  std::atomic<bool> is_timing_{false};
  std::atomic<std::size_t> running_unit_count_{0};
  std::atomic<std::uint32_t> error_count_{0};
  std::atomic<bool> has_failed_{false};
  std::string first_error_;
};

}  // namespace ulnet::selftest
