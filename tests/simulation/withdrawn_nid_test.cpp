// Tests how long messages for a removed NID go to the other NIDs of its node.
#include <gmock/gmock.h>

#include "node/node_impl.hpp"
#include "simulation/host.hpp"
#include "support/results.hpp"

namespace ulnet::simulation {
namespace {

TEST(WithdrawnNid, IsRedirectedWhileInUseAndThenExpires) {
  const Nid removed_nid = test::parse_nid("192.0.2.2@tcp");
  test::Random random(1);
  Scheduler scheduler(random);
  Network network(scheduler);
  Host client(scheduler, network, {.nids = {test::parse_nid("192.0.2.1@tcp")}, .workers = 2});
  Host server(scheduler, network, {.nids = {removed_nid, test::parse_nid("192.0.2.3@tcp")}});
  client.start();
  server.start();
  Worker& server_worker = server.pick_worker();
  Region region;
  run_on_worker(server_worker,
                [&] { region = test::require_value(server_worker.expose({}, {.portal = 9})); });
  const auto is_delivered = [&] {
    std::optional<bool> succeeded;
    client.pick_worker().put(
        {.peer = removed_nid, .portal = 9}, {}, {.ack = true},
        [&](const Result<Transferred>& result) { succeeded = result.has_value(); });
    EXPECT_TRUE(scheduler.run_until([&] { return succeeded.has_value(); }, 60s));
    scheduler.run_for(5s);
    return succeeded.value_or(false);
  };
  EXPECT_TRUE(is_delivered());

  fabric::WorkerContext& context = node::get_context(server_worker);
  run_on_worker(server_worker, [&] { context.set_condition(1, {.draining = true}); });
  scheduler.run_for(1s);
  network.set_faults({.partition = {removed_nid}});
  run_on_worker(server_worker, [&] { context.set_condition(1, {.removed = true}); });
  for (int count = 0; count < 20; ++count) EXPECT_TRUE(is_delivered());
  scheduler.run_for(40s);
  EXPECT_FALSE(is_delivered());
  run_on_worker(server_worker, [&] { region = {}; });
}

}  // namespace
}  // namespace ulnet::simulation
