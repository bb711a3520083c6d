// Tests of node identity: the information that a node advertises, and the NIDs that it may claim.
#include <filesystem>
#include <fstream>

#include "node/claims.hpp"
#include "node/fixture.hpp"
#include "node/kernel_lnet.hpp"

namespace ulnet::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using Use = node::KernelLnet::Use;

Config make_one_shot_config(const Nid& nid) {
  Config config = make_test_config(nid);
  config.one_shot = true;
  return config;
}

class TransportDiscovery : public TransportTest {
 protected:
  static Node start_on_one_net() { return start_node(make_test_config(allocate_nid())); }
  static Node start_on_two_nets(std::size_t workers = 1) {
    Config config = make_test_config(allocate_nid(1));
    config.nids.push_back(allocate_nid());
    config.workers = workers;
    return start_node(config);
  }
};

TEST_P(TransportDiscovery, PingReturnsPeerNidsWithPrimaryFirst) {
  const Node server = start_on_two_nets();
  const Node client = start_on_one_net();
  const std::vector<Nid> nids = server.nids();

  const PeerInfo peer = require_value(client.worker().ping(nids[1]).wait());
  EXPECT_EQ(peer.primary, nids[0]);
  EXPECT_EQ(peer.interfaces, (std::vector<PeerInfo::Interface>{{nids[0]}, {nids[1]}}));
  EXPECT_TRUE(peer.multi_rail);
  EXPECT_THAT(client.peers(), IsEmpty());
}

TEST_P(TransportDiscovery, UpdatesBothPeersAndRegionAcceptsAnyPeerNid) {
  const Node server = start_on_two_nets(2);
  const Node client = start_on_two_nets(3);
  const Nid primary = client.nids()[0];
  const Remote second_net_remote{.peer = server.nids()[1], .portal = portal};
  EventRecorder events;
  const Region region = require_value(
      server.worker(1).expose({}, {.portal = portal, .from = primary}, events.make_handler()));
  require_value(client.worker().put(second_net_remote, {}).wait());
  EXPECT_TRUE(wait_until([&] { return server.counters().dropped == 1; }));

  const PeerInfo peer_info = require_value(client.worker(2).discover(server.nids()[0]).wait());
  EXPECT_THAT(client.peers(), ElementsAre(peer_info));
  // The server pushes after all its workers have the update, and the client acknowledges that push.
  EXPECT_TRUE(wait_until([&] { return server.counters().received >= 3; }));
  EXPECT_THAT(server.peers(), ElementsAre(Field(&PeerInfo::primary, primary)));

  require_value(client.worker().put(second_net_remote, {}, {.ack = true}).wait());
  EXPECT_EQ(events.get_events().at(0).initiator.nid, primary);
  EXPECT_EQ(events.get_events().at(0).source, client.nids()[1]);
}

TEST_P(TransportDiscovery, OneShotNodeDiscoversWithoutPush) {
  const Node server = start_on_one_net();
  const Node client = start_node(make_one_shot_config(allocate_nid()));
  require_value(client.worker().discover(server.nids()[0]).wait());
  EXPECT_EQ(client.peers().size(), 1U);
  EXPECT_EQ(server.counters().received, 1U);
  // A client on tcp answers as PID 12345 from its first request on.
  require_value(client.worker().put({.peer = server.nids()[0], .portal = portal}, {}).wait());
  EXPECT_FALSE(require_value(server.worker().ping(client.nids()[0]).wait()).multi_rail);
}

TEST(Start, RejectsInvalidConfigWithReason) {
  const Nid nid = allocate_nid();
  const auto is_rejected = [](const Config& config, std::string_view expected_text) {
    return has_error(Node::start(config), Errc::invalid_argument, expected_text);
  };
  EXPECT_TRUE(is_rejected({.workers = 0}, "workers"));
  EXPECT_TRUE(is_rejected({.nids = {nid, nid}}, "twice"));
  EXPECT_TRUE(is_rejected({.nids = {Nid({.type = NetType::gni}, 1)}}, "no driver"));
  EXPECT_TRUE(is_rejected({.timeout = 0s}, "timeout must be positive, got 0 s"));
  EXPECT_TRUE(is_rejected({.peer_credits = 0}, "credits"));
  EXPECT_TRUE(is_rejected({.lazy_portals = {64}}, "portal 64"));
}

/// Simulates a host's /sys and /proc with regular files.
class KernelLnet : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write_file(const std::string& name, std::string_view text = {}) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }
  void simulate_module_load() const {
    write_file("sys/module/lnet/parameters/accept", "secure\n");
    write_file("sys/module/ksocklnd/refcnt");
  }
  [[nodiscard]] node::KernelLnet inspect_host() const { return node::KernelLnet(root_); }
  [[nodiscard]] Use get_use(const char* nid) const {
    return inspect_host().get_use(parse_nid(nid));
  }
  [[nodiscard]] Result<void> claim_nid(const char* nid, NodeRole role = NodeRole::owner) const {
    return node::Claims().claim_nid(parse_nid(nid), fabric::StaticConfig({.role = role}),
                                    inspect_host());
  }

 private:
  std::filesystem::path root_ = testing::TempDir() + "ulnet-host-" + std::to_string(getpid());
};

TEST_F(KernelLnet, UsesNoNidIfNotLoadedOrNotConfigured) {
  EXPECT_EQ(get_use("192.0.2.2@tcp"), Use::unused);
  simulate_module_load();
  write_file("sys/kernel/debug/lnet/console_backoff");
  EXPECT_EQ(get_use("192.0.2.2@tcp"), Use::unused);
}

TEST_F(KernelLnet, UsesNidsListedInDebugfs) {
  simulate_module_load();
  write_file("sys/kernel/debug/lnet/nis",
             "nid                      status alive refs peer  rtr   max    tx   min\n"
             "0@lo                         up     0    2    0    0     0     0     0\n"
             "192.0.2.2@tcp                up    -1    1    8    0   256   256   255\n"
             "2001:db8::2@tcp              up    -1    1    8    0   256   256   255\n");
  EXPECT_EQ(get_use("192.0.2.2@tcp"), Use::used);
  EXPECT_EQ(get_use("2001:db8::2@tcp"), Use::used);
  EXPECT_EQ(get_use("192.0.2.3@tcp"), Use::unused);
  EXPECT_TRUE(has_error(claim_nid("192.0.2.2@tcp"), Errc::nid_in_use, "in use by kernel LNet"));
  EXPECT_TRUE(claim_nid("192.0.2.2@tcp", NodeRole::client));
}

TEST_F(KernelLnet, ListsRoutes) {
  write_file("sys/kernel/debug/lnet/routes",
             "Routing disabled\n"
             "net      hops priority   state router\n"
             "tcp1       -1        0      up 192.0.2.1@tcp\n"
             "o2ib        2        7    down 192.0.2.9@tcp\n");
  EXPECT_THAT(inspect_host().read_routes(),
              ElementsAre(Route{.net = {NetType::tcp, 1}, .gateway = parse_nid("192.0.2.1@tcp")},
                          Route{.net = {NetType::o2ib, 0},
                                .gateway = parse_nid("192.0.2.9@tcp"),
                                .hops = 2,
                                .priority = 7}));
}

TEST_F(KernelLnet, MayUseTcpNidsIfDebugfsIsUnreadable) {
  simulate_module_load();
  EXPECT_EQ(get_use("192.0.2.2@tcp"), Use::used_if_listening);
  write_file("sys/kernel/debug/tracing/trace");
  EXPECT_EQ(get_use("192.0.2.2@tcp"), Use::used_if_listening);
  write_file("sys/module/lnet/parameters/accept", "none\n");
  EXPECT_TRUE(has_error(claim_nid("192.0.2.2@tcp"), Errc::nid_in_use, "ksocklnd is loaded"));
}

TEST_F(KernelLnet, KeepsAllNodesOffO2ibIfDebugfsIsUnreadable) {
  simulate_module_load();
  EXPECT_EQ(get_use("192.0.2.2@o2ib"), Use::unused);
  write_file("sys/module/ko2iblnd/refcnt");
  for (const NodeRole role : {NodeRole::owner, NodeRole::client}) {
    EXPECT_TRUE(
        has_error(claim_nid("192.0.2.2@o2ib", role), Errc::nid_in_use, "ko2iblnd is loaded"));
  }
}

INSTANTIATE_TEST_SUITE_P(, TransportDiscovery, make_transport_values(), get_transport_name);

}  // namespace
}  // namespace ulnet::test
