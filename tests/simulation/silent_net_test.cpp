// Tests a router whose net is dead beyond a port that has carrier.
#include <gmock/gmock.h>

#include "node/node_impl.hpp"
#include "simulation/host.hpp"
#include "support/results.hpp"

namespace ulnet::simulation {
namespace {

class SilentNet : public testing::Test {
 protected:
  static Nid make_nid(unsigned net, unsigned host) {
    return test::parse_nid(std::format("192.0.2.{}@tcp{}", host, net));
  }

  SilentNet() {
    router.start();
    client.start();
  }

  RouteStatus get_route_status() {
    return node::get_context(client.get_node()->worker())
        .health.get_route_status(client.config.routes.front());
  }

  test::Random random{1};
  Scheduler scheduler{random};
  Network network{scheduler};
  Host router{scheduler,
              network,
              {.nids = {make_nid(1, 9), make_nid(2, 9)}, .workers = 2, .routing = true}};
  Host client{scheduler,
              network,
              {.nids = {make_nid(1, 1)},
               .routes = {{.net = make_nid(2, 9).net(), .gateway = make_nid(1, 9)}}}};
};

TEST_F(SilentNet, IsReportedDownAfter110SecondsAndUpAtFirstMessage) {
  scheduler.run_for(109s);
  EXPECT_EQ(get_route_status().state, State::up);
  scheduler.run_for(2s);
  EXPECT_EQ(get_route_status().why, "the gateway's interfaces on net tcp2 are down");

  Host server(scheduler, network, {.nids = {make_nid(2, 2)}});
  server.start();
  std::optional<PeerInfo> reply;
  server.pick_worker().ping(make_nid(2, 9), {}, [&](Result<PeerInfo> result) {
    reply = test::require_value(std::move(result));
  });
  scheduler.run_for(1s);
  EXPECT_THAT(reply.value_or(PeerInfo{}).interfaces,
              testing::Contains(PeerInfo::Interface{.nid = make_nid(2, 9), .up = true}));
  EXPECT_EQ(get_route_status().state, State::up);

  // The server has no route, so it never pings again, but it answers the router's pings.
  scheduler.run_for(300s);
  EXPECT_EQ(get_route_status().state, State::up);
  network.set_faults({.partition = {make_nid(2, 2)}});
  scheduler.run_for(111s);
  EXPECT_EQ(get_route_status().state, State::down);
}

}  // namespace
}  // namespace ulnet::simulation
