// One-way traffic to a model of the kernel's credit return.
#include <utility>

#include "drivers/o2ib/model.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::o2ib::model {
namespace {

using namespace std::chrono_literals;

/// A kernel that only receives, on a connection with queue depth 8.
class ReceivingKernel : public testing::Test {
 protected:
  static constexpr std::uint16_t queue_depth = 8;

  void TearDown() override { endpoint.session.fail_all({}); }

  /// Sends PUTs without ACK, and runs until only a timeout could cause progress.
  void send_puts(std::size_t count, std::size_t size) {
    for (; count > 0; --count) {
      endpoint.session.send(endpoint.create_message(wire::MessageType::put, Bytes(size)));
    }
    for (const Instant deadline = endpoint.time + 10s; endpoint.time < deadline;) {
      if (!endpoint.flush()) {
        const auto delay = endpoint.session.get_flush_delay();
        if (!delay) return;
        endpoint.time += *delay;
        endpoint.session.flush();
      }
      for (const WorkRequest& work : std::exchange(endpoint.device.queued, {})) {
        if (!work.remote) receive_message(work.bytes);
      }
      while (endpoint.device.complete_one()) endpoint.session.finish_completed_transfers();
    }
  }

  void send_message(Message message) {
    message.source = make_endpoint_id(peer_nid);
    message.destination = make_endpoint_id(local_nid);
    message.credits = static_cast<std::uint8_t>(std::exchange(owed_credits, 0));
    test::require_value(endpoint.session.receive(encode_message(message)));
  }

  Endpoint endpoint{local_nid, peer_nid, queue_depth};
  /// Up to 2.12.2, at least half of `peer_credits`. Later versions keep it below the queue depth.
  std::size_t high_water = 64;
  /// If true, received PUTs keep their credits, as on a lazy portal.
  bool delays_puts = false;
  std::size_t owed_credits = 0;
  std::size_t put_count = 0;
  std::size_t get_count = 0;

 private:
  void receive_message(const Bytes& bytes) {
    Message message;
    test::require_value(decode(bytes, message));
    if (message.type == Type::noop) return;
    if (message.type == Type::put_request) {
      if (delays_puts) return;
      return send_message({.type = Type::put_ack,
                           .cookie = message.cookie,
                           .sink = {{{}, message.header.payload_bytes}}});
    }
    if (message.type == Type::get_request) {
      receive_get(message);
    } else {
      ++put_count;
      if (delays_puts) return;
    }
    ASSERT_LE(++owed_credits, queue_depth) << "this fails an assertion in the kernel";
    if (owed_credits >= high_water) send_message({.type = Type::noop});
  }

  /// The kernel sends GET_DONE before it releases the request's credit.
  void receive_get(const Message& message) {
    ++get_count;
    const wire::Header& header = message.header;
    EXPECT_EQ(header.destination, ProcessId(peer_nid));
    EXPECT_TRUE(header.portal == wire::ping_portal && header.match_bits == wire::ping_match_bits)
        << "the kernel logs a GET that matches nothing";
    EXPECT_EQ(header.length, 0U);
    send_message({.type = Type::get_done, .cookie = message.cookie});
  }
};

TEST_F(ReceivingKernel, HighWaterAboveQueueDepthDoesNotStall) {
  for (const std::size_t size : {64U, 5000U}) {
    const Instant start = endpoint.time;
    put_count = 0;
    send_puts(100, size);
    EXPECT_EQ(put_count, 100U) << size;
    EXPECT_LE(endpoint.time - start, 100ms) << "only the first probe may be delayed";
  }
  EXPECT_TRUE(std::ranges::all_of(endpoint.get_sent_messages(), &SentMessage::has_succeeded));
}

TEST_F(ReceivingKernel, DelayedTransferDoesNotBlockLaterMessages) {
  delays_puts = true;
  send_puts(1, 5000);
  delays_puts = false;
  send_puts(100, 64);
  EXPECT_EQ(put_count, 100U);
}

TEST_F(ReceivingKernel, KeepalivesDoNotEndTheProbes) {
  for (int round = 0; round < 2; ++round) {
    send_puts(6, 64);
    endpoint.time += 1s;
    send_message({.type = Type::noop});
  }
  send_puts(100, 64);
  EXPECT_EQ(put_count, 112U);
}

TEST_F(ReceivingKernel, DefaultHighWaterGetsNoProbe) {
  high_water = 4;
  send_puts(100, 64);
  EXPECT_EQ(put_count, 100U);
  EXPECT_EQ(get_count, 0U);
}

TEST_F(ReceivingKernel, HighestValidHighWaterGetsNoProbeAndThenTheFullQueueDepth) {
  high_water = queue_depth - 1;
  send_puts(2 * high_water, 64);
  delays_puts = true;
  send_puts(100, 64);
  EXPECT_EQ(put_count, (2 * high_water) + queue_depth);
  EXPECT_EQ(get_count, 0U);
}

TEST_F(ReceivingKernel, TimeoutAfterUnsuccessfulProbeNamesTheSetting) {
  delays_puts = true;
  send_puts(100, 64);
  EXPECT_EQ(get_count, 1U);
  endpoint.time += 50s;
  EXPECT_TRUE(test::has_error(endpoint.session.check_timeouts(50s, 100s), Errc::timed_out,
                              "set o2ib.queue_depth"));
}

TEST(CreditProbes, AreAnsweredWithoutTheFabric) {
  Endpoint endpoint(local_nid, peer_nid, 8);
  endpoint.header_handler = [](const fabric::ReceivedHeader&) {
    ADD_FAILURE() << "the fabric would count the probe as a ping";
    return fabric::ReceiveAction{};
  };
  Message message{.type = Type::get_request,
                  .source = make_endpoint_id(peer_nid),
                  .destination = make_endpoint_id(local_nid)};
  CreditProbe::fill_request(message);
  ASSERT_TRUE(endpoint.session.receive(encode_message(message)));
  endpoint.flush();
  ASSERT_TRUE(decode(endpoint.device.queued.at(0).bytes, message));
  EXPECT_EQ(message.type, Type::get_done);
  EXPECT_EQ(message.cookie, CreditProbe::cookie);
  EXPECT_EQ(message.credits, 1);
}

}  // namespace
}  // namespace ulnet::o2ib::model
