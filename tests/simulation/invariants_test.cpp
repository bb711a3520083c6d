// Checks the library's invariants on real nodes in a simulated network, before, during and after
// fault injection. See support/seeds.hpp for how to run more seeds or replay one.
#include <gmock/gmock.h>

#include <algorithm>
#include <deque>

#include "simulation/checked_operation.hpp"

namespace ulnet::simulation {
namespace {

using test::Random;
using FaultMode = CheckedOperation::FaultMode;
using Topology = std::vector<Config>;

constexpr Duration timeout = 10s;
constexpr Duration fault_phase_duration = 3s;

class Simulation {
 public:
  Simulation(Random& random, const Topology& topology) : random_(random) {
    for (const Config& config : topology) hosts_.emplace_back(scheduler_, network_, config).start();
  }
  ~Simulation() {
    for (Host& host : hosts_) host.stop();
  }

  /// Returns the result text of every operation.
  std::vector<std::string> run() {
    if (random_.is_one_in(2)) run_fault_free_phase();
    run_fault_phase();
    run_fault_free_phase();
    std::vector<std::string> results;
    for (const CheckedOperation& operation : operations_) {
      operation.check_invariants();
      results.push_back(operation.get_result_text());
    }
    return results;
  }

 private:
  void run_fault_free_phase() {
    schedule_randomly(200ms, 12, [this] { start_burst(FaultMode::none); });
    scheduler_.run_for(200ms);
    run_until_idle();
  }

  void run_fault_phase() {
    schedule_randomly(fault_phase_duration, 40, [this] { start_burst(FaultMode::injected); });
    schedule_randomly(fault_phase_duration, random_.next_below(200),
                      [this] { scheduler_.stall_random_worker(); });
    schedule_randomly(fault_phase_duration, random_.next_below(10),
                      [this] { network_.set_faults(pick_faults()); });
    schedule_randomly(fault_phase_duration, random_.next_below(4),
                      [this] { restart_host(random_.pick_element(hosts_)); });
    scheduler_.run_for(fault_phase_duration);

    network_.set_faults({});
    for (Host& host : hosts_) host.start();
    run_until_idle();
  }

  void schedule_randomly(Duration interval, std::size_t event_count,
                         const std::function<void()>& function) {
    while (event_count-- > 0) {
      scheduler_.schedule_after(scheduler_.pick_duration(interval), function);
    }
  }

  /// Starts operations between two hosts or from all hosts to one, often more than there are
  /// credits.
  void start_burst(FaultMode fault_mode) {
    Host* initiator = &random_.pick_element(hosts_);
    Host& target = random_.pick_element(hosts_);
    const bool is_incast = random_.is_one_in(3);
    for (auto count = random_.pick_value({1, 2, 5, 20}); count > 0; --count) {
      if (is_incast) initiator = &random_.pick_element(hosts_);
      if (initiator->get_node() == nullptr || initiator->get_reachable_nids(target).empty()) {
        continue;
      }
      operations_.emplace_back(scheduler_, *initiator, target, operations_.size(), fault_mode);
    }
    if (fault_mode == FaultMode::injected && random_.is_one_in(40)) {
      schedule_randomly(10ms, 1, [this, restarted_host = random_.pick_value({initiator, &target})] {
        restart_host(*restarted_host);
      });
    }
  }

  Faults pick_faults() {
    Faults faults{.max_delay = random_.pick_value({2ms, 10ms, 100ms}),
                  .drop_odds = random_.pick_value({0U, 0U, 30U, 4U}),
                  .disconnect_odds = random_.pick_value({0U, 0U, 50U, 8U})};
    const auto odds = random_.pick_value({0U, 2U, 6U});
    const bool whole_hosts = random_.is_one_in(2);
    for (const Host& host : hosts_) {
      const bool host_is_partitioned = random_.is_one_in(odds);
      for (const Nid& nid : host.config.nids) {
        if (whole_hosts ? host_is_partitioned : random_.is_one_in(odds)) {
          faults.partition.insert(nid);
        }
      }
    }
    return faults;
  }

  void restart_host(Host& host) {
    host.stop();
    schedule_randomly(random_.pick_value<Duration>({0s, 1s}), 1, [&host] { host.start(); });
  }

  void run_until_idle() {
    scheduler_.run_for(2s);  // Lets pending restarts and delayed regions happen.
    const auto is_idle = [this] {
      return network_.is_quiescent() && std::ranges::none_of(hosts_, &Host::find_busy_resource) &&
             std::ranges::all_of(operations_, &CheckedOperation::is_complete);
    };
    // Each large PUT that never matches a region blocks its connection until it times out.
    if (scheduler_.run_until(is_idle, 50 * timeout)) return;
    ADD_FAILURE() << "the simulation did not become idle";
    for (const Host& host : hosts_) {
      EXPECT_STREQ(host.find_busy_resource(), nullptr)
          << "is still in use on " << host.config.nids.front();
    }
  }

  Random& random_;
  Scheduler scheduler_{random_};
  Network network_{scheduler_};
  std::deque<Host> hosts_;
  std::deque<CheckedOperation> operations_;
};

/// Adds a host with one or two NIDs on each of `nets`, and with low resource limits.
Config& add_host(Topology& topology, Random& random, const std::vector<std::uint16_t>& nets) {
  Config config{.workers = random.pick_value<std::size_t>({1, 1, 2, 3}),
                .timeout = timeout,
                .peer_credits = random.pick_value<std::size_t>({1, 2, 8}),
                .interface_credits = random.pick_value<std::size_t>({1, 4, 256}),
                .lazy_portals = {lazy_portal}};
  auto address = static_cast<std::uint32_t>((198U << 24U) + (18U << 16U) + (topology.size() << 8U));
  for (const std::uint16_t net : nets) {
    for (int count = random.pick_value({1, 1, 2}); count > 0; --count) {
      config.nids.emplace_back(Net{.type = NetType::tcp, .number = net}, ++address);
    }
  }
  std::swap(config.nids.front(), random.pick_element(config.nids));
  return topology.emplace_back(std::move(config));
}

Topology make_direct_topology(Random& random) {
  Topology topology;
  for (std::size_t count = 2 + random.next_below(5); count > 0; --count) {
    add_host(
        topology, random,
        random.pick_value<std::vector<std::uint16_t>>({{0}, {0, 1}, {0, 1}, {1, 2}, {0, 1, 2}}));
  }
  return topology;
}

/// A chain of up to four nets, with one or two routers between adjacent nets.
Topology make_routed_topology(Random& random) {
  Topology topology;
  const auto net_count = static_cast<std::uint16_t>(2 + random.next_below(3));
  for (std::uint16_t net = 1; net < net_count; ++net) {
    for (int count = random.pick_value({1, 2, 2}); count > 0; --count) {
      Config& router = add_host(topology, random, {static_cast<std::uint16_t>(net - 1), net});
      const std::size_t buffer_count = router.workers * random.pick_value<std::size_t>({8, 64});
      router.routing = true;
      router.router = {.tiny_buffers = buffer_count,
                       .small_buffers = buffer_count,
                       .large_buffers = buffer_count,
                       .sender_credits = random.pick_value<std::size_t>({1, 64}),
                       .next_hop_limit = random.pick_value<std::size_t>({1, 16})};
    }
  }
  const Topology routers = topology;
  for (std::uint16_t net = 0; net < net_count; ++net) {
    for (int count = random.pick_value({1, 1, 2, 4}); count > 0; --count) {
      add_host(topology, random, {net});
    }
  }

  const auto get_net_number = [](const Nid& nid) { return nid.net().number; };
  for (Config& host : topology) {
    const auto [first, last] = std::ranges::minmax(host.nids, {}, get_net_number);
    for (const Config& router : routers) {
      const auto [lower_nid, upper_nid] = std::ranges::minmax(router.nids, {}, get_net_number);
      for (std::uint16_t net = 0; net < net_count; ++net) {
        const Net remote_net{.type = NetType::tcp, .number = net};
        if (net > get_net_number(last) && get_net_number(lower_nid) == get_net_number(last)) {
          host.routes.push_back({remote_net, lower_nid});
        }
        if (net < get_net_number(first) && get_net_number(upper_nid) == get_net_number(first)) {
          host.routes.push_back({remote_net, upper_nid});
        }
      }
    }
  }
  return topology;
}

/// Also checks that fault injection produced each expected kind of result.
void simulate(std::uint64_t default_seed_count, Topology (*make_topology)(Random&)) {
  std::set<std::string_view> missing_results{
      "success",         "may have arrived", "no answer",         "cancelled",
      "connection lost", "nothing listens",  "another partition", "stopping"};
  std::uint64_t seed_count = 0;
  test::for_each_seed(default_seed_count, [&](Random& random) {
    ++seed_count;
    for (const std::string& result : Simulation(random, make_topology(random)).run()) {
      std::erase_if(missing_results, [&](auto text) { return result.contains(text); });
    }
  });
  if (seed_count >= default_seed_count) {
    EXPECT_THAT(missing_results, testing::IsEmpty());
  }
}

TEST(Simulation, InvariantsHoldForDirectPeers) { simulate(40, make_direct_topology); }

TEST(Simulation, InvariantsHoldForRoutedPeers) { simulate(20, make_routed_topology); }

TEST(Simulation, IsDeterministicForASeed) {
  const auto run = [](std::uint64_t seed) {
    Random random(seed);
    return Simulation(random, make_direct_topology(random)).run();
  };
  const auto first = run(1);
  EXPECT_EQ(run(1), first);
  EXPECT_NE(run(2), first);
}

}  // namespace
}  // namespace ulnet::simulation
