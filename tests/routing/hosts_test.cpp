// Tests rails and routers between hosts whose links can fail. The benchmark times the same
// scenarios.
#include <csignal>

#include "routing/scenarios.hpp"
#include "routing/testbed.hpp"
#include "support/nodes.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using testbed::Fault;
using testbed::Host;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

/// The scenario itself waits for fault detection, for traffic, and for recovery of the path.
testbed::Recovery expect_recovery(Fault fault) {
  const testbed::Recovery result = testbed::measure_recovery(fault);
  EXPECT_EQ(result.receiver.duplicate_count, 0U);
  EXPECT_EQ(result.receiver.corrupt_count, 0U);
  EXPECT_GE(result.receiver.message_count, result.sender.success_count);
  EXPECT_LE(result.receiver.message_count,
            result.sender.success_count + result.sender.failure_count);
  if (result.sender.failure_count > 0) {
    EXPECT_THAT(result.sender.first_error, HasSubstr("may have arrived"));
  }
  return result;
}

TEST(Rails, BalanceLoad) {
  EXPECT_GT(testbed::measure_limited_rails(2, 500ms).min_rail_share, 0.25);
}
TEST(Rails, RecoverFromLocalLinkDown) { expect_recovery(Fault::link_lost); }
TEST(Rails, RecoverFromRemoteLinkDown) { expect_recovery(Fault::remote_link_lost); }
TEST(Rails, RecoverFromSilentPacketLoss) { expect_recovery(Fault::black_hole); }

TEST(Rails, LoseNoMessageThatAllowsDuplicates) {
  const testbed::Recovery result = testbed::measure_recovery(Fault::link_lost, true);
  EXPECT_EQ(result.sender.failure_count, 0U) << result.sender.first_error;
  EXPECT_EQ(result.receiver.message_count - result.receiver.duplicate_count,
            result.sender.success_count);
  EXPECT_EQ(result.receiver.corrupt_count, 0U);
}

TEST(Routers, RecoverFromKilledRouter) { expect_recovery(Fault::router_killed); }
TEST(Routers, RecoverFromRouterLosingRemoteNet) { expect_recovery(Fault::router_link_lost); }

TEST(Routers, LoseNoMessageOnGracefulStop) {
  const testbed::Recovery result = expect_recovery(Fault::router_stopped);
  EXPECT_EQ(result.sender.failure_count, 0U) << result.sender.first_error;
}

TEST(Routers, ThrottleOnlySendersToStalledReceiver) {
  const testbed::Isolation result = testbed::measure_stalled_receiver(65536, 1500ms);
  EXPECT_GT(result.rate_during_stall, 0);
  EXPECT_EQ(result.blocked_sender.failure_count, 0U) << result.blocked_sender.first_error;
  EXPECT_GE(result.stalled_receiver.message_count, result.blocked_sender.success_count);
  EXPECT_EQ(result.stalled_receiver.corrupt_count + result.stalled_receiver.duplicate_count, 0U);
}

TEST(Routers, ServeManyPeers) {
  const testbed::RouterCost cost = testbed::measure_many_peers(200, 200ms);
  EXPECT_GT(cost.min_success_count, 0U);
  EXPECT_EQ(cost.failure_count, 0U);
}

TEST(Routers, ReportWhenNextRouterMayRestart) {
  const Host host;
  const auto router = host.start_daemon(
      "--routing --nid 127.0.1.1@tcp1 --nid 127.0.2.1@tcp2 --peers-check-interval 0.1");
  router->read_until("no peer has checked");
  const Node peer = host.start_node({.nids = {parse_nid("127.0.1.2@tcp1")},
                                     .routes = {testbed::parse_route("tcp2=127.0.1.1@tcp1")}});
  EXPECT_THAT(router->read_until("next router may be restarted"),
              HasSubstr("1 on tcp1, 0 on tcp2"));
  router->send_signal(SIGTERM);
  router->read_until("drained");
  EXPECT_EQ(router->wait(), 0);
}

class TwoHosts : public testing::Test {
 protected:
  TwoHosts() {
    local_host.add_veth_pair("one", "198.18.1.1/24", remote_host, "198.18.1.2/24");
    local_host.add_veth_pair("two", "", remote_host, "198.18.2.2/24");
  }

  static bool wait_for_interface_state(const Node& node, State state,
                                       std::string_view expected_reason = {}) {
    return wait_until([&] {
      const InterfaceStatus second = node.interfaces()[1];
      return second.state == state && second.why.contains(expected_reason);
    });
  }

  Host local_host, remote_host;
  Config config{.nids = {parse_nid("198.18.1.1@tcp"), parse_nid("198.18.2.1@tcp")}};
};

TEST_F(TwoHosts, MissingAddressFailsWithoutWaitForInterfaces) {
  EXPECT_THAT([&] { return local_host.start_node(config); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("198.18.2.1@tcp")));
}

TEST_F(TwoHosts, ReportsAndWaitsForMissingInterface) {
  const auto server = local_host.spawn_daemon("--nid 198.18.2.1@tcp 2>&1");
  EXPECT_THAT(server->read_until("198.18.2.1@tcp"),
              HasSubstr("no interface of this host has that address"));
  local_host.run_shell("ip address add 198.18.2.1/24 dev two");
  server->read_until("ready");
  EXPECT_TRUE(remote_host.start_node({.nids = {parse_nid("198.18.2.2@tcp")}})
                  .worker()
                  .ping(config.nids[1])
                  .wait());
}

TEST_F(TwoHosts, PushesAliasStateChangesToPeers) {
  config.wait_for_interfaces = true;
  const Node node = local_host.start_node(config);
  const Node peer = remote_host.start_node({.nids = {parse_nid("198.18.1.2@tcp")}});
  const auto wait_for_peer_view = [&](bool up) {
    return wait_until([&] { return peer.peers().at(0).interfaces.at(1).up == up; });
  };
  EXPECT_FALSE(require_value(peer.worker().discover(config.nids[0]).wait()).interfaces.at(1).up);

  local_host.run_shell("ip address add 198.18.2.1/24 dev two label two:7");
  EXPECT_TRUE(wait_for_interface_state(node, State::up));
  EXPECT_TRUE(wait_for_peer_view(true));

  remote_host.run_shell("ip link set two down");
  EXPECT_TRUE(wait_for_interface_state(node, State::down, "two:7 has no carrier"));
  EXPECT_TRUE(wait_for_peer_view(false));
  EXPECT_TRUE(
      has_error(node.worker().put({.peer = parse_nid("198.18.2.2@tcp"), .portal = 9}, {}).wait(),
                Errc::no_route, "two:7 has no carrier"));
}

TEST_F(TwoHosts, ReconnectsIdleNeighbourWhenCarrierReturns) {
  local_host.run_shell("ip address add 198.18.2.1/24 dev two");
  // The bridge keeps its carrier, so the neighbour does not see the outage.
  remote_host.run_shell(
      "ip address flush dev two; ip link add lan up type bridge; ip link set two master lan; "
      "ip link add spare up master lan type veth peer name spare_peer; ip link set spare_peer up; "
      "ip address add 198.18.2.2/24 dev lan");
  config.discovery = false;
  const Node node = local_host.start_node(config);
  const Node neighbour = remote_host.start_node({.nids = {parse_nid("198.18.2.2@tcp")}});
  ASSERT_TRUE(wait_for_interface_state(node, State::up));
  require_value(neighbour.worker().discover(config.nids[1]).wait());
  const std::uint32_t sequence = neighbour.peers().at(0).sequence;

  remote_host.run_shell("ip link set two down");
  ASSERT_TRUE(wait_for_interface_state(node, State::down));
  remote_host.run_shell("ip link set two up");
  EXPECT_TRUE(wait_until([&] { return neighbour.peers().at(0).sequence > sequence; }));
}

TEST_F(TwoHosts, PairsOtherNidsWhenBothPairedRailsFail) {
  local_host.run_shell("ip address add 198.18.1.3/24 dev one");
  remote_host.run_shell("ip address add 198.18.1.4/24 dev one");
  local_host.run_shell(
      "ip rule add from 198.18.1.1 to 198.18.1.2 unreachable; "
      "ip rule add from 198.18.1.3 to 198.18.1.4 unreachable");
  const std::vector remote_nids{parse_nid("198.18.1.2@tcp"), parse_nid("198.18.1.4@tcp")};
  const Node peer = remote_host.start_node({.nids = remote_nids, .discovery = false});
  const Node node = local_host.start_node(
      {.nids = {parse_nid("198.18.1.1@tcp"), parse_nid("198.18.1.3@tcp")}, .peers = {remote_nids}});
  const Region region = require_value(peer.worker().expose({}, {.portal = 9}));
  require_value(node.worker().put({.peer = remote_nids[0], .portal = 9}, {}, {.ack = true}).wait());
}

TEST_F(TwoHosts, StackedDeviceFollowsLowerLinkState) {
  local_host.run_shell(
      "ip link add upper link two up type macvlan; ip address add 198.18.2.1/24 dev upper");
  const Node node = local_host.start_node(config);
  EXPECT_TRUE(wait_for_interface_state(node, State::up));
  remote_host.run_shell("ip link set two down");
  EXPECT_TRUE(wait_for_interface_state(node, State::down, "upper has no carrier"));
}

TEST_F(TwoHosts, RouteStaysUpWhileOnePortReachesGateway) {
  local_host.run_shell("ip address add 198.18.2.1/24 dev two");
  const Node router =
      remote_host.start_node({.nids = {parse_nid("198.18.1.2@tcp"), parse_nid("198.18.2.2@tcp"),
                                       parse_nid("127.0.9.1@tcp9")},
                              .routing = true});
  const Node remote_node = remote_host.start_node({.nids = {parse_nid("127.0.9.2@tcp9")}});
  config.routes = {testbed::parse_route("tcp9=198.18.2.2@tcp")};
  config.check_interval = 10ms;
  const Node node = local_host.start_node(config);
  ASSERT_TRUE(wait_until(
      [&] { return std::ranges::count(node.rails(), State::up, &RailStatus::state) == 2; }));
  EXPECT_EQ(node.rails().size(), 2U) << "NIDs on different subnets were paired";

  local_host.run_shell("ip link set two down");
  for (const Instant deadline = std::chrono::steady_clock::now() + 500ms;
       std::chrono::steady_clock::now() < deadline;) {
    ASSERT_THAT(node.routes(), ElementsAre(Field(&RouteStatus::state, State::up)));
    require_value(node.worker().ping(remote_node.nids()[0]).wait());
  }
  EXPECT_TRUE(wait_for_interface_state(node, State::down, "administratively down"));
}

}  // namespace
}  // namespace ulnet::test
