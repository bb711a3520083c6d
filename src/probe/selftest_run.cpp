#include "probe/selftest_run.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "config/host.hpp"

namespace ulnet::probe {
namespace {

using selftest::Matrix;
using selftest::Measurement;
using selftest::Workload;

constexpr unsigned max_samples = 1000;

Result<selftest::Test> make_test(const SelftestPlan& plan, const Workload& workload) {
  const std::vector<Nid> local_client{Nid{}};
  auto assignments = selftest::distribute(plan.clients.empty() ? local_client : plan.clients,
                                          plan.servers, plan.distribution);
  if (!assignments) return fail(std::move(assignments.error()));
  return selftest::Test{
      .workload = workload, .assignments = std::move(*assignments), .duration = plan.duration};
}

selftest::MatrixTest make_matrix_test(const SelftestPlan& plan, const Workload& workload) {
  return {.workload = workload,
          .clients = plan.clients.empty() ? plan.servers : plan.clients,
          .servers = plan.servers,
          .duration = plan.duration,
          .parallel = plan.parallel,
          .slow_below = plan.slow_percent / 100.0};
}

Result<SelftestOutcome> run_test(selftest::Console& console, const SelftestPlan& plan,
                                 const Workload& workload, const std::stop_token& stop,
                                 const SelftestObserver& observer) {
  std::vector<SelftestOutcome::Sample> timeline;
  const auto on_reading = [&](const Measurement& measurement) {
    if (timeline.empty() ||
        measurement.elapsed - timeline.back().elapsed >= plan.duration / max_samples) {
      timeline.push_back({.elapsed = measurement.elapsed, .rate = measurement.rate});
    }
    if (observer.on_reading) observer.on_reading(workload, measurement);
  };
  auto result = make_test(plan, workload).and_then([&](const selftest::Test& test) {
    return console.measure(test, stop, on_reading);
  });
  if (!result) return fail(std::move(result.error()));
  return SelftestOutcome{
      .workload = workload, .result = std::move(*result), .timeline = std::move(timeline)};
}

Result<SelftestOutcome> run_matrix(selftest::Console& console, const SelftestPlan& plan,
                                   const Workload& workload, const std::stop_token& stop,
                                   const SelftestObserver& observer) {
  const auto on_round = [&](std::size_t round, std::size_t round_count) {
    if (observer.on_round) observer.on_round(workload, round, round_count);
  };
  auto matrix = selftest::measure_matrix(console, make_matrix_test(plan, workload), stop, on_round);
  if (!matrix) return fail(std::move(matrix.error()));
  return SelftestOutcome{.workload = workload, .result = std::move(*matrix)};
}

std::vector<Nid> select_sources(const NodeOptions& options, const std::vector<Nid>& peers) {
  const SourceSelector selector(options);
  std::vector<Nid> sources;
  for (const Nid& peer : peers) {
    const auto source = selector.select_source(peer);
    if (source && !std::ranges::contains(sources, *source)) sources.push_back(*source);
  }
  // The first NID is used for peers beyond an IP router, and identifies the session's host.
  std::ranges::stable_sort(sources, {}, [](const Nid& source) {
    return config::HostAddress{.address = source}.is_loopback();
  });
  return sources;
}

/// Returns `nids`, and the NIDs on the same net that `config.peers` lists for their nodes.
std::vector<Nid> add_configured_rails(const std::vector<Nid>& nids, const Config& config) {
  std::vector<Nid> result = nids;
  for (const std::vector<Nid>& peer : config.peers) {
    const auto listed = std::ranges::find_first_of(peer, nids);
    if (listed == peer.end()) continue;
    std::ranges::copy_if(peer, std::back_inserter(result),
                         [&](const Nid& nid) { return nid.is_neighbour_of(*listed); });
  }
  return result;
}

}  // namespace

std::vector<Workload> SelftestPlan::get_workloads() const {
  const std::vector<std::uint64_t> no_payload{0};
  std::vector<Workload> workloads;
  for (const std::size_t size : kind == selftest::Kind::ping ? no_payload : sizes) {
    for (const std::size_t concurrency : concurrencies) {
      workloads.push_back({.kind = kind,
                           .size_bytes = size,
                           .concurrency = concurrency,
                           .check = size == 0 ? selftest::Check::none : check});
    }
  }
  return workloads;
}

std::vector<Nid> SelftestPlan::get_nids() const {
  std::vector<Nid> nids = servers;
  nids.append_range(clients);
  return nids;
}

const Measurement* SelftestOutcome::get_measurement() const {
  return std::get_if<Measurement>(&result);
}

const Matrix* SelftestOutcome::get_matrix() const { return std::get_if<Matrix>(&result); }

const Histogram* SelftestOutcome::get_latency() const {
  const Measurement* const measurement = get_measurement();
  return measurement != nullptr && measurement->latency.count() > 0 ? &measurement->latency
                                                                    : nullptr;
}

selftest::Rate SelftestOutcome::get_rate() const {
  return get_matrix() != nullptr ? get_matrix()->typical : get_measurement()->rate;
}

std::uint64_t SelftestOutcome::get_error_count() const {
  return std::visit([](const auto& alternative) { return alternative.errors; }, result);
}

std::uint64_t SelftestRun::get_error_count() const {
  std::uint64_t total = 0;
  for (const SelftestOutcome& outcome : outcomes) total += outcome.get_error_count();
  return total;
}

bool SelftestRun::has_passed() const {
  const auto has_faults = [](const SelftestOutcome& outcome) {
    return outcome.get_matrix() != nullptr && outcome.get_matrix()->has_faults();
  };
  return !interrupted && get_error_count() == 0 && std::ranges::none_of(outcomes, has_faults);
}

Result<Node> start_console_node(const SelftestPlan& plan, const NodeOptions& options) {
  const std::vector<Nid> peers = plan.get_nids();
  std::vector<Nid> sources = options.config.nids;
  if (sources.empty()) {
    sources = select_sources(options, peers);
    const Config config = make_one_shot_config(sources, options);
    sources = select_sources(options, add_configured_rails(peers, config));
  }
  if (sources.size() <= 1) return start_node_for_all_peers(options, peers);
  Config config = make_one_shot_config(std::move(sources), options);
  // Pairing NIDs by subnet requires the link state, which a one-shot node does not read.
  config.one_shot = false;
  return Node::start(std::move(config));
}

Result<void> validate_plan(const SelftestPlan& plan) {
  if (plan.matrix && plan.distribution) {
    return fail(Errc::invalid_argument,
                "--matrix tests every pair, and cannot be combined with --distribute");
  }
  const auto validate_test = [](const auto& test) { return selftest::validate(test); };
  for (const Workload& workload : plan.get_workloads()) {
    auto result = plan.matrix ? validate_test(make_matrix_test(plan, workload))
                              : make_test(plan, workload).and_then(validate_test);
    if (!result) return result;
  }
  return selftest::validate(plan.console);
}

Result<SelftestRun> run_selftest(const Node& node, const SelftestPlan& plan,
                                 const std::stop_token& stop, const SelftestObserver& observer) {
  if (auto result = validate_plan(plan); !result) return fail(std::move(result.error()));
  selftest::Console console(node, plan.console);
  SelftestRun run{.workload_count = plan.get_workloads().size()};
  for (const Workload& workload : plan.get_workloads()) {
    auto outcome = (plan.matrix ? run_matrix : run_test)(console, plan, workload, stop, observer);
    if (!outcome) return fail(std::move(outcome.error()));
    run.outcomes.push_back(std::move(*outcome));
    if (observer.on_finished) observer.on_finished(run.outcomes.back());
    run.interrupted = stop.stop_requested();
    if (run.interrupted) break;
  }
  return run;
}

}  // namespace ulnet::probe
