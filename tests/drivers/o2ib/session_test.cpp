// Tests Session without a device: against a scripted peer, and as a pair under a seeded schedule.
#include <array>
#include <cerrno>
#include <format>
#include <utility>

#include "drivers/o2ib/model.hpp"
#include "support/nodes.hpp"
#include "support/seeds.hpp"

namespace ulnet::o2ib::model {
namespace {

using namespace std::chrono_literals;
using fabric::ReceiveAction;
using fabric::ReceivedHeader;
using test::has_error;
using test::make_pattern;
using wire::MessageType;

class ScriptedPeer : public testing::Test {
 protected:
  ScriptedPeer() {
    endpoint.header_handler = [](const ReceivedHeader&) { return ReceiveAction{}; };
    // Consecutive NOOPs show that this peer needs no credit probe.
    for (int count = 0; count < 2; ++count) {
      test::require_value(inject_message({.type = Type::noop}));
    }
  }
  void TearDown() override { endpoint.session.fail_all({}); }

  Result<void> inject_message(Message message, std::span<const std::byte> payload = {}) {
    message.source = make_endpoint_id(peer_nid);
    message.destination = make_endpoint_id(local_nid);
    return endpoint.session.receive(encode_message(message, payload));
  }
  static Message make_request(Type type, MessageType lnet_type, std::uint32_t payload_bytes = 0) {
    return {.type = type,
            .header = {.destination = local_nid,
                       .source = peer_nid,
                       .type = lnet_type,
                       .payload_bytes = payload_bytes},
            .cookie = 77};
  }

  /// Flushes the session, completes all work requests, and returns the messages sent.
  std::vector<Message> drain_output() {
    endpoint.flush();
    std::vector<Message> messages;
    for (WorkRequest& work : std::exchange(endpoint.device.queued, {})) {
      if (!work.remote) {
        EXPECT_TRUE(decode(work.bytes, messages.emplace_back()));
      } else if (!work.bytes.empty()) {
        writes.push_back(std::move(work));
      }
    }
    while (endpoint.device.complete_one()) endpoint.session.finish_completed_transfers();
    return messages;
  }
  Message expect_only(Type type) {
    const std::vector<Message> messages = drain_output();
    if (messages.size() != 1 || messages[0].type != type) {
      throw std::runtime_error(std::format("expected exactly one {}, got {} messages",
                                           get_type_name(type), messages.size()));
    }
    return messages[0];
  }
  SentMessage& send_put(std::size_t size) {
    SentMessage& message = endpoint.create_message(MessageType::put, make_pattern(size));
    endpoint.session.send(message);
    return message;
  }
  SentMessage& send_get(std::uint32_t size, const Nid& target = peer_nid) {
    SentMessage& message = endpoint.create_message(MessageType::get);
    message.header.destination = target;
    message.header.length = size;
    message.whole_reply = true;
    endpoint.session.send(message);
    return message;
  }

  Endpoint endpoint{local_nid, peer_nid, 8};
  std::vector<WorkRequest> writes;
};

TEST_F(ScriptedPeer, UsesRdmaFrom3977PayloadBytes) {
  send_put(3976);
  expect_only(Type::immediate);
  send_put(3977);
  expect_only(Type::put_request);
}

TEST_F(ScriptedPeer, SourceWritesExactlyTheSinkFragments) {
  const SentMessage& message = send_put(10000);
  const Message ack{.type = Type::put_ack,
                    .cookie = expect_only(Type::put_request).cookie,
                    .sink_cookie = 5,
                    .sink = {{{9, 0}, 100}, {{9, 1}, 0}, {{9, 0xffff'8000'0000'0000}, 4000}}};
  ASSERT_TRUE(inject_message(ack));
  const Message done = expect_only(Type::put_done);
  EXPECT_EQ(done.cookie, 5U);
  EXPECT_EQ(done.status, 4100);
  ASSERT_EQ(writes.size(), 2U);
  EXPECT_EQ(writes[1].remote.value().address, 0xffff'8000'0000'0000);
  EXPECT_EQ(writes[1].bytes, Bytes(&message.bytes[100], &message.bytes[4100]));
  EXPECT_TRUE(message.has_succeeded());
}

TEST_F(ScriptedPeer, PutNakIsSuccessUnlessStatusIsErrno) {
  for (const int status : {0, -ENOMEM}) {
    const SentMessage& message = send_put(5000);
    ASSERT_TRUE(inject_message({.type = Type::put_nak,
                                .cookie = expect_only(Type::put_request).cookie,
                                .status = status}));
    EXPECT_TRUE(message.is_complete);
    EXPECT_EQ(message.has_succeeded(), status == 0);
  }
}

TEST_F(ScriptedPeer, ReturnsPutRequestCreditOnlyAfterPutDone) {
  endpoint.header_handler = [this](const ReceivedHeader&) {
    return endpoint.make_receive_action(4500);
  };
  ASSERT_TRUE(inject_message(make_request(Type::put_request, MessageType::put, 9000)));
  const Message ack = expect_only(Type::put_ack);
  EXPECT_EQ(ack.credits, 0);
  EXPECT_EQ(ack.sink.at(0).size, 4500U);
  ASSERT_TRUE(inject_message({.type = Type::put_done, .cookie = ack.sink_cookie, .status = 4500}));
  EXPECT_FALSE(endpoint.get_received_messages().front().is_complete)
      << "the sink completed before its key was invalidated";
  send_put(1);
  EXPECT_EQ(expect_only(Type::immediate).credits, 1);
  EXPECT_TRUE(endpoint.get_received_messages().front().has_succeeded());
}

TEST_F(ScriptedPeer, AnswersGetWithoutReplyAndWithinSinkSize) {
  endpoint.header_handler = [this](const ReceivedHeader& received) {
    SentMessage& reply = endpoint.create_message(MessageType::reply, make_pattern(6000));
    reply.token = received.token;
    endpoint.session.send(reply);
    return ReceiveAction{.kind = ReceiveAction::Kind::done};
  };
  Message get_message = make_request(Type::get_request, MessageType::get);
  get_message.sink = {{{1, 0}, 5000}};
  ASSERT_TRUE(inject_message(get_message));
  EXPECT_EQ(expect_only(Type::get_done).status, 5000);
  EXPECT_EQ(writes.at(0).bytes.size(), 5000U);

  endpoint.header_handler = [](const ReceivedHeader&) { return ReceiveAction{}; };
  ASSERT_TRUE(inject_message(get_message));
  EXPECT_EQ(expect_only(Type::get_done).status, -ENODATA);
}

TEST_F(ScriptedPeer, UsesRdmaOnlyForLargeWholeReplyGetToNextHop) {
  endpoint.header_handler = [this](const ReceivedHeader& reply) {
    return endpoint.make_receive_action(reply.header.payload_bytes);
  };
  send_get(3976);
  expect_only(Type::immediate);
  send_get(5000, Nid({.type = NetType::tcp}, 7));
  expect_only(Type::immediate);
  send_get(5000).whole_reply = false;
  expect_only(Type::immediate);

  send_get(5000);
  const Message get_message = expect_only(Type::get_request);
  ASSERT_TRUE(
      inject_message({.type = Type::get_done, .cookie = get_message.cookie, .status = 4999}));
  drain_output();
  EXPECT_THAT(endpoint.get_received_messages().front().error.value().message,
              testing::HasSubstr("4999"));
}

TEST_F(ScriptedPeer, UsesLastCreditAndSendsResponsesWithoutCredit) {
  for (int count = 0; count < 9; ++count) send_put(1);
  EXPECT_EQ(drain_output().size(), 8U);
  ASSERT_TRUE(inject_message(make_request(Type::put_request, MessageType::put, 9000)));
  EXPECT_EQ(expect_only(Type::put_nak).status, 0);
  ASSERT_TRUE(inject_message({.type = Type::noop, .credits = 1}));
  expect_only(Type::immediate);
}

TEST_F(ScriptedPeer, SendsNoopToReturnCreditsOrAsKeepalive) {
  for (int count = 0; count < 4; ++count) {
    EXPECT_TRUE(drain_output().empty());
    ASSERT_TRUE(inject_message(make_request(Type::immediate, MessageType::put)));
  }
  EXPECT_EQ(expect_only(Type::noop).credits, 4);
  endpoint.time += 99s;
  EXPECT_TRUE(endpoint.session.check_timeouts(50s, 100s));
  EXPECT_TRUE(drain_output().empty());
  endpoint.time += 1s;
  EXPECT_TRUE(endpoint.session.check_timeouts(50s, 100s));
  EXPECT_EQ(expect_only(Type::noop).credits, 0);
}

TEST_F(ScriptedPeer, TimeoutErrorNamesThePendingStep) {
  for (int count = 0; count < 9; ++count) send_put(1);
  drain_output();
  endpoint.time += 49s;
  EXPECT_TRUE(endpoint.session.check_timeouts(50s, 100s));
  endpoint.time += 1s;
  EXPECT_TRUE(has_error(endpoint.session.check_timeouts(50s, 100s), Errc::timed_out,
                        "no send credit for 50 s"));

  send_put(5000);
  ASSERT_TRUE(inject_message({.type = Type::noop, .credits = 2}));
  drain_output();
  endpoint.time += 50s;
  EXPECT_TRUE(has_error(endpoint.session.check_timeouts(50s, 100s), Errc::timed_out,
                        "no PUT_ACK for 50 s"));
}

TEST_F(ScriptedPeer, ReportsEachProtocolViolation) {
  const auto is_rejected = [this](const Message& message, std::string_view expected_text) {
    return has_error(inject_message(message), Errc::protocol, expected_text);
  };
  send_put(5000);
  const std::uint64_t cookie = expect_only(Type::put_request).cookie;
  EXPECT_TRUE(is_rejected({.type = Type::put_done, .cookie = cookie}, "matches no transfer"));
  EXPECT_TRUE(is_rejected({.type = Type::get_done}, "matches no transfer"));
  EXPECT_TRUE(is_rejected({.type = Type::put_ack, .cookie = cookie, .sink = {{{}, ~0U}, {{}, 2}}},
                          "sink of 4294967297 bytes for a payload of 5000 bytes"));
  EXPECT_TRUE(is_rejected({.type = Type::connect_request}, "CONNREQ on an established connection"));
  EXPECT_TRUE(
      is_rejected(make_request(Type::put_request, MessageType::get), "expected PUT or REPLY"));
  Message routed = make_request(Type::get_request, MessageType::get);
  routed.header.destination = peer_nid;
  routed.sink = {{}};
  EXPECT_TRUE(is_rejected(routed, "to 192.0.2.2@o2ib, expected a GET to 192.0.2.1@o2ib"));
  for (int count = 0; count < 6; ++count) {
    ASSERT_TRUE(inject_message(make_request(Type::immediate, {})));
  }
  EXPECT_TRUE(is_rejected(make_request(Type::immediate, {}), "without a credit"));
  EXPECT_TRUE(has_error(endpoint.session.receive(encode_message({})), Errc::protocol,
                        "another connection"));
  EXPECT_TRUE(is_rejected({.type = Type::noop, .credits = 2}, "credit count of 2, which exceeds"));
}

/// Two endpoints that exchange PUTs and GETs in a random order, on devices with small queues.
class SessionPair {
 public:
  explicit SessionPair(test::Random& random)
      : random_(random),
        depth_(random.pick_value<std::uint16_t>({2, 3, 8, 32})),
        sides_{Side{.endpoint{local_nid, peer_nid, depth_}},
               Side{.endpoint{peer_nid, local_nid, depth_}}} {
    for (Side& side : sides_) {
      side.endpoint.device.queue_capacity = random.pick_value<std::size_t>({1, 3, 256});
      side.endpoint.device.max_open_sinks = random.pick_value<std::size_t>({1, 2, 100});
      side.endpoint.device.max_write_bytes = random.pick_value<std::size_t>({1500, 100'000});
      side.endpoint.header_handler = [this, &side](const ReceivedHeader& received) {
        return delay_or_handle(side, received);
      };
    }
  }

  void run(std::size_t step_count) {
    // Skewed probabilities make different queues fill up.
    std::vector<unsigned> choices;
    for (unsigned choice = 0; choice < 2 * step_kind_count; ++choice) {
      choices.insert(choices.end(), random_.pick_value<std::size_t>({1, 2, 10}), choice);
    }
    for (; step_count > 0; --step_count) {
      run_step(random_.pick_element(choices));
    }
  }

  /// Without new requests or timers, every message must complete and no credit may be lost.
  void run_to_idle() {
    for (bool made_progress = true; std::exchange(made_progress, false);) {
      for (unsigned choice = 2; choice < 2 * step_kind_count; ++choice) {
        made_progress |= run_step(choice);
      }
    }
    for (Side& side : sides_) {
      EXPECT_TRUE(side.endpoint.session.is_idle());
      EXPECT_EQ(side.endpoint.session.get_credits().get_send_credits() +
                    get_peer_side(side).endpoint.session.get_credits().get_outstanding_credits(),
                depth_);
      EXPECT_LT(2 * side.endpoint.session.get_credits().get_outstanding_credits(), depth_);
    }
    expect_all_complete(false);
  }

  void disconnect() {
    for (Side& side : sides_) side.endpoint.session.fail_all({.code = Errc::connection_lost});
    expect_all_complete(true);
  }

 private:
  enum class Step : std::uint8_t { start_request, flush, transmit, receive, complete, resume };
  static constexpr unsigned step_kind_count = 6;

  struct Side {
    Endpoint endpoint;
    std::deque<Bytes> unread{};
    std::deque<std::pair<ReceivedHeader, ReceivedMessage*>> delayed{};
  };
  Side& get_peer_side(const Side& side) { return sides_[&side == sides_.data() ? 1 : 0]; }

  /// `choice` selects a side and a Step. Returns false if that step had nothing to do.
  bool run_step(unsigned choice) {
    Side& side = sides_[choice % 2];
    switch (static_cast<Step>(choice / 2)) {
      case Step::start_request:
        start_request(side.endpoint);
        return true;
      case Step::flush:
        return side.endpoint.flush();
      case Step::transmit:
        return transmit(side);
      case Step::receive:
        if (side.unread.empty()) return false;
        test::require_value(side.endpoint.session.receive(side.unread.front()));
        side.unread.pop_front();
        return true;
      case Step::complete:
        if (!side.endpoint.device.complete_one()) return false;
        side.endpoint.session.finish_completed_transfers();
        side.endpoint.flush_requested = true;
        return true;
      case Step::resume:
        if (side.delayed.empty()) return false;
        std::swap(side.delayed.front(), random_.pick_element(side.delayed));
        side.delayed.front().second->complete(nullptr);
        side.delayed.front().first.receiver->resume(
            handle_header(side.endpoint, side.delayed.front().first));
        side.delayed.pop_front();
        return true;
    }
    std::unreachable();
  }

  void start_request(Endpoint& endpoint) {
    const auto size = random_.pick_value<std::uint32_t>({0, 64, 3976, 3977, 6000});
    const bool is_get = random_.is_one_in(2);
    SentMessage& message =
        is_get ? endpoint.create_message(MessageType::get)
               : endpoint.create_message(MessageType::put, Bytes(data_.data(), &data_[size]));
    message.header.length = size;
    message.whole_reply = is_get && random_.is_one_in(2);
    endpoint.session.send(message);
    if (random_.is_one_in(20)) message.payload.revoke();
  }

  bool transmit(Side& side) {
    if (side.endpoint.device.queued.empty()) return false;
    WorkRequest work = std::move(side.endpoint.device.queued.front());
    side.endpoint.device.queued.pop_front();
    Side& peer = get_peer_side(side);
    if (!work.remote) {
      peer.unread.push_back(std::move(work.bytes));
      EXPECT_LE(peer.unread.size(), (2U * depth_) + 2)
          << "unread messages exceed a kernel's receive buffers";
    } else if (!work.bytes.empty()) {
      Bytes& sink = peer.endpoint.device.open_sinks.at(work.remote->key);
      EXPECT_LE(work.remote->address + work.bytes.size(), sink.size());
      std::ranges::copy(work.bytes, &sink.at(work.remote->address));
    }
    return true;
  }

  ReceiveAction delay_or_handle(Side& side, const ReceivedHeader& received) {
    if (received.receiver == nullptr || !random_.is_one_in(4)) {
      return handle_header(side.endpoint, received);
    }
    ReceivedMessage& delayed_message = side.endpoint.create_sink(0);
    side.delayed.emplace_back(received, &delayed_message);
    return {.kind = ReceiveAction::Kind::delay, .incoming = &delayed_message};
  }

  ReceiveAction handle_header(Endpoint& endpoint, const ReceivedHeader& received) {
    const wire::Header& header = received.header;
    if (header.type == MessageType::reply) {
      return endpoint.make_receive_action(header.payload_bytes);
    }
    if (random_.is_one_in(10)) return {};
    if (header.type == MessageType::put) {
      return endpoint.make_receive_action(header.payload_bytes / (1 + random_.next_below(2)));
    }
    SentMessage& reply =
        endpoint.create_message(MessageType::reply, Bytes(data_.data(), &data_[header.length]));
    reply.token = received.token;
    endpoint.session.send(reply);
    return {.kind = ReceiveAction::Kind::done};
  }

  void expect_all_complete(bool was_disconnected) const {
    const auto is_expected = [was_disconnected](const CompletionState& state) {
      return state.is_complete &&
             (was_disconnected || !state.error || state.error->code == Errc::cancelled ||
              state.error->message == "the GET matched no region");
    };
    for (const Side& side : sides_) {
      EXPECT_EQ(side.endpoint.device.mapped_count, 0U);
      EXPECT_TRUE(std::ranges::all_of(side.endpoint.get_sent_messages(), is_expected));
      for (const ReceivedMessage& sink_message : side.endpoint.get_received_messages()) {
        EXPECT_TRUE(is_expected(sink_message));
        EXPECT_TRUE(
            sink_message.error || sink_message.bytes.empty() ||
            std::memcmp(sink_message.bytes.data(), data_.data(), sink_message.bytes.size()) == 0);
      }
    }
  }

  test::Random& random_;
  std::uint16_t depth_;
  const Bytes data_ = make_pattern(6001);
  std::array<Side, 2> sides_;
};

TEST(TwoSessions, NeverDeadlockAndConserveCredits) {
  test::for_each_seed(150, [](test::Random& random) {
    SessionPair pair(random);
    pair.run(1000);
    pair.run_to_idle();
  });
}

TEST(TwoSessions, CompleteEveryMessageOnceOnDisconnect) {
  test::for_each_seed(150, [](test::Random& random) {
    SessionPair pair(random);
    pair.run(random.next_below(500));
    pair.disconnect();
  });
}

}  // namespace
}  // namespace ulnet::o2ib::model
