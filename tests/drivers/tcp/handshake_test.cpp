// Tests of connection setup and teardown, with the node as listener and as initiator.
#include <linux/capability.h>
#include <sys/syscall.h>

#include <array>
#include <set>

#include "drivers/tcp/scripted_peer_fixture.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using Listening = ScriptedPeerFixture;
using Connecting = ScriptedPeerFixture;

/// Drops all capabilities of this thread and of the threads that it starts.
void drop_privileges() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, 2> no_capabilities{};
  ASSERT_EQ(syscall(SYS_capset, &header, no_capabilities.data()), 0);
}

TEST_F(Listening, RepliesWithInverseTypeAndSameIncarnation) {
  std::vector<Socket> sockets;
  std::set<std::uint64_t> incarnations;
  for (const auto& [sent_type, inverse] :
       {std::pair(control, control), std::pair(0U, 0U), std::pair(bulk_in, bulk_out),
        std::pair(bulk_in, bulk_out), std::pair(bulk_out, bulk_in), std::pair(bulk_out, bulk_in)}) {
    const ReceivedHello received_hello =
        read_hello(sockets.emplace_back(connect({.type = sent_type})));
    EXPECT_EQ(received_hello.type, inverse);
    incarnations.insert(received_hello.incarnation);
  }
  EXPECT_EQ(incarnations.size(), 1U);
  expect_ping_reply(sockets.front());

  stop_node();
  EXPECT_FALSE(incarnations.contains(read_hello(connect({})).incarnation));
}

TEST_F(Listening, RepliesToVersion4WithVersion4) {
  const Socket socket = connect({.format = {.version = 4}});
  const Bytes reply = socket.read(80);
  EXPECT_EQ(reply, encode_hello({.from = node_nid,
                                 .to = peer_nid,
                                 .incarnation = read_integer(reply, 56, 8),
                                 .format = {.version = 4}}));
  expect_ping_reply(socket, {.version = 4});
}

TEST_F(Listening, AcceptsBigEndianPeer) {
  const WireFormat big{.big_endian = true};
  const Socket socket = establish_connection({.format = big, .address_count = 2});
  socket.send(encode_from_peer({.cookie = 0x0102}, big));
  EXPECT_EQ(socket.read(24), encode_noop(0, 0x0102));
  expect_ping_reply(socket, big);
}

TEST_F(Listening, SkipsAListOfUpTo16Addresses) {
  expect_ping_reply(establish_connection({.address_count = 16}));
  EXPECT_EQ(connect({.address_count = 17}).read_to_end(), "");
  EXPECT_TRUE(wait_for_log("address count 17 exceeds the maximum of 16"));
}

TEST_F(Listening, RefusesUnsupportedHelloVersionsWithVersion3) {
  for (const std::uint32_t version : {0U, 2U, 5U}) {
    const Socket socket = connect({.format = {.version = version}});
    const ReceivedHello received_hello = read_hello(socket);
    EXPECT_EQ(received_hello.version, 3U);
    EXPECT_EQ(received_hello.type, refusal);
    EXPECT_EQ(socket.read_to_end(), "");
  }
}

TEST_F(Listening, RepliesToUnknownRequestVersionWithVersion1) {
  for (const Bytes& preamble :
       {encode_integer(0xacce7100, 4) + encode_integer(3, 4), encode_integer(0x45726963, 8)}) {
    const Socket socket = connect();
    socket.send(preamble);
    EXPECT_EQ(socket.read_to_end(),
              encode_integer(0xacce7100, 4) + encode_integer(1, 4) + encode_integer(0, 8));
  }
}

TEST_F(Listening, ReadsHandshakeBytewiseFollowedByFrame) {
  const Socket socket = connect();
  const Bytes handshake = encode_request(node_nid) +
                          encode_hello({.from = peer_nid, .to = node_nid, .address_count = 1});
  for (const char byte : handshake.substr(0, handshake.size() - 1)) {
    socket.send({byte});
    ASSERT_TRUE(socket.is_idle_for(1ms));
  }
  socket.send(handshake.back() + encode_from_peer(make_ping()));
  EXPECT_EQ(read_hello(socket).type, control);
  EXPECT_EQ(socket.read_frame().get_type(), lnet_reply);
}

TEST_F(Listening, ClosesConnectionOnInvalidHello) {
  const Nid other_net_nid({.type = NetType::tcp, .number = 1}, peer_nid.address()[0]);
  for (const HelloFields& fields : std::initializer_list<HelloFields>{
           {.type = 4}, {.type = refusal}, {.from = node_nid}, {.from = other_net_nid}}) {
    EXPECT_EQ(connect(fields).read_to_end(), "");
  }
  EXPECT_EQ(connect({.from = allocate_nid()}).read_to_end(), "")
      << "the source NID of an unprivileged peer must match its address";
  expect_ping_reply(establish_connection());
}

TEST_F(Listening, AcceptsOnlyPrivilegedPortsByDefaultAndTrustsTheirNid) {
  run_in_network_namespace([this] {
    config.tcp = {};
    get_node();
    const auto connect_from = [this](std::uint16_t port, const Nid& address) {
      Socket socket = Socket::connect(address, node_nid, 988, port);
      socket.try_send(encode_request(node_nid) + encode_hello({.from = peer_nid, .to = node_nid}));
      return socket;
    };
    EXPECT_EQ(connect_from(1024, peer_nid).read_to_end(), "");
    EXPECT_TRUE(wait_for_log("port 1024: source port is above 1023"));
    const Socket socket = connect_from(1023, allocate_nid());
    EXPECT_EQ(read_hello(socket).type, control);
    expect_ping_reply(socket);
  });
}

TEST_F(Listening, ChangesIncarnationAfterAbortingALink) {
  config.tcp.timeout = std::chrono::milliseconds(200);
  const Socket stalled = connect({});
  const std::uint64_t first_incarnation = read_hello(stalled).incarnation;
  stalled.send(encode_from_peer(make_ping()).substr(0, 10));
  ASSERT_TRUE(wait_for_log("receive stalled inside a frame"));
  EXPECT_NE(read_hello(connect({})).incarnation, first_incarnation);
}

TEST_F(Listening, ClosesConnectionsOfPreviousIncarnation) {
  const Socket old_control = establish_connection();
  const Socket old_bulk = establish_connection({.type = bulk_in});
  TransferFuture pending_get = start_get(memory);
  EXPECT_EQ(old_control.read_frame().get_type(), lnet_get);

  const Socket new_socket = establish_connection({.incarnation = 2});
  EXPECT_EQ(old_control.read_to_end(), "");
  EXPECT_EQ(old_bulk.read_to_end(), "");
  EXPECT_TRUE(has_error(pending_get.get(), Errc::connection_lost, "restarted"));
  expect_ping_reply(new_socket);
}

TEST_F(Listening, ClosesAllPeerConnectionsWhenOneFails) {
  const Socket control_socket = establish_connection();
  establish_connection({.type = bulk_out}).close();
  EXPECT_EQ(control_socket.read_to_end(), "");
}

TEST_F(Listening, LimitsTheConnectionsOfOnePeer) {
  std::vector<Socket> sockets;
  while (sockets.size() < 256) sockets.push_back(establish_connection());
  EXPECT_EQ(read_hello(connect({})).type, refusal);
  expect_ping_reply(sockets.front());
}

TEST_F(Connecting, OpensControlAndThenTheBulkConnections) {
  config.tcp.connections_per_peer = 2;
  TransferFuture put = start_put(memory);
  std::vector<Socket> sockets;
  for (const std::uint32_t type : {control, bulk_in, bulk_out, bulk_in, bulk_out}) {
    sockets.push_back(accept_connection(type));
  }
  EXPECT_EQ(sockets.front().read_frame().bytes, encode_from_node({}));
  EXPECT_TRUE(put.get());
  EXPECT_TRUE(get_listener().is_idle_for());
}

TEST_F(Connecting, KeepsControlConnectionWhenBulkIsRefused) {
  start_put(memory);
  const Socket socket = accept_connection();
  EXPECT_EQ(socket.read_frame().get_type(), lnet_put);
  for (int attempt = 0; attempt < 3; ++attempt) {
    send_hello_reply(accept_hello(bulk_in), {.type = refusal});
  }
  EXPECT_TRUE(get_listener().is_idle_for(100ms));
  expect_ping_reply(socket);
}

// socklnd sends no message on the node's bulk_out connection, and does not connect to a peer that
// initiated the first connection.
TEST_F(Connecting, ReopensMissingTypesWhenOnlyBulkOutRemains) {
  start_put(memory);
  Socket first = accept_connection();
  const Socket second = accept_connection(bulk_in);
  const Socket bulk_out_socket = accept_hello(bulk_out);
  first.close();
  EXPECT_EQ(second.read_to_end(), "");
  send_hello_reply(bulk_out_socket, {.type = bulk_in});

  const Socket socket = accept_connection(control);
  const Socket last = accept_connection(bulk_in);
  expect_ping_reply(socket);
}

TEST_F(Connecting, RetriesAfterRefusalWithPeerVersion) {
  TransferFuture put = start_put(memory);
  send_hello_reply(accept_hello(), {.type = refusal});
  send_hello_reply(accept_hello(), {.type = refusal, .format = {.version = 4}});

  const Socket socket = get_listener().accept();
  EXPECT_EQ(socket.read(16), encode_request(peer_nid));
  EXPECT_EQ(read_integer(socket.read(80), 4, 4), 4U);
  send_hello_reply(socket, {.format = {.version = 4, .big_endian = true}});
  EXPECT_EQ(socket.read_frame(4).bytes, encode_from_node({}, {.version = 4}));
  EXPECT_TRUE(put.get());
}

TEST_F(Connecting, BacksOffAndFailsAfterMaxRefusals) {
  const Instant start = std::chrono::steady_clock::now();
  TransferFuture put = start_put(memory);
  for (int attempt = 0; attempt < 10; ++attempt) {
    send_hello_reply(accept_hello(), {.type = refusal});
  }
  const auto result = put.get();
  ASSERT_TRUE(has_error(result, Errc::refused, "another program may be using the local NID"));
  EXPECT_FALSE(result.error().may_have_arrived);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 1s);
}

TEST_F(Connecting, BacksOffAfterFailuresAndThenConnects) {
  const Instant start = std::chrono::steady_clock::now();
  for (int attempt = 0; attempt < 7; ++attempt) {
    EXPECT_TRUE(
        has_error(get_worker().ping(peer_nid).wait(), Errc::no_listener, "nothing listens on"));
  }
  EXPECT_GE(std::chrono::steady_clock::now() - start, 200ms);
  start_put(memory);
  EXPECT_EQ(accept_connection().read_frame().get_type(), lnet_put);
}

/// Uses NIDs whose numeric order differs from the order of their little-endian bytes.
class ConnectionRace : public ScriptedPeerFixture {
 protected:
  Nid low = allocate_nid();
  Nid high{low.net(), (low.address()[0] + 0x400000U) & ~0xffU};
};

TEST_F(ConnectionRace, TheNodeWithTheHigherNidRefusesItsPeer) {
  node_nid = high;
  peer_nid = low;
  start_put(memory);
  const Socket outbound = accept_hello();
  const Socket inbound = connect({});
  EXPECT_EQ(read_hello(inbound).type, refusal);
  EXPECT_EQ(inbound.read_to_end(), "");
  send_hello_reply(outbound);
  EXPECT_EQ(outbound.read_frame().get_type(), lnet_put);
}

TEST_F(ConnectionRace, InboundConnectionIsRefusedWithinRaceWindow) {
  node_nid = high;
  peer_nid = low;
  start_put(memory);
  const Socket outbound = accept_hello();
  send_hello_reply(outbound);
  EXPECT_EQ(outbound.read_frame().get_type(), lnet_put);
  EXPECT_EQ(read_hello(connect({})).type, refusal);
  expect_ping_reply(outbound);
}

TEST_F(ConnectionRace, TheNodeWithTheLowerNidUsesItsPeersConnection) {
  node_nid = low;
  peer_nid = high;
  start_put(memory);
  const Socket outbound = accept_hello();
  const Socket inbound = establish_connection();
  send_hello_reply(outbound, {.type = refusal});
  EXPECT_EQ(inbound.read_frame().get_type(), lnet_put);
  EXPECT_TRUE(get_listener().is_idle_for());
  expect_ping_reply(inbound);
}

TEST_F(Connecting, ReportsEachInvalidHelloReply) {
  const auto get_result_for_reply = [this](const Bytes& reply) {
    TransferFuture put = start_put(memory);
    accept_hello().send(reply);
    return put.get();
  };
  const Bytes valid_hello = encode_hello({.from = peer_nid, .to = node_nid});
  const Nid other = allocate_nid();
  EXPECT_TRUE(has_error(get_result_for_reply("SSH-2.0-OpenSSH\r\n"), Errc::protocol,
                        "does not use the LNet protocol"));
  EXPECT_TRUE(has_error(get_result_for_reply(valid_hello.substr(0, 55)), Errc::protocol,
                        "after 55 bytes of its hello"));
  EXPECT_TRUE(has_error(get_result_for_reply(encode_hello({.from = other, .to = node_nid})),
                        Errc::wrong_nid, "the NID at that address is " + to_string(other)));
  EXPECT_TRUE(has_error(get_result_for_reply(encode_hello(
                            {.from = peer_nid, .to = node_nid, .format = {.version = 9}})),
                        Errc::protocol, "socklnd version 9"));
  EXPECT_TRUE(has_error(
      get_result_for_reply(encode_hello({.from = peer_nid, .to = node_nid, .type = bulk_in})),
      Errc::protocol, "connection type 2, expected"));
}

TEST_F(Connecting, TimesOutWithoutHelloReply) {
  config.tcp.timeout = 300ms;
  EXPECT_TRUE(has_error(start_put(memory).get(), Errc::timed_out,
                        "the port is open, but the peer sent no hello"));
}

TEST_F(Connecting, ReportsUnreachableHosts) {
  run_in_network_namespace([this] {
    node_nid = parse_nid("192.0.2.11@tcp");
    config.tcp.timeout = 100ms;
    EXPECT_TRUE(has_error(get_worker().ping(parse_nid("198.51.100.1@tcp")).wait(),
                          Errc::unreachable, "Network is unreachable"));
    EXPECT_TRUE(has_error(get_worker().ping(parse_nid("203.0.113.1@tcp")).wait(), Errc::unreachable,
                          "cannot reach 203.0.113.1 port 19988 (Connection timed out)"));
  });
}

TEST_F(Connecting, ReportsWrongNidWhenPrivilegedConnectionIsClosed) {
  run_in_network_namespace([this] {
    TransferFuture put = start_put(memory);
    EXPECT_EQ(accept_hello().get_remote_port(), 1023);
    EXPECT_TRUE(has_error(put.get(), Errc::wrong_nid, "wrong NID or net"));
  });
}

TEST_F(Connecting, ReportsSourcePortWhenUnprivilegedConnectionIsClosed) {
  run_in_network_namespace([this] {
    drop_privileges();
    TransferFuture put = start_put(memory);
    EXPECT_GT(accept_hello().get_remote_port(), 1023);
    EXPECT_TRUE(has_error(put.get(), Errc::source_port_refused, "CAP_NET_BIND_SERVICE"));
  });
}

// A kernel with `accept=all` treats each connection from an unprivileged port as a separate peer.
TEST_F(Connecting, UsesOneConnectionToKernelThatAcceptsAll) {
  run_in_network_namespace([this] {
    drop_privileges();
    memory = make_payload(4096);
    start_put(memory);
    const Socket socket = accept_hello();
    send_hello_reply(socket, {.to_pid = 0});
    EXPECT_EQ(socket.read_frame().get_payload(), memory);
    EXPECT_TRUE(get_listener().is_idle_for(400ms));
  });
}

}  // namespace
}  // namespace ulnet::test
