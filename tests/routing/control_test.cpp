// Tests reconfiguration of a node under traffic.
#include <ulnet/control.hpp>

#include "routing/fixture.hpp"

namespace ulnet::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Control, AddsAndRemovesInterfacesOnBothNodesWithoutLoss) {
  const Node client = start_node({.nids = {make_nid(1, 1)}, .workers = 2});
  const Node server = start_node({.nids = {make_nid(1, 2)}, .workers = 2});
  const Receiver receiver(server, 20'000);
  Sender sender(client, {.target = make_nid(1, 2), .size = 20'000});
  require_value(add_interface(client, make_nid(2, 1)));
  for (const auto& [node, nid] : {std::pair(&server, make_nid(2, 2)), {&client, make_nid(2, 1)}}) {
    if (node == &server) require_value(add_interface(server, nid));
    EXPECT_TRUE(wait_for_traffic(server, make_nid(2, 2)));
    require_value(remove_interface(*node, nid));
    EXPECT_EQ(node->nids().size(), 1U);
    EXPECT_TRUE(wait_for_traffic(server, make_nid(1, 2)));
    // The address is now free for another node, and then for this node again.
    start_node({.nids = {nid}});
    require_value(add_interface(*node, nid));
  }
  EXPECT_TRUE(wait_for_traffic(server, make_nid(2, 2)));
  expect_no_loss(sender, receiver);
}

TEST(Control, ChangesRoutesAndRoutersWithoutLoss) {
  const Node first = start_router({make_nid(1, 8), make_nid(2, 8)});
  const Node second = start_node({.nids = {make_nid(1, 9), make_nid(2, 9)}});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 8), 2)}});
  const Node server = start_node({.nids = {make_nid(2, 1)}});
  const Receiver receiver(server, 20'000);
  Sender sender(client, {.target = make_nid(2, 1), .size = 20'000});

  require_value(set_tunables(second, {.routing = true, .router = {.large_buffers = 3}}));
  require_value(add_routes(client, {make_route(make_nid(1, 9), 2)}));
  EXPECT_TRUE(wait_until([&] { return second.counters().routed > 300; }));
  EXPECT_EQ(second.router().pools[2].limit, 3U);
  require_value(set_tunables(first, {.routing = false}));
  EXPECT_EQ(client.routes().at(0).state, State::down);
  require_value(remove_route(client, make_nid(2, 1).net(), make_nid(1, 8)));
  EXPECT_TRUE(wait_for_traffic(server, make_nid(2, 1)));
  expect_no_loss(sender, receiver);
}

TEST(Control, AddsAndRemovesPeers) {
  const Node node = start_node({.nids = {make_nid(1, 1)}});
  require_value(add_peers(node, {{make_nid(1, 2), make_nid(1, 3)}}));
  require_value(add_peers(node, {{make_nid(1, 2), make_nid(1, 4)}}));
  EXPECT_TRUE(has_error(add_peers(node, {{make_nid(1, 5), make_nid(1, 4)}}), Errc::invalid_argument,
                        "belongs to peer"));
  EXPECT_THAT(configured_peers(node), ElementsAre(ElementsAre(make_nid(1, 2), make_nid(1, 4))));
  require_value(remove_peer(node, make_nid(1, 4)));
  EXPECT_THAT(node.peers(), IsEmpty());
}

TEST(Control, TreatsEachNidAsPeerWithoutDiscovery) {
  const Node server = start_node({.nids = {make_nid(1, 2), make_nid(1, 3)}});
  const Node client = start_node({.nids = {make_nid(1, 1)}, .discovery = false});
  require_value(client.worker().discover(make_nid(1, 3)).wait());
  EXPECT_THAT(client.peers().at(0).interfaces,
              ElementsAre(PeerInfo::Interface{.nid = make_nid(1, 3)}));
  EXPECT_EQ(paths(client).at(0).peer, make_nid(1, 3));
  EXPECT_GT(paths(client).at(0).sent, 0U);
  EXPECT_FALSE(require_value(server.worker().ping(make_nid(1, 1)).wait()).discovery);
  EXPECT_TRUE(wait_until([&] {
    reset_counters(client);
    return client.counters().sent + paths(client).at(0).sent == 0;
  }));
}

TEST(Control, AddsInterfaceAfterManyRefusedOnes) {
  const Node node = start_node({.nids = {make_nid(1, 1)}, .workers = 2});
  for (int host = 0; host < 256; ++host) {
    ASSERT_TRUE(has_error(add_interface(node, parse_nid(std::format("198.18.0.{}@tcp", host))),
                          Errc::system, "has that address"));
  }
  require_value(add_interface(node, make_nid(1, 2)));
  EXPECT_THAT(node.nids(), ElementsAre(make_nid(1, 1), make_nid(1, 2)));
}

TEST(Control, RejectsInvalidChangesWithoutSideEffects) {
  const Node other = start_node({.nids = {make_nid(1, 2)}});
  const Node node =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 2), 2)}});
  EXPECT_TRUE(has_error(add_interface(node, make_nid(1, 1)), Errc::invalid_argument, "already"));
  EXPECT_TRUE(has_error(add_interface(node, make_nid(1, 2)), Errc::nid_in_use));
  EXPECT_TRUE(has_error(add_interface(node, parse_nid("198.18.0.1@tcp")), Errc::system,
                        "has that address"));
  EXPECT_TRUE(
      has_error(remove_interface(node, make_nid(1, 1)), Errc::invalid_argument, "route tcp2="));
  EXPECT_TRUE(has_error(add_routes(node, {make_route(make_nid(3, 1), 4)}), Errc::invalid_argument,
                        "not on a local net"));
  EXPECT_TRUE(has_error(remove_route(node, make_nid(3, 1).net(), make_nid(1, 2)),
                        Errc::invalid_argument, "no route"));
  EXPECT_TRUE(has_error(set_tunables(node, {.timeout = {}}), Errc::invalid_argument));
  EXPECT_THAT(node.nids(), ElementsAre(make_nid(1, 1)));
  EXPECT_EQ(require_value(other.worker().ping(make_nid(1, 1)).wait()).interfaces.size(), 1U);
}

}  // namespace
}  // namespace ulnet::test
