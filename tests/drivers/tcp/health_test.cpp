// Tests that the driver distinguishes a failed path from a slow peer, and of the detection time.
#include "drivers/tcp/scripted_peer_fixture.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// The long timeouts exceed the test's time limit, so a test that completes did not wait for them.
class Health : public ScriptedPeerFixture {
 protected:
  Health() {
    config.timeout = config.tcp.timeout = config.tcp.keepalive = 1h;
    config.tcp.failover_timeout = 400ms;
  }

  /// Connects a peer that advertises a second NID to the node.
  Socket connect_multi_rail_peer() {
    Socket socket = establish_connection();
    const auto buffer = wire::encode_ping_buffer({.primary = peer_nid,
                                                  .interfaces = {{peer_nid}, {alternate_nid}},
                                                  .multi_rail = true,
                                                  .discovery = true});
    socket.send(encode_from_peer(
        {.portal = 0,
         .match_bits = wire::ping_match_bits,
         .payload = {reinterpret_cast<const char*>(buffer.data()), buffer.size()}}));
    const Frame discovery_push = read_next_message(socket);
    socket.send(encode_from_peer({.type = lnet_ack, .handle = discovery_push.get_handle()}));
    return socket;
  }

  static Frame read_next_message(const Socket& socket) {
    Frame received_frame = socket.read_frame();
    while (received_frame.bytes == encode_noop(0, 1)) received_frame = socket.read_frame();
    return received_frame;
  }

  /// Starts PUTs that exceed the socket buffers. Returns the future of the last one.
  TransferFuture fill_tcp_window(std::size_t put_count = 32) {
    memory = make_payload(mebibyte);
    while (--put_count > 0) start_put(memory);
    return start_put(memory);
  }

  /// Runs `body` in a network namespace in which remove_peer_address() makes the peer unreachable.
  void run_with_removable_address(const std::function<void()>& body) {
    run_in_network_namespace([&] {
      node_nid = parse_nid("192.0.2.11@tcp");
      peer_nid = parse_nid("203.0.113.1@tcp");
      alternate_nid = parse_nid("192.0.2.12@tcp");
      ASSERT_TRUE(run_command({"ip", "address", "add", "203.0.113.1", "dev", "lo"}));
      body();
    });
  }
  static void remove_peer_address() {
    ASSERT_TRUE(run_command({"ip", "address", "del", "203.0.113.1/32", "dev", "lo"}));
  }

  static testing::AssertionResult has_ack_timeout_error(TransferFuture future) {
    return has_error(future.get(), Errc::unreachable,
                     "no TCP acknowledgement from the peer for 0.4 s");
  }

  Nid alternate_nid = allocate_nid();
};

TEST_F(Health, AClosedWindowIsBackPressure) {
  config.tcp.timeout = config.tcp.failover_timeout = 300ms;
  const Socket socket = establish_connection();
  TransferFuture last = fill_tcp_window();
  // After this time, the interval between TCP window probes exceeds both timeouts.
  EXPECT_EQ(last.wait_for(2s), std::future_status::timeout);
  for (int count = 0; count < 32; ++count) {
    ASSERT_TRUE(read_next_message(socket).get_payload() == memory);
  }
  EXPECT_TRUE(last.get());
}

TEST_F(Health, KeepaliveIntervalGrowsAndResetsOnEachMessage) {
  config.tcp.failover_timeout = 240ms;
  const Socket socket = connect_multi_rail_peer();
  for (int round = 0; round < 2; ++round) {
    const Instant start = Clock::now();
    socket.send(encode_from_peer(make_ping()));
    ASSERT_EQ(read_next_message(socket).get_type(), lnet_reply);
    for (const auto min_elapsed : {60ms, 180ms, 420ms}) {
      ASSERT_EQ(socket.read(24), encode_noop(0, 1));
      EXPECT_GE(Clock::now() - start, min_elapsed);
    }
  }
}

TEST_F(Health, KeepaliveIntervalIsLongWithoutAlternatePath) {
  const Socket socket = establish_connection();
  expect_ping_reply(socket);
  EXPECT_TRUE(socket.is_idle_for(300ms));
}

TEST_F(Health, DetectsPathFailureOnSend) {
  run_with_removable_address([this] {
    const Socket socket = connect_multi_rail_peer();
    get_listener();
    remove_peer_address();
    EXPECT_TRUE(has_ack_timeout_error(start_get(memory)));
  });
}

// These packets are never transmitted, so TCP does not count them as unacknowledged.
TEST_F(Health, DetectsPathFailureWhenRouteIsRemoved) {
  run_with_removable_address([this] {
    const Socket socket = connect_multi_rail_peer();
    get_listener();
    remove_peer_address();
    ASSERT_TRUE(run_command({"ip", "route", "add", "blackhole", "203.0.113.1"}));
    EXPECT_TRUE(has_ack_timeout_error(start_get(memory)));
  });
}

TEST_F(Health, DetectsPathFailureWhileAwaitingReply) {
  run_with_removable_address([this] {
    const Socket socket = connect_multi_rail_peer();
    TransferFuture get = start_get(memory);
    EXPECT_EQ(read_next_message(socket).get_type(), lnet_get);
    // The node also sends health pings. They have been acknowledged by the first keepalive.
    while (socket.read_frame().bytes != encode_noop(0, 1)) {
    }
    remove_peer_address();
    EXPECT_TRUE(has_ack_timeout_error(std::move(get)));
  });
}

TEST_F(Health, DetectsPathFailureWithClosedWindow) {
  run_with_removable_address([this] {
    const Socket socket = connect_multi_rail_peer();
    TransferFuture last = fill_tcp_window();
    EXPECT_EQ(last.wait_for(150ms), std::future_status::timeout);
    remove_peer_address();
    EXPECT_TRUE(has_ack_timeout_error(std::move(last)));
  });
}

TEST_F(Health, UsesFullTimeoutWithoutAlternatePath) {
  run_with_removable_address([this] {
    config.tcp.failover_timeout = 50ms;
    config.tcp.timeout = 400ms;
    const Socket socket = establish_connection();
    get_listener();
    remove_peer_address();
    EXPECT_TRUE(has_ack_timeout_error(start_get(memory)));
  });
}

TEST_F(Health, ConnectUsesFailoverTimeoutWithAlternatePath) {
  run_with_removable_address([this] {
    connect_multi_rail_peer().close();
    ASSERT_TRUE(wait_for_log("disconnected"));
    get_listener();
    remove_peer_address();
    EXPECT_TRUE(has_error(start_put(memory).get(), Errc::unreachable, "cannot reach 203.0.113.1"));
  });
}

}  // namespace
}  // namespace ulnet::test
