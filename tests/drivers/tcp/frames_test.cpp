// Tests of framing on established connections, with correct and misbehaving peers.
#include "cli/program/process.hpp"
#include "drivers/tcp/scripted_peer_fixture.hpp"
#include "support/seeds.hpp"

namespace ulnet::test {
namespace {

using namespace std::chrono_literals;
using Frames = ScriptedPeerFixture;
using ZeroCopyAcks = ScriptedPeerFixture;
using BadPeer = ScriptedPeerFixture;

TEST_F(Frames, SelectConnectionBySize) {
  memory = make_payload(4096);
  expose(memory);
  const Socket small = establish_connection();
  const Socket large = establish_connection({.type = bulk_in});
  const Socket requests = establish_connection({.type = bulk_out});
  requests.send(encode_from_peer({.type = lnet_get, .length = 4095}) +
                encode_from_peer({.type = lnet_get, .length = 4096}));
  EXPECT_EQ(small.read_frame().get_payload().size(), 4095U);
  EXPECT_EQ(large.read_frame().get_payload().size(), 4096U);
}

TEST_F(Frames, MayBeSplitAtAnyByte) {
  memory.resize(40);
  expose(memory);
  const Socket socket = establish_connection();
  for (std::size_t split = 1; split < 24 + 96 + 40; ++split) {
    const Bytes data = make_payload(40, split);
    const Bytes bytes = encode_noop(0, 1) + encode_from_peer({.payload = data});
    socket.send(bytes.substr(0, split));
    ASSERT_TRUE(socket.is_idle_for(1ms));
    socket.send(bytes.substr(split) + encode_from_peer({.type = lnet_get, .length = 40}));
    ASSERT_EQ(socket.read_frame().get_payload(), data) << "split at " << split;
  }
}

TEST_F(Frames, ParseWithMixedSizesDropsAndArbitrarySplits) {
  memory.resize(50'000);
  expose(memory, {.truncate = true});
  const Socket socket = establish_connection();
  Random random(1);
  for (const std::size_t size : {0U, 1U, 8192U, 8193U, 32767U, 32768U, 50'000U, 300'000U, 7U}) {
    const Bytes data = make_payload(size, size);
    const Bytes stored = data.substr(0, memory.size());
    const Bytes bytes =
        encode_from_peer({.payload = data}) + encode_noop(0, 0) +
        encode_from_peer({.portal = 2, .payload = data}) +
        encode_from_peer({.type = lnet_get, .length = static_cast<std::uint32_t>(stored.size())});
    for (std::size_t offset = 0, chunk_size = 0; offset < bytes.size(); offset += chunk_size) {
      chunk_size = 1 + random.next_below(bytes.size() / 6);
      EXPECT_TRUE(socket.is_idle_for(1ms));
      socket.send(bytes.substr(offset, chunk_size));
    }
    ASSERT_TRUE(socket.read_frame().get_payload() == stored) << size << " bytes";
  }
  EXPECT_EQ(get_node().counters().dropped, 9U);
}

TEST_F(Frames, DoNotOverwriteBufferAfterShortReply) {
  const Socket socket = establish_connection();
  memory.assign(100'000, '-');
  TransferFuture get = start_get(memory);
  const Bytes data = make_payload(40'000);
  const Bytes reply = encode_from_peer(
      {.type = lnet_reply, .handle = socket.read_frame().get_handle(), .payload = data});
  socket.send(reply.substr(0, 1000));
  EXPECT_TRUE(socket.is_idle_for());
  socket.send(reply.substr(1000) + encode_from_peer(make_ping()));

  EXPECT_EQ(socket.read_frame().get_type(), lnet_reply);
  EXPECT_EQ(require_value(get.get()).size_bytes, data.size());
  EXPECT_TRUE(memory == data + Bytes(60'000, '-'));
}

TEST_F(Frames, AreDeliveredIfReceivedBeforeClose) {
  memory.resize(4);
  expose(memory);
  establish_connection().send(encode_from_peer({.payload = "last"}));
  EXPECT_TRUE(wait_for_log("disconnected"));
  stop_node();
  EXPECT_EQ(memory, "last");
}

TEST_F(Frames, KeepalivesUseTheAckConnection) {
  config.tcp.keepalive = 50ms;
  const Socket acks = establish_connection({.type = bulk_out});
  const Socket socket = establish_connection();
  EXPECT_EQ(acks.read(48), encode_noop(0, 1) + encode_noop(0, 1));
  expect_ping_reply(socket);
}

TEST_F(ZeroCopyAcks, UseTheAckConnectionEvenForDroppedMessages) {
  memory.resize(20'000);
  expose(memory);
  const Socket socket = establish_connection();
  const Socket other = establish_connection({.type = bulk_in});
  const Socket acks = establish_connection({.type = bulk_out});
  socket.send(encode_from_peer({.cookie = 2, .payload = make_payload(20'000)}));
  EXPECT_EQ(acks.read(24), encode_noop(0, 2));
  socket.send(encode_from_peer({.portal = 2, .cookie = 3, .payload = make_payload(20'000)}));
  EXPECT_EQ(acks.read(24), encode_noop(0, 3));
  expect_ping_reply(socket);
  EXPECT_TRUE(other.is_idle_for());
}

TEST_F(ZeroCopyAcks, WaitForTheWholePayload) {
  const Socket socket = establish_connection();
  const Bytes bytes = encode_from_peer({.cookie = 2, .payload = make_payload(20'000)});
  socket.send(bytes.substr(0, bytes.size() - 1));
  EXPECT_TRUE(socket.is_idle_for());
  socket.send({bytes.back()});
  EXPECT_EQ(socket.read(24), encode_noop(0, 2));
}

TEST_F(ZeroCopyAcks, CoalesceOnlyConsecutiveCookies) {
  const Socket socket = establish_connection();
  Bytes bytes;
  for (const std::uint64_t cookie : {2U, 3U, 4U, 6U, 5U, 9U, 10U}) {
    bytes += encode_from_peer({.cookie = cookie});
  }
  socket.send(bytes);
  EXPECT_EQ(socket.read(96),
            encode_noop(2, 4) + encode_noop(0, 6) + encode_noop(0, 5) + encode_noop(9, 10));
  expect_ping_reply(socket);
}

TEST_F(ZeroCopyAcks, DoNotOutliveTheirConnections) {
  const Socket old_socket = establish_connection();
  old_socket.send(encode_from_peer({.cookie = 2}) + Bytes(24, 'x'));
  std::ignore = old_socket.read_to_end();
  const Socket socket = establish_connection();
  expect_ping_reply(socket);
  EXPECT_TRUE(socket.is_idle_for());
}

TEST_F(ZeroCopyAcks, AreSentOnlyBetweenFrames) {
  memory = make_payload(mebibyte);
  expose(memory);
  const Socket socket = establish_connection();
  for (int gets = 0; gets < 16; ++gets) {
    socket.send(encode_from_peer({.type = lnet_get, .length = mebibyte}));
  }
  ASSERT_FALSE(socket.is_idle_for(20s));
  socket.send(encode_from_peer({.cookie = 7}));
  int acks = 0;
  for (int frames = 0; frames < 17; ++frames) {
    const Frame received_frame = socket.read_frame();
    acks += received_frame.bytes == encode_noop(0, 7) ? 1 : 0;
    ASSERT_TRUE(received_frame.bytes == encode_noop(0, 7) ||
                received_frame.get_payload() == memory);
  }
  EXPECT_EQ(acks, 1);
}

TEST_F(BadPeer, InvalidMagicClosesConnection) {
  const Socket socket = connect();
  socket.try_send("GET / HTTP/1.1\r\n\r\n");
  EXPECT_EQ(socket.read_to_end(), "");
  EXPECT_TRUE(wait_for_log("does not use the LNet protocol"));
  expect_other_peers_served();
}

TEST_F(BadPeer, ProtocolErrorClosesConnection) {
  for (const auto& [bytes, reason] : std::initializer_list<std::pair<Bytes, const char*>>{
           {make_payload(5000), "a frame of unknown type"},
           {encode_from_peer({.type = 4}), "a message of unknown type"},
           {encode_from_peer({.declared_length = mebibyte + 1}), "more than 1 MiB"},
           {encode_from_peer({.declared_length = 0xffffffff}), "more than 1 MiB"},
           {encode_from_peer({.type = lnet_get, .payload = "x"}), "a payload on an ACK or a GET"},
           {encode_frame(Nid{}, node_nid, {}), "an invalid NID"},
           {encode_frame(peer_nid, allocate_nid(), {}), "a different NID on this net"}}) {
    const Socket socket = establish_connection();
    socket.try_send(bytes + encode_from_peer(make_ping()));
    EXPECT_EQ(socket.read_to_end(), "") << reason;
    EXPECT_TRUE(wait_for_log(reason));
  }
  expect_other_peers_served();
}

TEST_F(BadPeer, CorruptHeaderCannotWriteOutsideRegion) {
  memory.assign(3000, '-');
  require_value(
      get_worker().expose(std::as_writable_bytes(std::span(memory)).subspan(1000, 1000),
                          {.portal = 1, .allow = Access::put | Access::get, .truncate = true}))
      .detach();
  const Bytes valid_frame = encode_from_peer({.offset = 900, .payload = make_payload(100)});
  for (std::size_t offset = 0; offset < 96; ++offset) {
    if (offset >= 56 && offset < 72) {
      continue;  // A handle would request an ACK and cause a reconnect.
    }
    for (const char flip : {'\x01', '\x80'}) {
      Bytes bytes = valid_frame;
      bytes[offset] = static_cast<char>(bytes[offset] ^ flip);
      const Socket socket = establish_connection();
      socket.try_send(bytes);
    }
  }
  expect_other_peers_served();
  stop_node();
  EXPECT_EQ(memory.substr(0, 1000) + memory.substr(2000), Bytes(2000, '-'));
  EXPECT_NE(memory.substr(1000, 1000), Bytes(1000, '-'));
}

TEST_F(BadPeer, OutOfRangeAccessAndSpoofedNidsAreDropped) {
  memory.assign(100, '-');
  expose(memory);
  const Socket socket = establish_connection();
  socket.send(encode_from_peer({.offset = 99, .payload = "xx"}) +
              encode_from_peer({.offset = 101, .payload = "x"}) +
              encode_from_peer({.offset = 0xffffffff, .payload = "xx"}) +
              encode_from_peer({.portal = 64, .payload = "x"}) +
              encode_from_peer({.type = lnet_get, .offset = 0xfffffff0, .length = 0x20}) +
              encode_from_peer({.type = lnet_get, .length = 0xffffffff}) +
              encode_frame(allocate_nid(), node_nid, {.payload = "x"}) +
              encode_frame(node_nid, node_nid, {.payload = "x"}) +
              encode_frame(peer_nid, allocate_nid(5), {.payload = "x"}));
  expect_ping_reply(socket);
  EXPECT_EQ(get_node().counters().dropped, 9U);
  stop_node();
  EXPECT_EQ(memory, Bytes(100, '-'));
}

TEST_F(BadPeer, ForgedOrStaleHandleIsDropped) {
  const Socket socket = establish_connection();
  memory = "----";
  TransferFuture get = start_get(memory);
  const Bytes handle = socket.read_frame().get_handle();
  for (std::size_t offset = 0; offset < handle.size(); ++offset) {
    Bytes forged = handle;
    forged[offset] = static_cast<char>(forged[offset] ^ 1);
    socket.send(encode_from_peer({.type = lnet_reply, .handle = forged, .payload = "fake"}));
  }
  socket.send(encode_from_peer({.type = lnet_ack, .handle = handle}));

  const Nid other_nid = allocate_nid();
  const Socket other_socket = Socket::connect(other_nid, node_nid, test_port);
  other_socket.send(
      encode_request(node_nid) + encode_hello({.from = other_nid, .to = node_nid}) +
      encode_frame(other_nid, node_nid, {.type = lnet_reply, .handle = handle, .payload = "fake"}));
  ASSERT_TRUE(wait_until([&] { return get_node().counters().dropped == 18; }));

  socket.send(encode_from_peer({.type = lnet_reply, .handle = handle, .payload = "true"}) +
              encode_from_peer({.type = lnet_reply, .handle = handle, .payload = "late"}));
  expect_ping_reply(socket);
  EXPECT_TRUE(get.get());
  EXPECT_EQ(memory, "true");
}

TEST_F(BadPeer, OversizedResponseFailsOperation) {
  const Socket socket = establish_connection();
  memory = "----";
  TransferFuture get = start_get(memory);
  socket.send(encode_from_peer({.type = lnet_reply,
                                .handle = socket.read_frame().get_handle(),
                                .payload = make_payload(50'000)}));
  EXPECT_TRUE(has_error(get.get(), Errc::protocol, "response length 50000 exceeds"));
  TransferFuture put = start_put(memory, {.ack = true});
  socket.send(encode_from_peer(
      {.type = lnet_ack, .handle = socket.read_frame().get_handle(), .length = 5}));
  EXPECT_TRUE(has_error(put.get(), Errc::protocol, "response length 5 exceeds"));
  EXPECT_EQ(memory, "----");
  expect_ping_reply(socket);
}

TEST_F(BadPeer, CloseInsideFrameFailsOperation) {
  Socket socket = establish_connection();
  memory.resize(50'000);
  TransferFuture get = start_get(memory);
  socket.send(encode_from_peer({.type = lnet_reply,
                                .handle = socket.read_frame().get_handle(),
                                .payload = "the start",
                                .declared_length = 50'000}));
  socket.close();
  EXPECT_TRUE(has_error(get.get(), Errc::connection_lost, "closed the connection inside a frame"));
}

TEST_F(BadPeer, PartialFrameTimesOutButIdleConnectionDoesNot) {
  config.tcp.timeout = 100ms;
  for (const std::size_t sent_bytes : {10U, 50U, 1000U}) {
    const Socket socket = establish_connection();
    ASSERT_TRUE(socket.is_idle_for(150ms));
    socket.send(encode_from_peer({.payload = make_payload(50'000)}).substr(0, sent_bytes));
    EXPECT_EQ(socket.read_to_end(), "");
  }
  EXPECT_TRUE(wait_for_log("receive stalled inside a frame"));
}

TEST_F(BadPeer, ReplyAfterCancellationDoesNotWriteBuffer) {
  const Socket socket = establish_connection();
  memory.assign(100'000, '-');
  const std::stop_source stop;
  const std::stop_token token = stop.get_token();
  TransferFuture get = start_get(memory, {.stop = &token});
  const Bytes reply = encode_from_peer({.type = lnet_reply,
                                        .handle = socket.read_frame().get_handle(),
                                        .payload = Bytes(100'000, 'x')});
  socket.send(reply.substr(0, 50'000));
  ASSERT_TRUE(wait_until([&] { return get_worker().call([&] { return memory.front() == 'x'; }); }));
  stop.request_stop();
  EXPECT_TRUE(has_error(get.get(), Errc::cancelled));

  memory.assign(100'000, '-');
  socket.send(reply.substr(50'000));
  expect_ping_reply(socket);
  EXPECT_TRUE(memory == Bytes(100'000, '-'));
}

TEST_F(BadPeer, SlowReaderReceivesOnlyCompleteMessages) {
  const Socket socket = establish_connection();
  const Bytes data = make_payload(mebibyte);
  memory = data;
  // Exceeds the socket buffers, so that one PUT times out partly sent and others unsent.
  std::vector<TransferFuture> puts;
  while (puts.size() < 48) puts.push_back(start_put(memory, {.timeout = 300ms}));
  std::size_t started_count = 0;
  std::size_t partial_count = 0;
  for (TransferFuture& put : puts) {
    const auto result = put.get();
    started_count += result || result.error().may_have_arrived ? 1U : 0U;
    partial_count += !result && result.error().may_have_arrived ? 1U : 0U;
  }
  EXPECT_EQ(partial_count, 1U);
  EXPECT_LT(started_count, puts.size());

  memory.assign(mebibyte, '-');
  while (started_count-- > 0) ASSERT_TRUE(socket.read_frame().get_payload() == data);
  expect_ping_reply(socket);
}

TEST_F(BadPeer, ReplyQueueIsBoundedForStalledReader) {
  memory.resize(mebibyte);
  expose(memory);
  const Socket socket = establish_connection();
  const Bytes get = encode_from_peer({.type = lnet_get, .length = mebibyte});
  Bytes gets;
  for (int count = 0; count < 34'000; ++count) gets += get;
  socket.send(gets);
  EXPECT_TRUE(wait_until([&] { return get_node().counters().dropped > 1000; }));
  expect_other_peers_served();
}

TEST_F(BadPeer, StalledReaderTimesOut) {
  config.tcp.back_pressure_timeout = 200ms;
  const Socket socket = establish_connection();
  memory.resize(mebibyte);
  TransferFuture last;
  for (int count = 0; count < 48; ++count) last = start_put(memory);
  EXPECT_TRUE(has_error(last.get(), Errc::timed_out, "peer has not read from the connection"));
}

TEST_F(BadPeer, AckQueueOverflowClosesConnection) {
  memory.resize(mebibyte);
  expose(memory);
  const Socket socket = establish_connection();
  Bytes bytes;
  for (int gets = 0; gets < 48; ++gets) {
    bytes += encode_from_peer({.type = lnet_get, .length = mebibyte});
  }
  for (std::uint64_t cookie = 2; cookie < 20'000; cookie += 2) {
    bytes += encode_from_peer({.cookie = cookie});
  }
  socket.try_send(bytes);
  EXPECT_TRUE(wait_for_log("requests ACKs but does not read them"));
}

TEST_F(BadPeer, OldestPendingConnectionIsEvicted) {
  std::vector<Socket> silent;
  // Both endpoints of each connection are in this process.
  cli::raise_descriptor_limit();
  while (silent.size() < 600) silent.push_back(connect());
  expect_other_peers_served();
  EXPECT_TRUE(wait_for_log("limit of 512 pending connections"));
  EXPECT_EQ(silent.front().read_to_end(), "");
}

}  // namespace
}  // namespace ulnet::test
