// The in-memory servers on stepped workers.
#include <ulnet/rpc.hpp>

#include "lustre/wire/statfs.hpp"
#include "memfs/cluster.hpp"
#include "simulation/host.hpp"
#include "support/results.hpp"

namespace ulnet::simulation {
namespace {

TEST(Memfs, DelaysRepliesWithoutLimitingTheirRate) {
  constexpr std::size_t call_count = 100;
  constexpr Duration delay = 2s;
  test::Random random(1);
  Scheduler scheduler(random);
  Network network(scheduler);
  network.set_faults({.max_delay = 0ms});
  Host server(scheduler, network, {.nids = {test::parse_nid("192.0.2.1@tcp")}, .workers = 2});
  Host host(scheduler, network, {.nids = {test::parse_nid("192.0.2.2@tcp")}});
  server.start();
  host.start();
  std::optional cluster =
      test::require_value(memfs::Cluster::start(*server.get_node(), {.reply_delay = delay}));
  std::optional<rpc::Client> client;
  client.emplace(host.pick_worker(), rpc::ClientOptions{.nids = server.config.nids,
                                                        .protocol = lustre::ost::protocol,
                                                        .target = "memfs-OST0000_UUID"});

  const Instant start = scheduler.now();
  std::vector<Duration> reply_times;
  for (std::size_t index = 0; index < call_count; ++index) {
    client->call(lustre::ost::statfs, {}, {}, [&](const Result<lustre::Statfs>& reply) {
      if (reply) reply_times.push_back(scheduler.now() - start);
    });
  }
  scheduler.run_for(2 * delay);
  EXPECT_THAT(reply_times, testing::SizeIs(call_count));
  EXPECT_THAT(reply_times, testing::Each(testing::Ge(delay - 1ms)));

  // The cluster's end waits for a reply that is being held.
  client->call(lustre::ost::statfs, {}, {}, [](const Result<lustre::Statfs>& /*ignored*/) {});
  scheduler.run_for(delay / 2);
  run_on_worker(server.pick_worker(), [&] { cluster.reset(); });
  run_on_worker(host.pick_worker(), [&] { client.reset(); });
  scheduler.run_for(2s);
}

}  // namespace
}  // namespace ulnet::simulation
