// Sends verified traffic through two routers while nodes are killed, links fail and settings
// change. Each fault is injected once; ULNET_SOAK_SECONDS continues with random faults.
#include <unistd.h>

#include <csignal>
#include <deque>
#include <filesystem>
#include <format>
#include <print>

#include "routing/fixture.hpp"
#include "routing/sites.hpp"
#include "support/seeds.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using testbed::wait_until;
using Clock = std::chrono::steady_clock;

struct ResourceUsage {
  explicit ResourceUsage(pid_t process)
      : resident_mib(testbed::read_memory_mib(process, "VmRSS:")),
        descriptor_count(std::ranges::distance(
            std::filesystem::directory_iterator(std::format("/proc/{}/fd", process)))) {}

  double resident_mib;
  std::ptrdiff_t descriptor_count;
};

/// A node that receives messages of one size, and can be restarted.
class Server {
 public:
  Server(const testbed::Host& host, Config config, std::size_t size)
      : host_(host), config_(std::move(config)), size_(size) {
    start();
  }

  void start() {
    node_ = std::make_unique<Node>(host_.start_node(config_));
    receiver_ = std::make_unique<Receiver>(*node_, size_);
  }

  void stop() {
    const Receiver::Statistics statistics = receiver_->get_statistics();
    EXPECT_EQ(statistics.corrupt_count, 0U);
    EXPECT_EQ(statistics.duplicate_count, 0U);
    receiver_.reset();
    node_.reset();
  }

 private:
  const testbed::Host& host_;
  Config config_;
  std::size_t size_;
  std::unique_ptr<Node> node_;
  std::unique_ptr<Receiver> receiver_;
};

class Soak : public testing::Test {
 protected:
  Soak() {
    site.sender_host.run_shell("ip address add 198.18.0.2/16 dev lan");
    for (const std::size_t size : {64U, 4104U, 300'000U}) {
      Config config = apply_short_timeouts(site.receiver_config);
      config.nids.clear();
      for (const int rail : {1, 2}) {
        const std::string address = std::format("198.19.{}.{}", servers.size() + 1, rail);
        site.receiver_host.run_shell(std::format("ip address add {}/16 dev lan", address));
        config.nids.push_back(parse_nid(address + "@tcp2"));
      }
      servers.emplace_back(site.receiver_host, config, size);
      senders.emplace_back(client,
                           Sender::Load{.target = config.nids[0], .size = size, .window = 4});
    }
  }

  static Config apply_short_timeouts(Config config) {
    config.workers = 2;
    config.timeout = config.check_timeout = config.tcp.failover_timeout = 2s;
    return config;
  }

  void sleep_random_time() { std::this_thread::sleep_for(1ms * random.next_below(600)); }

  void interrupt_link(const testbed::Host& host, const std::string& link,
                      const std::string& disable_arguments, const std::string& enable_arguments) {
    host.run_shell(std::format("ip link set {} {}", link, disable_arguments));
    sleep_random_time();
    host.run_shell(std::format("ip link set {} {}", link, enable_arguments));
  }

  /// Router 0 is never restarted, so that its leaks accumulate.
  void restart_router(int signal) {
    site.router_processes[1]->send_signal(signal);
    const int status = site.router_processes[1]->wait();
    EXPECT_EQ(status, signal == SIGKILL ? SIGKILL : 0);
    sleep_random_time();
    site.start_router(1);
  }

  [[nodiscard]] std::string pick_link(const char* link) {
    return link + std::to_string(random.next_below(2));
  }

  std::vector<std::function<void()>> make_faults() {
    return {
        [this] { restart_router(SIGKILL); },
        [this] { restart_router(SIGTERM); },
        [this] { interrupt_link(site.sender_host, pick_link("near"), "down", "up"); },
        [this] { interrupt_link(site.receiver_host, pick_link("far"), "down", "up"); },
        [this] { interrupt_link(site.sender_host, pick_link("near"), "nomaster", "master lan"); },
        [this] {
          Server& server = random.pick_element(servers);
          server.stop();
          sleep_random_time();
          server.start();
        },
        [this] {
          site.sender_host.run_in_namespace([this] {
            require_value(add_interface(client, parse_nid("198.18.0.2@tcp1")));
            sleep_random_time();
            require_value(remove_interface(client, parse_nid("198.18.0.2@tcp1")));
          });
        },
        [this] {
          const Route& route = random.pick_element(site.sender_config.routes);
          require_value(remove_route(client, route.net, route.gateway));
          sleep_random_time();
          require_value(add_routes(client, {route}));
        }};
  }

  void wait_for_recovery() {
    wait_until(
        [this] { return std::ranges::count(client.routes(), State::up, &RouteStatus::state) == 2; },
        "both routes are up");
    for (const Sender& sender : senders) sender.wait_for_progress(20);
  }

  [[nodiscard]] std::array<ResourceUsage, 2> get_resource_usage() const {
    return {ResourceUsage(getpid()), ResourceUsage(site.router_processes[0]->get_pid())};
  }

  Random random{get_environment_number("ULNET_FIRST_SEED", 1)};
  testbed::RoutedSite site{2};
  Node client = site.sender_host.start_node(apply_short_timeouts(site.sender_config));
  std::deque<Server> servers;
  std::deque<Sender> senders;
};

TEST_F(Soak, LosesNoDataAndLeaksNoResources) {
  const auto faults = make_faults();
  const auto run_for = [&](Duration duration) {
    std::size_t fault_count = 0;
    for (const Instant deadline = Clock::now() + duration; Clock::now() < deadline && !HasFailure();
         ++fault_count) {
      random.pick_element(faults)();
      if (!random.is_one_in(3)) wait_for_recovery();
    }
    wait_for_recovery();
    return fault_count;
  };
  for (const auto& fault : faults) {
    fault();
    wait_for_recovery();
  }

  if (const Duration length = 1s * get_environment_number("ULNET_SOAK_SECONDS", 0); length > 0s) {
    // Pools and socket buffers reach their steady-state size in the first quarter.
    std::size_t fault_count = run_for(length / 4);
    const auto initial_usage = get_resource_usage();
    fault_count += run_for(length * 3 / 4);
    const auto final_usage = get_resource_usage();
    for (const std::size_t process_index : {0U, 1U}) {
      std::println("{} after {} faults: {:.0f} to {:.0f} MiB, {} to {} descriptors",
                   process_index == 0 ? "nodes" : "router", fault_count,
                   initial_usage[process_index].resident_mib,
                   final_usage[process_index].resident_mib,
                   initial_usage[process_index].descriptor_count,
                   final_usage[process_index].descriptor_count);
      // Connections open on demand, so the descriptor count fluctuates.
      EXPECT_LT(final_usage[process_index].descriptor_count,
                initial_usage[process_index].descriptor_count + 48);
      EXPECT_LT(final_usage[process_index].resident_mib,
                initial_usage[process_index].resident_mib + 32);
    }
  }

  for (Sender& sender : senders) {
    const Sender::Statistics statistics = sender.stop();
    std::println("{} operations succeeded, and {} failed", statistics.success_count,
                 statistics.failure_count);
  }
  for (Server& server : servers) server.stop();
  site.router_processes[0]->send_signal(SIGTERM);
  EXPECT_EQ(site.router_processes[0]->wait(), 0)
      << "a nonzero exit status may be a LeakSanitizer report";
}

}  // namespace
}  // namespace ulnet::test
