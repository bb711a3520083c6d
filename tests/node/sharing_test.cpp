// Tests of several nodes on one tcp NID. Nodes in one process share a NID as processes do.
#include "drivers/tcp/sharing.hpp"

#include <optional>
#include <ulnet/control.hpp>

#include "node/claims.hpp"
#include "node/fixture.hpp"
#include "runtime/unix_socket.hpp"

namespace ulnet::test {
namespace {

class SharedNid : public testing::Test {
 protected:
  [[nodiscard]] Config make_config(NodeRole role) const {
    Config config = make_test_config(shared_nid);
    config.role = role;
    return config;
  }

  /// Starts a client and sends a request, after which it takes part in answering discovery.
  Node connect_client(std::vector<Route> routes = {}) {
    Config config = make_config(NodeRole::client);
    config.routes = std::move(routes);
    Node client = start_node(config);
    require_value(put_to_server(client));
    return client;
  }

  Result<Transferred> put_to_server(const Node& client) {
    return client.worker().put({.peer = server_nid, .portal = portal}, {}, {.ack = true}).wait();
  }

  Result<Transferred> put_to_client(const ProcessId& client, const Bytes& data) {
    return server.value()
        .worker()
        .put({.peer = client, .portal = portal}, data, {.ack = true})
        .wait();
  }

  /// Checks that a request from the server reaches exactly `client`.
  void expect_reachable(const Node& client) {
    const Bytes data = make_pattern(100'000, client.get_pid(shared_nid));
    Bytes memory(data.size());
    Region region = require_value(client.worker().expose(memory, {.portal = portal}));
    require_value(put_to_client({shared_nid, client.get_pid(shared_nid)}, data));
    region.unlink();
    EXPECT_EQ(memory, data);
  }

  /// Pings PID 12345, as a kernel server does. Only an owner reports Multi-Rail.
  Result<PeerInfo> ping_shared_nid() {
    return server.value().worker().ping(shared_nid, {.timeout = 1s}).wait();
  }
  bool wait_for_responder() {
    return wait_until([&] {
      const auto reply = ping_shared_nid();
      return reply && !reply->multi_rail;
    });
  }

  void start_server(const Config& config) {
    server = start_node(config);
    request_region = require_value(server->worker().expose(
        {}, {.portal = portal, .from = shared_nid, .truncate = true}, requests.make_handler()));
  }

  const Nid shared_nid = allocate_nid();
  Nid server_nid = allocate_nid();
  EventRecorder requests;
  std::optional<Node> server;
  Region request_region;
};

TEST_F(SharedNid, DefaultConfigOwnsAFreeNidAndSharesATakenOne) {
  start_server(make_test_config(server_nid));
  const Node owner = start_node(make_config(NodeRole::automatic));
  const Node second = start_node(make_config(NodeRole::automatic));
  const Node third = start_node(make_config(NodeRole::automatic));
  EXPECT_EQ(owner.get_pid(shared_nid), lustre_pid);
  EXPECT_NE(second.get_pid(shared_nid), third.get_pid(shared_nid));
  EXPECT_TRUE(
      has_error(Node::start(make_config(NodeRole::owner)), Errc::nid_in_use, "another ulnet node"));

  for (const Node* node : {&owner, &second, &third}) {
    require_value(put_to_server(*node));
    EXPECT_EQ(requests.get_events().back().initiator,
              ProcessId(shared_nid, node->get_pid(shared_nid)));
  }
  for (const Node* node : {&owner, &second, &third}) expect_reachable(*node);
  EXPECT_TRUE(require_value(ping_shared_nid()).multi_rail);
}

TEST_F(SharedNid, AnotherClientAnswersDiscoveryWhenOneExits) {
  start_server(make_test_config(server_nid));
  std::optional<Node> first = connect_client();
  std::optional<Node> second = connect_client();
  const Node third = connect_client();
  EXPECT_TRUE(ping_shared_nid());
  for (std::optional<Node>* client : {&first, &second}) {
    client->reset();
    expect_reachable(third);
    EXPECT_TRUE(wait_for_responder());
  }
}

TEST_F(SharedNid, ClientsStartAndExitConcurrently) {
  start_server(make_test_config(server_nid));
  std::vector<std::future<void>> threads(8);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [this] {
      for (int round = 0; round < 4; ++round) expect_reachable(connect_client());
    });
  }
  const Node remaining = connect_client();
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_TRUE(wait_for_responder());
}

TEST_F(SharedNid, OwnerStartsAndExitsWhileClientsRun) {
  start_server(make_test_config(server_nid));
  const Node client = connect_client();
  {
    const Node owner = start_node(make_config(NodeRole::owner));
    require_value(put_to_server(owner));
    EXPECT_TRUE(require_value(ping_shared_nid()).multi_rail);
    expect_reachable(owner);
    expect_reachable(client);
  }
  EXPECT_TRUE(wait_for_responder());
  EXPECT_TRUE(require_value(ping_shared_nid()).discovery);
  expect_reachable(client);
}

TEST_F(SharedNid, StoppedClientBlocksNeitherCreditsNorDiscovery) {
  start_server(make_test_config(server_nid));
  const Node stopped = connect_client();
  const Node running = connect_client();
  const WorkerBlocker blocker(stopped.worker());
  const Bytes data(max_payload_bytes);
  const Remote remote{.peer = {shared_nid, stopped.get_pid(shared_nid)}, .portal = portal};
  std::stop_source stop_source;
  const std::stop_token stop = stop_source.get_token();
  CompletionCounter puts;
  for (int count = 0; count < 64; ++count) {
    server.value().worker().put(remote, data, {.stop = &stop}, puts.make_completion());
  }
  expect_reachable(running);
  EXPECT_TRUE(wait_for_responder());
  stop_source.request_stop();
  EXPECT_TRUE(puts.wait_for_total(64));
}

TEST_F(SharedNid, ExitOfAClientIsReportedForItsPidOnly) {
  start_server(make_test_config(server_nid));
  const Node remaining = connect_client();
  std::optional<Node> exiting = connect_client();
  const ProcessId exiting_id(shared_nid, exiting->get_pid(shared_nid));
  std::atomic<int> remaining_loss_count{0};
  std::atomic<int> exiting_loss_count{0};
  Worker& worker = server.value().worker();
  std::vector<PeerWatch> watches;
  worker.call([&] {
    watches.push_back(worker.watch_peer({shared_nid, remaining.get_pid(shared_nid)},
                                        [&](const Error&) { ++remaining_loss_count; }));
    watches.push_back(worker.watch_peer(exiting_id, [&](const Error&) { ++exiting_loss_count; }));
  });
  exiting.reset();
  EXPECT_TRUE(wait_until([&] { return exiting_loss_count > 0; }));
  EXPECT_TRUE(has_error(put_to_client(exiting_id, {}), Errc::connection_lost, "is not connected"));
  EXPECT_EQ(remaining_loss_count, 0);
  worker.call([&] { watches.clear(); });
}

TEST_F(SharedNid, ClientConnectsToEveryNidOfItsServer) {
  Config config = make_test_config(allocate_nid());
  config.nids.push_back(server_nid);
  config.workers = 2;
  start_server(config);
  const Node client = connect_client();
  for (const Nid& source : config.nids) {
    EXPECT_TRUE(wait_until([&] {
      AsyncResult<PeerInfo> reply;
      ping_from(server->worker(), source, shared_nid, {}, reply.make_completion());
      return reply.get().has_value();
    }));
  }
}

TEST_F(SharedNid, ServerFindsTheInterfaceOnWhichAClientIsConnected) {
  Config config = make_test_config(allocate_nid());
  config.nids.push_back(server_nid);
  start_server(config);
  const Node client = start_node(make_config(NodeRole::client));
  require_value(client.worker().ping(server_nid).wait());
  expect_reachable(client);
}

TEST_F(SharedNid, RouterForwardsToTheRightProcess) {
  server_nid = allocate_nid(1);
  Config router_config = make_test_config(allocate_nid());
  router_config.nids.push_back(allocate_nid(1));
  router_config.routing = true;
  const Node router = start_node(router_config);
  Config config = make_test_config(server_nid);
  config.routes = {{.net = shared_nid.net(), .gateway = router_config.nids[1]}};
  start_server(config);

  const std::vector<Route> routes{{.net = server_nid.net(), .gateway = router_config.nids[0]}};
  std::optional<Node> first = connect_client(routes);
  const Node second = connect_client(routes);
  expect_reachable(*first);
  expect_reachable(second);
  EXPECT_TRUE(ping_shared_nid());
  first.reset();
  expect_reachable(second);
  EXPECT_TRUE(wait_for_responder());
}

TEST_F(SharedNid, ClientReachesTheOwnerOfItsOwnNid) {
  server_nid = shared_nid;
  start_server(make_config(NodeRole::owner));
  const Node client = connect_client();
  EXPECT_EQ(requests.get_events().size(), 1U);
  expect_reachable(client);
}

TEST_F(SharedNid, BoundNameAloneIsNoOwner) {
  runtime::Descriptor name = runtime::open_unix_socket(
      bind, SOCK_DGRAM, tcp::make_owner_name(shared_nid, test_port, TcpConfig().port));
  ASSERT_TRUE(name);
  start_server(make_test_config(server_nid));
  const Node client = connect_client();
  EXPECT_TRUE(ping_shared_nid());
  const Node owner = start_node(make_config(NodeRole::owner));
  name = {};
  EXPECT_TRUE(wait_until([&] { return tcp::has_ulnet_owner(shared_nid, test_port); }));
}

TEST_F(SharedNid, EachPortHasItsOwnOwner) {
  Config config = make_config(NodeRole::owner);
  const Node first = start_node(config);
  config.tcp.port += 2;
  EXPECT_TRUE(Node::start(config));
}

TEST(RdmaNid, HasOneProcessAndCannotBeTakenByNameAlone) {
  const Nid nid({.type = NetType::o2ib}, allocate_nid().address()[0]);
  const fabric::StaticConfig config(make_test_config(nid));
  const node::KernelLnet no_kernel("/nonexistent");
  {
    node::Claims first;
    require_value(first.claim_nid(nid, config, no_kernel));
    EXPECT_TRUE(has_error(node::Claims().claim_nid(nid, config, no_kernel), Errc::nid_in_use,
                          "only one process can use an o2ib NID"));
  }
  const runtime::Descriptor name = runtime::open_unix_socket(
      bind, SOCK_DGRAM, tcp::make_owner_name(nid, config.o2ib.port, O2ibConfig().port));
  ASSERT_TRUE(name);
  node::Claims first;
  EXPECT_TRUE(first.claim_nid(nid, config, no_kernel));
  EXPECT_FALSE(node::Claims().claim_nid(nid, config, no_kernel));
}

}  // namespace
}  // namespace ulnet::test
