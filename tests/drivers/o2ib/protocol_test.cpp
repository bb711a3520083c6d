// Tests the wire format and connection negotiation.
#include <algorithm>
#include <bit>
#include <string>

#include "drivers/o2ib/model.hpp"
#include "support/seeds.hpp"

namespace ulnet::o2ib::model {
namespace {

using test::has_error;
using test::parse_nid;
using test::require_value;
using testing::HasSubstr;

Bytes from_hex(const std::string& text) {
  Bytes bytes;
  for (std::size_t offset = 0; offset < text.size(); offset += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoul(text.substr(offset, 2), nullptr, 16)));
  }
  return bytes;
}

// Captured between two kernels, 192.0.2.12@o2ib and 192.0.2.11@o2ib.
const std::string host12_id = "0c0200c000000500fd98813a19640600";
const std::string host11_id = "0b0200c000000500576f8d3a19640600";
const std::string header_to_host11 = "0b0200c0000005000c0200c0000005003930000039300000";
const Bytes connect_request = from_hex("911be90b1200c0003800000000000000" + host12_id +
                                       "0b0200c00000050000000000000000000800010100100000");
const Bytes connect_ack =
    from_hex("911be90b1200c1003800000000000000" + host11_id + host12_id + "0800010100100000");
const Bytes ping =
    from_hex("911be90b1200d1007800000000000000" + host12_id + host11_id + header_to_host11 +
             "0200000000000000cda1c4898c02f718091c0000000000000000000000000080"
             "0000000000000000780f000000000000");
const Bytes put_request =
    from_hex("911be90b1200d2038000000000000000" + host12_id + host11_id + header_to_host11 +
             "0100000000200000ffffffffffffffffffffffffffffffff"
             "020000000000c32d000000000000000034000000000000002800000000000000");
const Bytes get_request =
    from_hex("911be90b1200d6009400000000000000" + host12_id + host11_id + header_to_host11 +
             "0200000000000000cda1c4898c02f7181125000000000000040000000000c32d"
             "340000000000000000000100000000002900000000000000"
             "23240000010000000000010000b040d51e5440ff");
const Bytes put_ack = from_hex("911be90b1200d4005400000000000000" + host11_id + host12_id +
                               "28000000000000001200000000000000"
                               "a912000001000000002000000080a655e02342ff");
const Bytes put_done = from_hex("911be90b1200d5003c00000000000000" + host12_id + host11_id +
                                "120000000000000000200000");
const std::vector<Bytes> captured_messages{connect_request, connect_ack, ping,    put_request,
                                           get_request,     put_ack,     put_done};

Message parse_message(const Bytes& bytes) {
  Message message;
  EXPECT_TRUE(decode(bytes, message));
  return message;
}

std::string get_decode_error(const Bytes& bytes) {
  Message message;
  const auto result = decode(bytes, message);
  return result ? "" : result.error().message;
}

Bytes patch_u32(Bytes bytes, std::size_t offset, std::uint32_t value) {
  wire::Writer(&bytes[offset]).write_u32(value);
  return bytes;
}

TEST(O2ibWire, RoundTripsKernelMessages) {
  for (const Bytes& bytes : captured_messages) {
    EXPECT_EQ(encode_message(parse_message(bytes)), bytes);
  }
  EXPECT_EQ(parse_message(connect_request).parameters.max_fragment_count, 257);
  EXPECT_EQ(parse_message(ping).header.length, 3960U);
  EXPECT_EQ(parse_message(put_request).credits, 3);
  EXPECT_EQ(parse_message(put_request).cookie, parse_message(put_ack).cookie);
  EXPECT_EQ(parse_message(put_ack).sink_cookie, parse_message(put_done).cookie);
  EXPECT_EQ(parse_message(put_done).status, 8192);
  const Fragment sink = parse_message(get_request).sink.at(0);
  EXPECT_EQ(sink.size, 65536U);
  EXPECT_EQ(sink.remote.key, 0x2423U);
  EXPECT_EQ(sink.remote.address, 0xff40541ed540b000);
}

TEST(O2ibWire, SwapsBigEndianFieldsExceptCookieAndLnetHeader) {
  Bytes swapped = get_request;
  auto field = swapped.begin();
  // A negative size marks bytes that are not swapped.
  for (const int size : {4, 2, 1, 1, 4, 4, 8, 8, 8, 8, -72, -8, 4, 4, 4, 8}) {
    if (size > 0) std::reverse(field, field + size);
    field += std::abs(size);
  }
  EXPECT_EQ(encode_message(parse_message(swapped)), get_request);
}

TEST(O2ibWire, AcceptsSignedAndUnsignedChecksums) {
  for (const bool is_signed : {false, true}) {
    std::uint32_t sum = 0;
    for (const std::byte byte : put_done) {
      const auto value = std::to_integer<std::uint32_t>(byte);
      sum = std::rotl(sum, 1) + value - (is_signed && value > 127 ? 256 : 0);
    }
    EXPECT_EQ(get_decode_error(patch_u32(put_done, 12, sum)), "");
    EXPECT_THAT(get_decode_error(patch_u32(put_done, 12, sum + 1)), HasSubstr("checksum"));
  }
}

TEST(O2ibWire, ValidatesLengthsAndCounts) {
  EXPECT_THAT(get_decode_error(patch_u32(ping, 0, 1)), HasSubstr("magic 0x00000001"));
  EXPECT_THAT(get_decode_error(patch_u32(ping, 4, 0xd10011)), HasSubstr("version 0x11"));
  EXPECT_THAT(get_decode_error(patch_u32(ping, 4, 0xd80012)), HasSubstr("unknown type 0xd8"));
  EXPECT_THAT(get_decode_error(patch_u32(ping, 8, 119)), HasSubstr("length 119"));
  EXPECT_THAT(get_decode_error(patch_u32(ping, 8, 121)), HasSubstr("length 121"));
  EXPECT_THAT(get_decode_error(patch_u32(ping, 76, 1)), HasSubstr("payload length of 1 in"));
  EXPECT_THAT(get_decode_error(patch_u32(put_ack, 68, 0)), HasSubstr("fragment count of 0"));
  EXPECT_THAT(get_decode_error(patch_u32(put_ack, 68, 2)),
              HasSubstr("count of 2 in a message that holds 1"));
  EXPECT_EQ(get_decode_error(
                encode_message({.type = Type::get_request, .sink = std::vector<Fragment>(257)})),
            "");
  EXPECT_NE(get_decode_error(
                encode_message({.type = Type::get_request, .sink = std::vector<Fragment>(258)})),
            "");
}

TEST(O2ibWire, DecodesCorruptMessagesWithinBounds) {
  test::for_each_seed(3000, [](test::Random& random) {
    Bytes corrupted = random.pick_element(captured_messages);
    for (int count = 0; count < 3; ++count) {
      random.pick_element(corrupted) = std::byte(random.next_bits());
    }
    const Bytes truncated(corrupted.begin(),
                          corrupted.end() - random.pick_value({0, 0, 1, 12, 50}));
    Message message;
    if (decode(truncated, message)) {
      EXPECT_LE(encode_message(message, message.payload).size(), truncated.size());
    }
  });
}

class Negotiation : public testing::Test {
 protected:
  [[nodiscard]] auto send_request(std::uint16_t port = 1023,
                                  std::uint32_t address = 0xc0000201) const {
    return validate_connect_request(
        listener_config, encode_private_data(Type::connect_request, offer), address, port);
  }
  /// Sends a request that must be rejected, and returns the resulting failure on the active side.
  ConnectionFailure expect_rejection(std::uint16_t port = 1023) {
    const auto setup = send_request(port);
    if (setup) {
      throw std::runtime_error("the connection request was accepted, expected a rejection");
    }
    const Rejection rejection = decode_rejection(encode(setup.error().rejection)).value();
    return handle_rejection(rejection, port < 1024, offer.parameters);
  }

  ListenerConfig listener_config{.nids = {peer_nid}, .incarnation = 9, .max_queue_depth = 16};
  ConnectionSetup offer{
      .local = make_endpoint_id(local_nid),
      .peer = {.packed_nid = wire::pack_nid(peer_nid)},
      .parameters = {.queue_depth = 8, .max_fragment_count = offered_fragment_count}};
};

TEST_F(Negotiation, ConnectAckMatchesKernelCapture) {
  listener_config.nids = {parse_nid("192.0.2.11@o2ib1"), parse_nid("192.0.2.11@o2ib")};
  listener_config.incarnation = parse_message(connect_ack).source.incarnation;
  const ConnectionSetup setup =
      validate_connect_request(listener_config, connect_request, 0, 1023).value();
  EXPECT_EQ(encode_private_data(Type::connect_ack, setup), connect_ack);
}

TEST_F(Negotiation, LowersExcessiveQueueDepthAndReportsBothValues) {
  offer.parameters.queue_depth = 64;
  EXPECT_THAT(send_request().error().message,
              testing::ContainsRegex("requested queue depth 64.*queue depth 16"));
  EXPECT_TRUE(expect_rejection().is_transient);
  Bytes padded = encode_private_data(Type::connect_ack, send_request().value());
  padded.resize(196);
  EXPECT_EQ(require_value(validate_connect_ack(offer, padded)).parameters.queue_depth, 16);

  listener_config.max_queue_depth = 1;
  const ConnectionFailure failure = expect_rejection();
  EXPECT_FALSE(failure.is_transient);
  EXPECT_THAT(failure.error.message, testing::ContainsRegex("depth 16.*limits are queue depth 1,"));

  listener_config.max_queue_depth = 10;
  listener_config.clamps_queue_depth = true;
  EXPECT_EQ(send_request().value().parameters.queue_depth, 10);
}

TEST_F(Negotiation, AdoptsPeerFragmentCountEvenIfLarger) {
  const Rejection rejection{.reason = RejectReason::fragments,
                            .limits = {.max_fragment_count = 257}};
  EXPECT_TRUE(handle_rejection(rejection, true, offer.parameters).is_transient);
  EXPECT_EQ(offer.parameters.max_fragment_count, 257);
  EXPECT_FALSE(handle_rejection(rejection, true, offer.parameters).is_transient);
}

TEST_F(Negotiation, RaceStaleAndEarlyRejectionsAreTransient) {
  for (const RejectReason reason :
       {RejectReason::connection_race, RejectReason::stale, RejectReason::early}) {
    EXPECT_TRUE(handle_rejection({.reason = reason}, true, offer.parameters).is_transient);
  }
  offer.peer.incarnation = 8;
  EXPECT_EQ(send_request().error().rejection.reason, RejectReason::stale);
  EXPECT_EQ(send_request().error().rejection.incarnation, 9U);
  EXPECT_THAT(handle_rejection({.version = 0x11}, true, offer.parameters).error.message,
              HasSubstr("version 0x11, expected 0x12"));
}

TEST_F(Negotiation, UnprivilegedPortRequiresAcceptAllAndMatchingAddress) {
  EXPECT_EQ(expect_rejection(40000).error.code, Errc::source_port_refused);
  listener_config.accept = Accept::all;
  EXPECT_TRUE(send_request(40000));
  EXPECT_THAT(send_request(40000, 7).error().message,
              HasSubstr("source NID 192.0.2.1@o2ib is invalid"));
}

TEST_F(Negotiation, RejectsOtherNetAsWrongNid) {
  listener_config.nids = {parse_nid("192.0.2.2@o2ib3")};
  EXPECT_EQ(expect_rejection().error.code, Errc::wrong_nid);
}

TEST_F(Negotiation, RejectsConnectAckAboveOfferOrForOtherEndpoint) {
  ConnectionSetup accepted_setup = send_request().value();
  accepted_setup.parameters.queue_depth = 9;
  EXPECT_TRUE(
      has_error(validate_connect_ack(offer, encode_private_data(Type::connect_ack, accepted_setup)),
                Errc::protocol, "CONNACK with queue depth 9"));
  EXPECT_TRUE(has_error(validate_connect_ack(offer, connect_ack), Errc::protocol,
                        "CONNACK for 192.0.2.12@o2ib"));
}

}  // namespace
}  // namespace ulnet::o2ib::model
