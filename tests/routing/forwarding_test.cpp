// Tests routes, routers and rails on loopback addresses.
#include <ulnet/control.hpp>

#include "fabric/peer_table.hpp"
#include "routing/fixture.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using testbed::parse_route;
using testing::Each;
using testing::Field;
using testing::HasSubstr;

void send_messages(const Node& source, const Sender::Load& load, std::uint64_t count = 50) {
  Sender sender(source, load);
  EXPECT_TRUE(wait_until([&] {
    return sender.get_statistics().success_count >= count ||
           sender.get_statistics().failure_count > 0;
  }));
  EXPECT_EQ(sender.stop().first_error, "");
}

bool wait_for_route_state(const Node& node, State state) {
  return wait_until(
      [&] { return testing::Value(node.routes(), Each(Field(&RouteStatus::state, state))); });
}

bool wait_until_idle(const Node& router) {
  return wait_until([&] {
    const RouterStatus status = router.router();
    return status.waiting == 0 &&
           testing::Value(status.pools, Each(Field(&RouterStatus::Pool::in_use, 0U)));
  });
}

Result<Transferred> send_put(const Node& source, const Nid& destination) {
  return source.worker().put({.peer = destination, .portal = 9}, {}).wait();
}

TEST(Route, ParsesAndFormats) {
  for (const char* text : {"o2ib1=192.0.2.1@tcp", "tcp3=2001:db8::1@tcp,hops=2,priority=7"}) {
    EXPECT_EQ(to_string(parse_route(text)), text);
  }
  for (const auto& [text, expected_text] : {std::pair("192.0.2.1@tcp", "not a route"),
                                            {"tcp1=192.0.2.1,hops=0", "1 to 255"},
                                            {"tcp1=192.0.2.1,hops=256", "1 to 255"},
                                            {"tcp1=192.0.2.1,priority=-1", "priority must"},
                                            {"tcp1=192.0.2.1,cost=1", "cost"},
                                            {"ppp=192.0.2.1", "ppp"}}) {
    EXPECT_TRUE(has_error(Route::parse(text), Errc::invalid_argument, expected_text)) << text;
  }
  EXPECT_TRUE(
      has_error(Node::start({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(2, 1), 3)}}),
                Errc::invalid_argument, "not on a local net"));
}

TEST(Forwarding, CarriesEverySizeOverThreeRoutersWithTwoWorkers) {
  const Node first = start_router({make_nid(1, 9), make_nid(2, 8)},
                                  {.workers = 2, .routes = {make_route(make_nid(2, 9), 4)}});
  const Node third = start_router({make_nid(3, 9), make_nid(4, 8)},
                                  {.workers = 2, .routes = {make_route(make_nid(3, 8), 1)}});
  const Node second =
      start_router({make_nid(2, 9), make_nid(3, 8)},
                   {.routes = {make_route(make_nid(2, 8), 1), make_route(make_nid(3, 9), 4)}});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 4, 3)}});
  const Node server = start_node({.nids = {make_nid(4, 1)}});

  for (const std::size_t size : {0U, 8U, 4096U, 4104U, 1U << 20U}) {
    const Receiver receiver(server, size);
    send_messages(client, {.target = make_nid(4, 1), .size = size}, 20);
    EXPECT_EQ(receiver.get_statistics().corrupt_count + receiver.get_statistics().duplicate_count,
              0U);

    const auto expected = make_pattern(size, size);
    std::vector<std::byte> actual(size);
    const Region region = require_value(server.worker().expose_read_only(expected, {.portal = 9}));
    require_value(client.worker().get({.peer = make_nid(4, 1), .portal = 9}, actual).wait());
    EXPECT_EQ(actual, expected);
  }
  for (const Node* router : {&first, &second, &third}) {
    EXPECT_TRUE(wait_until_idle(*router));
    EXPECT_GE(router->counters().routed, 2 * 5 * 21U);
    EXPECT_EQ(router->counters().dropped, 0U);
  }
}

TEST(Forwarding, PoolsGrowOnlyToTheirLimits) {
  const Node router =
      start_router({make_nid(1, 9), make_nid(2, 9)},
                   {.router = {.tiny_buffers = 1, .small_buffers = 1, .large_buffers = 2}});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 2)}});
  const Node server = start_node({.nids = {make_nid(2, 1)}});
  EXPECT_THAT(router.router().pools, Each(Field(&RouterStatus::Pool::allocated, 0U)));
  for (const std::size_t size : {64U, 300'000U}) {
    const Receiver receiver(server, size);
    send_messages(client, {.target = make_nid(2, 1), .size = size, .window = 64}, 200);
    EXPECT_EQ(receiver.get_statistics().corrupt_count, 0U);
  }
  for (const RouterStatus::Pool& pool : router.router().pools) {
    EXPECT_LE(pool.allocated, pool.limit);
  }
}

/// Sends more data than the socket buffers hold, without requesting ACKs.
void send_flood(const Node& source, const Nid& destination, const std::vector<std::byte>& data) {
  for (int count = 0; count < 64; ++count) {
    source.worker().put({.peer = destination, .portal = 10}, data, {}, {});
  }
}

TEST(Forwarding, DropsAndCountsExpiredMessages) {
  const auto data = make_pattern(1U << 20U);
  const Node router = start_router({make_nid(1, 9), make_nid(2, 9)},
                                   {.router = {.next_hop_limit = 2}, .timeout = 100ms});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 2)}});
  const Node server = start_node({.nids = {make_nid(2, 1)}});
  Receiver receiver(server, data.size());
  send_messages(client, {.target = make_nid(2, 1), .size = data.size(), .window = 1}, 1);
  receiver.stall();
  send_flood(client, make_nid(2, 1), data);
  EXPECT_TRUE(wait_until([&] { return router.counters().dropped >= 30; }));
  EXPECT_TRUE(wait_until_idle(router));
  EXPECT_LE(router.router().pools[2].most_in_use, 2U);
}

/// Floods a stalled receiver through two routers, and expects another flow through them to proceed.
/// Returns the number of messages that the last router dropped.
std::uint64_t flood_stalled_receiver(const RouterConfig& limits, Duration timeout) {
  const auto data = make_pattern(1U << 20U);
  const Node last = start_router(
      {make_nid(2, 9), make_nid(3, 9)},
      {.routes = {make_route(make_nid(2, 8), 1)}, .router = limits, .timeout = timeout});
  const Node first = start_router({make_nid(1, 9), make_nid(2, 8)},
                                  {.routes = {make_route(make_nid(2, 9), 3)}, .timeout = 1h});
  const Node blocked_client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 3)}});
  const Node other_client =
      start_node({.nids = {make_nid(1, 2)}, .routes = {make_route(make_nid(1, 9), 3)}});
  const Node stalled_server = start_node({.nids = {make_nid(3, 1)}});
  const Node other_server = start_node({.nids = {make_nid(3, 2)}});
  Receiver stalled_receiver(stalled_server, data.size());
  const Receiver other_receiver(other_server, data.size());
  stalled_receiver.stall();
  send_flood(blocked_client, make_nid(3, 1), data);
  EXPECT_TRUE(wait_until([&] { return last.router().pools[2].most_in_use >= 16; }));
  send_messages(other_client, {.target = make_nid(3, 2), .size = data.size(), .window = 1}, 5);
  return last.counters().dropped;
}

TEST(Forwarding, StalledReceiverDoesNotBlockInterRouterConnection) {
  EXPECT_EQ(flood_stalled_receiver({}, 1h), 0U);
}

TEST(Forwarding, StalledReceiverLosesMessagesBeyondItsShareOfPool) {
  EXPECT_GT(flood_stalled_receiver({.large_buffers = 32}, 5s), 0U);
}

TEST(Forwarding, DropsAndCountsUnroutableMessages) {
  const Node router = start_router({make_nid(1, 9), make_nid(2, 9)});
  const Node client =
      start_node({.nids = {make_nid(1, 1)},
                  .routes = {make_route(make_nid(1, 9), 2), make_route(make_nid(1, 9), 7)}});
  require_value(send_put(client, make_nid(2, 1)));
  require_value(send_put(client, make_nid(7, 1)));
  EXPECT_TRUE(wait_until([&] { return router.counters().dropped == 2; }));
  EXPECT_TRUE(has_error(client.worker().ping(make_nid(2, 1), {.timeout = 300ms}).wait(),
                        Errc::timed_out, "gateway accepted"));
  EXPECT_TRUE(wait_until_idle(router));
}

TEST(Forwarding, DropsMessageWithRoutersOwnSourceNid) {
  const Node router =
      start_router({make_nid(1, 9), make_nid(2, 9)}, {.routes = {make_route(make_nid(2, 8), 7)}});
  const Node next =
      start_router({make_nid(2, 8), make_nid(3, 8)}, {.routes = {make_route(make_nid(3, 7), 7)}});
  const Node last =
      start_router({make_nid(3, 7), make_nid(1, 7)}, {.routes = {make_route(make_nid(1, 9), 7)}});
  require_value(send_put(router, make_nid(7, 1)));
  EXPECT_TRUE(wait_until([&] { return router.counters().dropped > 0; }));
  EXPECT_EQ(router.counters().routed, 0U);
}

TEST(Forwarding, BreaksLoopsOfTwoAndThreeRouters) {
  const Node router_a =
      start_router({make_nid(1, 9), make_nid(2, 9)},
                   {.routes = {make_route(make_nid(2, 8), 7), make_route(make_nid(2, 8), 8)}});
  const Node router_b =
      start_router({make_nid(2, 8), make_nid(3, 8)},
                   {.routes = {make_route(make_nid(3, 7), 7), make_route(make_nid(2, 9), 8)}});
  const Node router_c =
      start_router({make_nid(3, 7), make_nid(1, 7)}, {.routes = {make_route(make_nid(1, 9), 7)}});
  const Node client =
      start_node({.nids = {make_nid(1, 1)},
                  .routes = {make_route(make_nid(1, 9), 7), make_route(make_nid(1, 9), 8)}});
  require_value(send_put(client, make_nid(8, 1)));
  EXPECT_TRUE(wait_until([&] { return router_b.counters().dropped == 1; }));

  const auto get_routed_count = [&] {
    return router_a.counters().routed + router_b.counters().routed + router_c.counters().routed;
  };
  for (int count = 0; count < 10; ++count) require_value(send_put(client, make_nid(7, 1)));
  EXPECT_TRUE(wait_until([&] {
    const std::uint64_t initial = get_routed_count();
    std::this_thread::sleep_for(200ms);
    return initial > 30 && get_routed_count() == initial;
  }));
  EXPECT_GE(router_a.counters().dropped + router_b.counters().dropped + router_c.counters().dropped,
            11U);
  EXPECT_TRUE(client.worker().ping(make_nid(1, 9)).wait());
}

TEST(Forwarding, KeepsWaitingMessagesWhileNextHopIsReading) {
  const auto data = make_pattern(1U << 20U);
  const Node router = start_router({make_nid(1, 9), make_nid(2, 9)},
                                   {.router = {.next_hop_limit = 64}, .timeout = 1s});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 2)}});
  const Node server = start_node({.nids = {make_nid(2, 1)}});
  std::vector<std::byte> buffer(data.size());
  std::atomic<int> received_count = 0;
  const auto read_slowly = [&](const Event& /*event*/) {
    std::this_thread::sleep_for(30ms);
    ++received_count;
  };
  const Region region = require_value(server.worker().expose(buffer, {.portal = 10}, read_slowly));
  send_flood(client, make_nid(2, 1), data);
  EXPECT_TRUE(wait_until([&] { return received_count == 64 || router.counters().dropped > 0; }));
  EXPECT_EQ(router.counters().dropped, 0U);
}

class TwoRouters : public testing::Test {
 protected:
  /// Returns the number of messages that each router forwards of a burst from a client with
  /// `routes`.
  [[nodiscard]] std::pair<std::uint64_t, std::uint64_t> measure_shares(
      std::vector<Route> routes) const {
    const Node client = start_node({.nids = {make_nid(1, 1)}, .routes = std::move(routes)});
    EXPECT_TRUE(wait_for_route_state(client, State::up));
    const auto initial =
        std::pair(first_router.counters().routed_bytes, second_router.counters().routed_bytes);
    send_messages(client, {.target = make_nid(2, 1), .size = 64});
    return {(first_router.counters().routed_bytes - initial.first) / 64,
            (second_router.counters().routed_bytes - initial.second) / 64};
  }

  Node first_router = start_router({make_nid(1, 8), make_nid(2, 8)});
  Node second_router = start_router({make_nid(1, 9), make_nid(2, 9)});
  Node server = start_node({.nids = {make_nid(2, 1)}});
  Receiver receiver{server, 64};
};

TEST_F(TwoRouters, SelectsByPriorityThenHopsAndBalancesTies) {
  using testing::Ge;
  using testing::Pair;
  EXPECT_THAT(
      measure_shares({make_route(make_nid(1, 8), 2, 5, 0), make_route(make_nid(1, 9), 2, 1, 1)}),
      Pair(Ge(50U), 0U));
  EXPECT_THAT(measure_shares({make_route(make_nid(1, 8), 2, 2), make_route(make_nid(1, 9), 2)}),
              Pair(0U, Ge(50U)));
  EXPECT_THAT(measure_shares({make_route(make_nid(1, 8), 2, 1), make_route(make_nid(1, 9), 2)}),
              Pair(Ge(8U), Ge(8U)));
}

TEST_F(TwoRouters, DisconnectMarksRouteDownAndCheckRestoresIt) {
  const Node client =
      start_node({.nids = {make_nid(1, 1)},
                  .routes = {make_route(make_nid(1, 8), 2), make_route(make_nid(1, 9), 2, 1, 9)},
                  .check_interval = 1h});
  ASSERT_TRUE(wait_for_route_state(client, State::up));
  {
    const Node stopped_router = std::move(first_router);
  }
  ASSERT_TRUE(wait_until([&] { return client.routes()[0].state == State::down; }));
  send_messages(client, {.target = make_nid(2, 1), .size = 64});

  first_router = start_router({make_nid(1, 8), make_nid(2, 8)});
  ASSERT_TRUE(wait_for_route_state(client, State::up));
  send_messages(client, {.target = make_nid(2, 1), .size = 64});
  EXPECT_GE(first_router.counters().routed, 100U);
}

TEST_F(TwoRouters, CheckDetectsUnresponsiveGateway) {
  const Node client = start_node({.nids = {make_nid(1, 1)},
                                  .routes = {make_route(make_nid(1, 8), 2)},
                                  .check_interval = 20ms,
                                  .check_timeout = 500ms});
  Receiver stalled_receiver(first_router, 8);
  stalled_receiver.stall();
  EXPECT_TRUE(wait_for_route_state(client, State::down));
  stalled_receiver.resume();
  EXPECT_TRUE(wait_for_route_state(client, State::up));
}

TEST_F(TwoRouters, SkipsGatewayWithoutRoutingOrRemoteNet) {
  const Node non_router = start_node({.nids = {make_nid(1, 5), make_nid(3, 5)}});
  const Node client =
      start_node({.nids = {make_nid(1, 1)},
                  .routes = {make_route(make_nid(1, 5), 3), make_route(make_nid(1, 8), 4, 1)}});
  ASSERT_TRUE(wait_for_route_state(client, State::down));
  EXPECT_TRUE(has_error(send_put(client, make_nid(3, 1)), Errc::no_route, "routing is disabled"));
  EXPECT_TRUE(
      has_error(send_put(client, make_nid(4, 1)), Errc::no_route, "no interface on net tcp4"));
}

TEST(Route, IsDownThroughNonRouterWhenPeerTableIsFull) {
  const Node non_router = start_node({.nids = {make_nid(1, 5)}});
  Config config{.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 5), 2)}};
  for (std::uint32_t index = 0; index < fabric::PeerTable::max_nids; ++index) {
    if (index % 128 == 0) config.peers.emplace_back();
    config.peers.back().emplace_back(make_nid(1, 1).net(), 0x7f100000U + index);
  }
  EXPECT_TRUE(wait_for_route_state(start_node(config), State::down));
}

TEST_F(TwoRouters, PingsThroughGivenGateway) {
  const Node client =
      start_node({.nids = {make_nid(1, 1)},
                  .routes = {make_route(make_nid(1, 8), 2), make_route(make_nid(1, 9), 2, 1, 9)}});
  std::promise<bool> has_reply;
  ping_through(client.worker(), make_nid(1, 9), make_nid(2, 1), {},
               [&](const Result<PeerInfo>& result) { has_reply.set_value(result.has_value()); });
  EXPECT_TRUE(has_reply.get_future().get());
  EXPECT_EQ(first_router.counters().routed, 0U);
}

TEST_F(TwoRouters, DropsAsymmetricRoutesOnlyIfConfigured) {
  std::atomic<int> line_count = 0;
  const auto count_line = [&](LogLevel /*level*/, std::string_view line) {
    if (line.contains("dropped a message from 127.0.1.2@tcp1: drop_asym_route")) ++line_count;
  };
  const Node strict_server = start_node({.nids = {make_nid(2, 2)},
                                         .routes = {make_route(make_nid(2, 8), 1)},
                                         .drop_asym_route = true,
                                         .log = count_line});
  const Node symmetric =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 8), 2)}});
  const Node asymmetric =
      start_node({.nids = {make_nid(1, 2)}, .routes = {make_route(make_nid(1, 9), 2)}});
  EXPECT_TRUE(symmetric.worker().ping(make_nid(2, 2)).wait());
  EXPECT_TRUE(asymmetric.worker().ping(make_nid(2, 1)).wait());
  asymmetric.worker().ping(make_nid(2, 2), {}, {});
  EXPECT_TRUE(wait_until([&] { return strict_server.counters().dropped == 1; }));
  asymmetric.worker().ping(make_nid(2, 2), {}, {});
  EXPECT_TRUE(wait_until([&] { return strict_server.counters().dropped == 2; }));
  EXPECT_EQ(line_count, 1);
}

TEST_F(TwoRouters, DrainTimesOutIfPeerDoesNotAcknowledge) {
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 8), 2)}});
  Receiver stalled_receiver(client, 8);
  stalled_receiver.stall();
  EXPECT_TRUE(has_error(first_router.drain(200ms), Errc::timed_out, "not acknowledged"));
  stalled_receiver.resume();
  EXPECT_TRUE(first_router.drain(30s));
  EXPECT_THAT(client.routes()[0].why, HasSubstr("routing is disabled"));
}

TEST(MultiRail, DiscoversRailsFromTrafficAndKeepsPrimaryNid) {
  const Node client = start_node({.nids = {make_nid(1, 1), make_nid(2, 1)}, .workers = 2});
  const Node server = start_node({.nids = {make_nid(2, 2), make_nid(1, 2)}});
  const Receiver receiver(server, 64);
  const Sender sender(client, {.target = make_nid(1, 2), .size = 64});
  EXPECT_TRUE(wait_until([&] { return server.counters(make_nid(2, 2)).received > 500; }));

  const Region region =
      require_value(server.worker().expose({}, {.portal = 9, .from = make_nid(1, 1)}));
  for (int count = 0; count < 20; ++count) {
    require_value(
        client.worker().put({.peer = make_nid(1, 2), .portal = 9}, {}, {.ack = true}).wait());
  }
  EXPECT_THAT(client.peers(), testing::ElementsAre(Field(&PeerInfo::primary, make_nid(2, 2))));
  EXPECT_EQ(sender.get_statistics().failure_count, 0U);
}

TEST(MultiRail, SerialMessagesUseRailOfSendingWorker) {
  const Node client = start_node({.nids = {make_nid(1, 1), make_nid(2, 1)}, .workers = 2});
  const Node server = start_node({.nids = {make_nid(1, 2), make_nid(2, 2)}});
  const Region region = require_value(server.worker().expose({}, {.portal = 9}));
  const auto count_on_second_rail = [&](Worker& worker) {
    const std::uint64_t initial = server.counters(make_nid(2, 2)).received;
    for (int count = 0; count < 100; ++count) {
      require_value(worker.put({.peer = make_nid(1, 2), .portal = 9}, {}, {.ack = true}).wait());
    }
    return server.counters(make_nid(2, 2)).received - initial;
  };
  ASSERT_TRUE(
      wait_until([&] { return count_on_second_rail(client.worker_for(make_nid(2, 2))) >= 100; }));
  EXPECT_TRUE(
      wait_until([&] { return count_on_second_rail(client.worker_for(make_nid(1, 2))) == 0; }));
}

TEST(MultiRail, UsesOneSourceNidForNonMultiRailPeer) {
  const Node node = start_node({.nids = {make_nid(1, 1), make_nid(1, 2)}});
  const Node single_rail_peer = start_node({.nids = {make_nid(1, 3)}, .discovery = false});
  require_value(single_rail_peer.worker().ping(make_nid(1, 1)).wait());
  const Receiver receiver(single_rail_peer, 64);
  send_messages(node, {.target = make_nid(1, 3), .size = 64}, 500);
  EXPECT_EQ(node.counters(make_nid(1, 2)).sent + node.counters(make_nid(1, 2)).errors, 0U);
}

TEST(MultiRail, ReachesConfiguredPeerWithPrimaryNidDown) {
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .peers = {{make_nid(1, 2), make_nid(1, 3)}}});
  const Node server = start_node({.nids = {make_nid(1, 3), make_nid(1, 4)}});
  const Receiver receiver(server, 64);
  send_messages(client, {.target = make_nid(1, 2), .size = 64}, 500);
  EXPECT_GT(client.counters().resent, 0U);
  EXPECT_EQ(receiver.get_statistics().duplicate_count, 0U);
  EXPECT_EQ(client.rails().at(0).state, State::down);
  EXPECT_EQ(client.peers().at(0).interfaces.back().nid, make_nid(1, 3))
      << "discovery changed the peer";
  EXPECT_TRUE(has_error(client.worker().ping(make_nid(1, 2)).wait(), Errc::no_listener));
}

TEST(MultiRail, UsesLinearNumberOfRailsOnOneSubnet) {
  constexpr unsigned nid_count = 5;
  Config client_config;
  Config server_config;
  for (unsigned index = 0; index < nid_count; ++index) {
    client_config.nids.push_back(make_nid(1, 10 + index));
    server_config.nids.push_back(make_nid(1, 29 - index));
  }
  const Node client = start_node(client_config);
  const Node server = start_node(server_config);
  const Receiver client_receiver(client, 64);
  const Receiver server_receiver(server, 64);
  const Sender client_sender(client, {.target = server_config.nids.front(), .size = 64});
  const Sender server_sender(server, {.target = client_config.nids.front(), .size = 64});
  for (unsigned index = 0; index < nid_count; ++index) {
    EXPECT_TRUE(wait_for_traffic(client, client_config.nids[index]));
    EXPECT_TRUE(wait_for_traffic(server, server_config.nids[index]));
  }
  // The first messages use the two primary NIDs, which are not paired.
  EXPECT_LE(paths(client).size(), nid_count + 1);
}

TEST(MultiRail, RouterSubstitutesDestinationOnlyIfItIsDown) {
  const std::vector server_nids{make_nid(2, 1), make_nid(2, 2), make_nid(2, 3)};
  const Node router = start_router({make_nid(1, 9), make_nid(2, 9)}, {.peers = {server_nids}});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 2)}});
  const Node server = start_node({.nids = {server_nids[0], server_nids[1]}, .discovery = false});
  require_value(router.worker().discover(make_nid(1, 1)).wait());
  const Receiver receiver(server, 64);
  send_messages(client, {.target = server_nids[0], .size = 64}, 500);
  EXPECT_EQ(message_counts(server, server_nids[1]).received.put, 0U);
  send_messages(client, {.target = server_nids[2], .size = 64});
}

TEST(MultiRail, RoutedSenderBalancesOverDestinationNids) {
  const Node router = start_router({make_nid(1, 9), make_nid(2, 9)});
  const Node client =
      start_node({.nids = {make_nid(1, 1)}, .routes = {make_route(make_nid(1, 9), 2)}});
  const Node server = start_node(
      {.nids = {make_nid(2, 1), make_nid(2, 2)}, .routes = {make_route(make_nid(2, 9), 1)}});
  const Receiver receiver(server, 64);
  const Sender sender(client, {.target = make_nid(2, 1), .size = 64});
  EXPECT_TRUE(wait_until([&] { return server.counters(make_nid(2, 2)).received > 500; }));
  EXPECT_EQ(sender.get_statistics().failure_count, 0U);
}

}  // namespace
}  // namespace ulnet::test
