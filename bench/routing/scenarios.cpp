#include "routing/scenarios.hpp"

#include <algorithm>
#include <csignal>
#include <deque>
#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "routing/sites.hpp"

namespace ulnet::testbed {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

using base::to_seconds;

double measure_rate(const Sender& sender, Duration duration) {
  const std::uint64_t initial_count = sender.get_statistics().success_count;
  const Instant start = Clock::now();
  std::this_thread::sleep_for(duration);
  return static_cast<double>(sender.get_statistics().success_count - initial_count) /
         to_seconds(Clock::now() - start);
}

Config replace_nid(Config config, const std::string& text) {
  config.nids = {parse_nid(text)};
  return config;
}

std::size_t count_healthy_paths(const Node& node) {
  const auto is_up = [](const auto& entry) { return entry.state == State::up; };
  const std::vector<RouteStatus> routes = node.routes();
  const auto interfaces = std::ranges::count_if(node.interfaces(), is_up);
  return static_cast<std::size_t>(
      routes.empty() ? std::min(interfaces, std::ranges::count_if(node.rails(), is_up))
                     : std::ranges::count_if(routes, is_up));
}

template <class Site>
Recovery run_fault_scenario(const Site& site, bool allow_duplicates,
                            const std::function<void()>& inject_fault,
                            const std::function<void()>& repair) {
  const Node server = site.receiver_host.start_node(site.receiver_config);
  const Node client = site.sender_host.start_node(site.sender_config);
  const Sender::Load load{.target = site.receiver_config.nids.front(),
                          .allow_duplicates = allow_duplicates};
  const Receiver receiver(server, load.size);
  Sender sender(client, load);
  wait_until([&] { return count_healthy_paths(client) == 2; }, "both paths are up");
  sender.wait_for_progress();

  Recovery recovery;
  const Instant fault_time = sender.mark_fault();
  inject_fault();
  wait_until([&] { return count_healthy_paths(client) == 1; }, "the path is reported down");
  sender.mark_fault();
  wait_until([&] { return sender.is_past_mark(); }, "the operations on that path have completed");
  sender.wait_for_progress();
  recovery.failover_time = sender.get_statistics().last_affected_time - fault_time;

  const Instant repair_time = Clock::now();
  repair();
  wait_until([&] { return count_healthy_paths(client) == 2; }, "the path is up again");
  recovery.failback_time = Clock::now() - repair_time;
  sender.wait_for_progress();
  recovery.sender = sender.stop();
  recovery.receiver = receiver.get_statistics();
  return recovery;
}

Recovery measure_rail_recovery(Fault fault, bool allow_duplicates) {
  const MultiRailSite site(2);
  const auto run_scenario = [&](const char* inject_fault, const char* repair) {
    return run_fault_scenario(
        site, allow_duplicates, [&] { site.switch_host.run_shell(inject_fault); },
        [&] { site.switch_host.run_shell(repair); });
  };
  if (fault == Fault::black_hole) {
    return run_scenario("ip link set left0 nomaster", "ip link set left0 master switch0");
  }
  if (fault == Fault::link_lost) {
    return run_scenario("ip link set left0 down", "ip link set left0 up");
  }
  return run_scenario("ip link set right0 down", "ip link set right0 up");
}

Recovery measure_router_recovery(Fault fault, bool allow_duplicates) {
  RoutedSite site(2);
  if (fault == Fault::router_link_lost) {
    return run_fault_scenario(
        site, allow_duplicates, [&] { site.receiver_host.run_shell("ip link set far0 down"); },
        [&] { site.receiver_host.run_shell("ip link set far0 up"); });
  }
  const auto restart = [&] {
    const int status = site.router_processes[0]->wait();
    if (fault == Fault::router_stopped && status != 0) {
      throw std::runtime_error(
          std::format("the router exited with wait status {:#x} after SIGTERM", status));
    }
    site.start_router(0);
  };
  return run_fault_scenario(
      site, allow_duplicates,
      [&] {
        site.router_processes[0]->send_signal(fault == Fault::router_killed ? SIGKILL : SIGTERM);
      },
      restart);
}

}  // namespace

RailRates measure_limited_rails(unsigned rails, Duration duration) {
  const MultiRailSite site(rails);
  for (unsigned rail = 0; rail < rails; ++rail) {
    site.sender_host.run_shell(
        std::format("tc qdisc add dev left{} root tbf rate 400mbit burst 256k latency 50ms", rail));
  }
  const Node server = site.receiver_host.start_node(site.receiver_config);
  const Node client = site.sender_host.start_node(site.sender_config);
  const Sender::Load load{.target = site.receiver_config.nids.front()};
  const Receiver receiver(server, load.size);
  const Sender sender(client, load);
  wait_until([&] { return rails == 1 || count_healthy_paths(client) == rails; },
             "all rails are up");
  sender.wait_for_progress();

  RailRates rates{.mib_per_second =
                      measure_rate(sender, duration) * static_cast<double>(load.size) / (1U << 20U),
                  .min_rail_share = 1};
  for (const Nid& rail : site.sender_config.nids) {
    const auto bytes = static_cast<double>(client.counters(rail).sent_bytes);
    rates.min_rail_share =
        std::min(rates.min_rail_share, bytes / static_cast<double>(client.counters().sent_bytes));
  }
  return rates;
}

Recovery measure_recovery(Fault fault, bool allow_duplicates) {
  return fault < Fault::router_killed ? measure_rail_recovery(fault, allow_duplicates)
                                      : measure_router_recovery(fault, allow_duplicates);
}

Isolation measure_stalled_receiver(std::size_t size, Duration duration) {
  const RoutedSite site(1);
  site.sender_host.run_shell("ip address add 198.18.0.2/16 dev lan");
  site.receiver_host.run_shell("ip address add 198.19.0.2/16 dev lan");
  const Node active_node = site.receiver_host.start_node(site.receiver_config);
  const Node stalled_node =
      site.receiver_host.start_node(replace_nid(site.receiver_config, "198.19.0.2@tcp2"));
  const Node unaffected_node = site.sender_host.start_node(site.sender_config);
  const Node blocked_node =
      site.sender_host.start_node(replace_nid(site.sender_config, "198.18.0.2@tcp1"));
  const Receiver active_receiver(active_node, size);
  Receiver stalled_receiver(stalled_node, size);

  Isolation isolation;
  const Sender unaffected(unaffected_node, {.target = active_node.nids().front(), .size = size});
  unaffected.wait_for_progress();
  const double initial_rate = measure_rate(unaffected, duration / 2);

  // Far more data than the sockets and the router can buffer.
  const Sender::Load overload{.target = stalled_node.nids().front(),
                              .size = size,
                              .window = std::min<std::size_t>((128U << 20U) / size, 16000)};
  Sender(blocked_node, {.target = overload.target, .size = size}).wait_for_progress();
  stalled_receiver.stall();
  Sender blocked_sender(blocked_node, overload);
  std::this_thread::sleep_for(500ms);
  isolation.rate_during_stall = measure_rate(unaffected, duration);
  stalled_receiver.resume();
  isolation.blocked_sender = blocked_sender.stop();
  isolation.stalled_receiver = stalled_receiver.get_statistics();
  // Measured before and after the stall, so that drift in the machine's speed cancels out.
  isolation.baseline_rate = (initial_rate + measure_rate(unaffected, duration / 2)) / 2;
  return isolation;
}

RouterCost measure_many_peers(unsigned peer_count, Duration duration) {
  const RoutedSite site(1);
  // Route all client addresses through one next hop, or the neighbour table would overflow.
  site.sender_host.run_shell("ip route add local 198.18.128.0/18 dev lo");
  site.router_hosts[0].run_shell("ip route add 198.18.128.0/18 via 198.18.0.1");
  const Node server = site.receiver_host.start_node(site.receiver_config);
  const Sender::Load load{.target = server.nids().front(), .size = 64, .window = 1};
  const Receiver receiver(server, load.size);

  std::vector<Node> clients;
  for (unsigned index = 0; index < peer_count; ++index) {
    Config config = replace_nid(site.sender_config,
                                std::format("198.18.{}.{}@tcp1", 128 + (index / 256), index % 256));
    config.one_shot = true;
    config.spin = {};
    clients.push_back(site.sender_host.start_node(config));
  }
  std::deque<Sender> senders;
  for (const Node& client : clients) senders.emplace_back(client, load);
  std::this_thread::sleep_for(500ms);

  const ChildProcess& router = *site.router_processes[0];
  const std::uint64_t messages_before = receiver.get_statistics().message_count;
  const Duration cpu_before = router.get_cpu_time();
  std::this_thread::sleep_for(duration);
  const Duration cpu = router.get_cpu_time() - cpu_before;
  // Each PUT has an ACK.
  const std::uint64_t message_count =
      2 * (receiver.get_statistics().message_count - messages_before);

  RouterCost cost{.cpu_per_message = cpu / std::max<std::uint64_t>(message_count, 1),
                  .peak_resident_mib = read_memory_mib(router.get_pid(), "VmHWM:"),
                  .min_success_count = ~std::uint64_t{0}};
  for (Sender& sender : senders) sender.request_stop();
  for (Sender& sender : senders) {
    const Sender::Statistics statistics = sender.stop();
    cost.min_success_count = std::min(cost.min_success_count, statistics.success_count);
    cost.failure_count += statistics.failure_count;
  }
  return cost;
}

}  // namespace ulnet::testbed
