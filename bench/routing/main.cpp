// ulnet-bench-routing: measures rails and routers in network namespaces, and prints each result
// with its limit.

#include <algorithm>
#include <array>
#include <format>
#include <print>

#include "base/text.hpp"
#include "cli/program/process.hpp"
#include "routing/scenarios.hpp"
#include "routing/testbed.hpp"

namespace ulnet::testbed {
namespace {

using namespace std::chrono_literals;

using base::to_seconds;

/// Calls `measure` three times and returns the result with the median `key`.
auto select_median_run(auto measure, auto key) {
  std::array runs{measure(), measure(), measure()};
  std::ranges::sort(runs, {}, key);
  return runs[1];
}

class ResultTable {
 public:
  void print_row(std::string_view scenario, std::string_view result, std::string_view limit,
                 bool is_met) {
    std::println("{:<40} {:<52} {:<16} {}", scenario, result, limit, is_met ? "met" : "MISSED");
    std::fflush(stdout);
    all_met = all_met && is_met;
  }

  bool all_met = true;
};

void measure_rails(ResultTable& table) {
  const auto measure_rate = [](unsigned rails) {
    return select_median_run([=] { return measure_limited_rails(rails, 1s); },
                             &RailRates::mib_per_second)
        .mib_per_second;
  };
  const double single_rail_rate = measure_rate(1);
  const double dual_rail_rate = measure_rate(2);
  table.print_row("two rails of 400 Mbit/s",
                  std::format("{:.1f} MiB/s, {:.2f}x one rail", dual_rail_rate,
                              dual_rail_rate / single_rail_rate),
                  "1.9x", dual_rail_rate >= 1.9 * single_rail_rate);
}

void measure_fault(ResultTable& table, std::string_view scenario, Fault fault, Duration limit) {
  const Recovery run = measure_recovery(fault);
  const bool is_clean = run.receiver.duplicate_count + run.receiver.corrupt_count == 0;
  const bool is_planned = fault == Fault::router_stopped;
  table.print_row(
      scenario,
      std::format("{:.3f} s, {} failed, {} invalid; failback {:.2f} s",
                  to_seconds(run.failover_time), run.sender.failure_count,
                  run.receiver.duplicate_count + run.receiver.corrupt_count,
                  to_seconds(run.failback_time)),
      is_planned ? "0 failed" : std::format("{:g} s", to_seconds(limit)),
      is_clean && (is_planned ? run.sender.failure_count == 0 : run.failover_time <= limit));
}

void measure_isolation(ResultTable& table, std::size_t size) {
  const auto get_rate_ratio = [](const Isolation& run) {
    return run.rate_during_stall / run.baseline_rate;
  };
  const Isolation run =
      select_median_run([=] { return measure_stalled_receiver(size, 1s); }, get_rate_ratio);
  table.print_row(std::format("a receiver stalls, {} B messages", size),
                  std::format("other sender: {:.0f}% of {:.0f} /s", 100 * get_rate_ratio(run),
                              run.baseline_rate),
                  "90%", get_rate_ratio(run) >= 0.9);
}

void measure_scale(ResultTable& table) {
  const RouterCost baseline = measure_many_peers(10, 2s);
  const RouterCost scaled = measure_many_peers(1000, 2s);
  const double ratio = to_seconds(scaled.cpu_per_message) / to_seconds(baseline.cpu_per_message);
  table.print_row("1,000 peers: router CPU per message",
                  std::format("{:.2f} us, {:.2f}x the cost with 10 peers",
                              1e6 * to_seconds(scaled.cpu_per_message), ratio),
                  "2x", ratio <= 2 && scaled.failure_count == 0);
  table.print_row("1,000 peers: router memory",
                  std::format("{:.0f} MiB peak RSS, including buffers", scaled.peak_resident_mib),
                  "200 MiB", scaled.peak_resident_mib < 200);
}

bool measure_all() {
  ResultTable table;
  measure_rails(table);
  measure_fault(table, "a rail loses its link", Fault::link_lost, 1s);
  measure_fault(table, "a rail loses its link at the receiver", Fault::remote_link_lost, 1s);
  measure_fault(table, "a rail drops all packets", Fault::black_hole, 10s);
  measure_fault(table, "a router is killed", Fault::router_killed, 1s);
  measure_fault(table, "a router loses its link to the receiver", Fault::router_link_lost, 1s);
  measure_fault(table, "a router is stopped with SIGTERM", Fault::router_stopped, {});
  measure_isolation(table, 4096);
  measure_isolation(table, 1U << 20U);
  measure_scale(table);
  return table.all_met;
}

}  // namespace
}  // namespace ulnet::testbed

int main(int /*argc*/, char** argv) try {
  if (!ulnet::testbed::enter_user_namespace(argv)) {
    throw std::runtime_error("cannot create a network namespace: `unshare -Urn true` fails");
  }
  ulnet::cli::raise_descriptor_limit();
  return ulnet::testbed::measure_all() ? 0 : 1;
} catch (const std::exception& error) {
  std::println(stderr, "ulnet-bench-routing: {}", error.what());
  return 2;
}
