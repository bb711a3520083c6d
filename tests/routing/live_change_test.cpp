// Tests that a live change loses no message in flight.
#include <ulnet/control.hpp>

#include "routing/fixture.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

/// A client that awaits a reply from the primary NID of a server with two NIDs.
class AwaitedReply : public testing::Test {
 protected:
  AwaitedReply() { require_value(client.worker().discover(primary_nid).wait()); }

  [[nodiscard]] Result<Transferred> reply_from(const Nid& source) const {
    return server.worker()
        .put({.peer = make_nid(1, 1), .portal = 9, .source = source}, {}, {.ack = true})
        .wait();
  }

  [[nodiscard]] bool wait_for_nid_count(std::size_t nid_count) const {
    return wait_until([&] {
      const std::vector<PeerInfo> peers = client.peers();
      return !peers.empty() && peers.front().interfaces.size() == nid_count;
    });
  }

  Nid primary_nid = make_nid(1, 2);
  Nid second_nid = make_nid(1, 3);
  Node client = start_node({.nids = {make_nid(1, 1)}, .workers = 2});
  Node server = start_node({.nids = {primary_nid, second_nid}});
  Region region = require_value(client.worker().expose({}, {.portal = 9, .from = primary_nid}));
};

TEST_F(AwaitedReply, ArrivesAfterPeerRemovalAndRediscoversPeer) {
  require_value(remove_peer(client, primary_nid));
  EXPECT_TRUE(reply_from(second_nid));
  EXPECT_TRUE(wait_for_nid_count(2));
}

TEST_F(AwaitedReply, ArrivesAfterPeerIsConfiguredWithFewerNids) {
  require_value(add_peers(client, {{primary_nid}}));
  EXPECT_TRUE(reply_from(second_nid));
}

TEST_F(AwaitedReply, ArrivesAfterServerDisablesAndEnablesDiscovery) {
  require_value(set_tunables(server, {.discovery = false}));
  ASSERT_TRUE(wait_for_nid_count(1));
  EXPECT_TRUE(reply_from(second_nid));
  require_value(set_tunables(server, {.discovery = true}));
  EXPECT_TRUE(wait_for_nid_count(2));
}

TEST_F(AwaitedReply, ArrivesAfterClientDisablesDiscovery) {
  require_value(set_tunables(client, {.discovery = false}));
  require_value(client.worker().discover(primary_nid).wait());
  EXPECT_TRUE(reply_from(second_nid));
}

TEST_F(AwaitedReply, ArrivesAfterServerRemovesPrimaryNid) {
  require_value(remove_interface(server, primary_nid));
  EXPECT_TRUE(reply_from(primary_nid));
}

TEST(LiveChange, MovesTrafficFromRemovedNidUntilAnotherNodeTakesIt) {
  const Node client = start_node({.nids = {make_nid(1, 1)}, .workers = 2});
  const Node server = start_node({.nids = {make_nid(1, 2), make_nid(1, 3)}});
  {
    const Receiver receiver(server, 64);
    Sender sender(client, {.target = make_nid(1, 2), .size = 64, .window = 2});
    ASSERT_TRUE(wait_for_traffic(server, make_nid(1, 3)));
    require_value(remove_interface(server, make_nid(1, 2)));
    EXPECT_TRUE(wait_for_traffic(server, make_nid(1, 3)));
    expect_no_loss(sender, receiver);
  }
  const Node successor = start_node({.nids = {make_nid(1, 2)}});
  EXPECT_TRUE(wait_until(
      [&] { return std::ranges::contains(client.peers(), make_nid(1, 2), &PeerInfo::primary); }));
  const Region region = require_value(successor.worker().expose({}, {.portal = 9}));
  EXPECT_TRUE(client.worker().put({.peer = make_nid(1, 2), .portal = 9}, {}, {.ack = true}).wait());
}

TEST(LiveChange, MovesTrafficFromRemovedNidOfConfiguredPeer) {
  const std::vector server_nids{make_nid(1, 2), make_nid(1, 3)};
  const Node server = start_node({.nids = server_nids, .discovery = false});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .discovery = false, .peers = {server_nids}});
  const Receiver receiver(server, 64);
  Sender sender(client, {.target = make_nid(1, 2), .size = 64, .window = 2});
  ASSERT_TRUE(wait_for_traffic(server, make_nid(1, 3)));
  require_value(remove_interface(server, make_nid(1, 3)));
  expect_no_loss(sender, receiver);
}

TEST(LiveChange, MovesTrafficOfClientProcessFromRemovedNid) {
  const Node server = start_node({.nids = {make_nid(1, 2), make_nid(1, 3)}});
  const Node client = start_node({.nids = {make_nid(1, 1)}, .role = NodeRole::client});
  const Receiver receiver(server, 64);
  Sender sender(client, {.target = make_nid(1, 2), .size = 64, .window = 2});
  ASSERT_TRUE(wait_for_traffic(server, make_nid(1, 2)));
  EXPECT_EQ(message_counts(server, make_nid(1, 3)).received.put, 0U);
  require_value(remove_interface(server, make_nid(1, 2)));
  EXPECT_TRUE(wait_for_traffic(server, make_nid(1, 3)));
  expect_no_loss(sender, receiver);
}

TEST(LiveChange, RepliesThroughRouteAfterAddingInterfaceOnRemoteNet) {
  const Node router = start_router({make_nid(1, 9), make_nid(2, 9)});
  const Node client = start_node({.nids = {make_nid(1, 1)}});
  const Node server =
      start_node({.nids = {make_nid(2, 1)}, .routes = {make_route(make_nid(2, 9), 1)}});
  const Region region =
      require_value(client.worker().expose({}, {.portal = 9, .from = make_nid(2, 1)}));
  require_value(add_interface(server, make_nid(1, 2)));
  const Remote reply{.peer = make_nid(1, 1), .portal = 9, .source = make_nid(2, 1)};
  EXPECT_TRUE(server.worker().put(reply, {}, {.ack = true}).wait());
}

/// A client that sends to a server through two routers.
class RoutedTraffic : public testing::Test {
 protected:
  RoutedTraffic() {
    EXPECT_TRUE(wait_for_traffic(first_router, make_nid(2, 8)));
    EXPECT_TRUE(wait_for_traffic(second_router, make_nid(2, 9)));
  }

  void TearDown() override {
    EXPECT_TRUE(wait_for_traffic(server, make_nid(2, 1)));
    expect_no_loss(sender, receiver);
  }

  Node first_router = start_router({make_nid(1, 8), make_nid(2, 8)});
  Node second_router = start_router({make_nid(1, 9), make_nid(2, 9)});
  Node client = start_node(
      {.nids = {make_nid(1, 1)},
       .routes = {make_route(make_nid(1, 8), 2, 0, 1), make_route(make_nid(1, 9), 2, 0, 1)},
       .drop_asym_route = true});
  Node server = start_node({.nids = {make_nid(2, 1)}});
  Receiver receiver{server, 64};
  Sender sender{client, {.target = make_nid(2, 1), .size = 64, .window = 8}};
};

TEST_F(RoutedTraffic, SurvivesRouteRemovalWithDropAsymRoute) {
  receiver.stall();
  require_value(remove_route(client, make_nid(2, 1).net(), make_nid(1, 8)));
  receiver.resume();
}

TEST_F(RoutedTraffic, SurvivesPreferredRouteThroughNonRouterAndRemovalOfItsPeer) {
  const Node non_router = start_node({.nids = {make_nid(1, 5)}});
  require_value(add_routes(client, {make_route(make_nid(1, 5), 2)}));
  ASSERT_TRUE(wait_until([&] { return client.routes().back().state == State::down; }));
  require_value(remove_peer(client, make_nid(1, 5)));
  EXPECT_TRUE(wait_for_traffic(server, make_nid(2, 1)));
}

TEST_F(RoutedTraffic, SurvivesRemovalOfRoutersRemoteInterface) {
  require_value(remove_interface(first_router, make_nid(2, 8)));
  EXPECT_THAT(client.routes().front().why, HasSubstr("removed its interfaces on net tcp2"));
}

}  // namespace
}  // namespace ulnet::test
