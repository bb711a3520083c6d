// Wire encoding of NIDs, headers and ping buffers. Expected bytes follow the protocol's tables.
#include <ulnet/format.hpp>

#include "support/results.hpp"
#include "support/seeds.hpp"
#include "wire/header.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::test {
namespace {

using Bytes = std::vector<std::byte>;
using wire::Header;
using wire::MessageType;
using wire::NidForm;

Bytes parse_hex(std::string digits) {
  std::erase(digits, ' ');
  Bytes bytes;
  for (std::size_t offset = 0; offset < digits.size(); offset += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(offset, 2), nullptr, 16)));
  }
  return bytes;
}

Bytes encode_to_bytes(const Nid& value, NidForm form) {
  Bytes bytes(wire::get_nid_size(form), std::byte{0xee});
  wire::Writer(bytes.data()).write_nid(value, form);
  return bytes;
}

Bytes encode_to_bytes(const Header& header, NidForm form) {
  Bytes bytes(wire::get_header_size(form), std::byte{0xee});
  wire::Writer out(bytes.data());
  wire::encode(header, form, out);
  EXPECT_EQ(out.get_position(), bytes.data() + bytes.size());
  return bytes;
}

class SeededTest : public testing::Test {
 protected:
  std::uint64_t pick_u64() { return random_.next_bits(); }
  std::uint32_t pick_u32() { return static_cast<std::uint32_t>(pick_u64()); }
  bool pick_bool() { return random_.is_one_in(2); }

  Nid pick_nid(bool large) {
    const Net net{.type = pick_bool() ? NetType::tcp : NetType::o2ib,
                  .number = static_cast<std::uint16_t>(pick_u32())};
    return large ? Nid(net, {pick_u32(), pick_u32(), pick_u32(), pick_u32()})
                 : Nid(net, pick_u32());
  }

  /// The primary NID is first, followed by the others in ping buffer order.
  PeerInfo pick_peer_info() {
    PeerInfo node{.primary = pick_nid(pick_bool()),
                  .multi_rail = pick_bool(),
                  .discovery = pick_bool(),
                  .routing = pick_bool(),
                  .sequence = pick_u32()};
    node.interfaces.push_back({.nid = node.primary, .up = pick_bool()});
    for (const bool large : {false, true}) {
      for (std::uint32_t count = pick_u32() % 4; count > 0; --count) {
        node.interfaces.push_back({.nid = pick_nid(large), .up = pick_bool()});
      }
    }
    return node;
  }

 private:
  Random random_{get_environment_number("ULNET_FIRST_SEED", 1)};
};

using NidBytes = SeededTest;
using HeaderBytes = SeededTest;
using PingBuffer = SeededTest;

TEST_F(NidBytes, EncodesNarrowLittleEndianAndLargeBigEndian) {
  EXPECT_EQ(encode_to_bytes(parse_nid("10.0.0.1@o2ib3"), NidForm::narrow),
            parse_hex("0100000a 03000500"));
  EXPECT_EQ(encode_to_bytes(Nid::loopback(), NidForm::narrow), parse_hex("00000000 00000900"));
  EXPECT_EQ(encode_to_bytes(Nid{}, NidForm::narrow), parse_hex("ffffffff ffffffff"));
  EXPECT_EQ(encode_to_bytes(parse_nid("10.0.0.1@o2ib3"), NidForm::large),
            parse_hex("00050003 0a000001 00000000 00000000 00000000"));
  EXPECT_EQ(encode_to_bytes(parse_nid("fd00::1@tcp1"), NidForm::large),
            parse_hex("0c020001 fd000000 00000000 00000000 00000001"));
}

TEST_F(NidBytes, DecodesInvalidSizeAsWildcard) {
  const Bytes bytes = parse_hex("0d020001 fd000000 00000000 00000000 00000001");
  EXPECT_EQ(wire::Reader(bytes.data()).read_nid(NidForm::large), Nid{});
}

TEST_F(NidBytes, RoundTripsAndSortsInByteOrder) {
  for (int round = 0; round < 1000; ++round) {
    const Nid one = pick_nid(pick_bool());
    const Nid other = pick_nid(pick_bool());
    const Bytes bytes = encode_to_bytes(one, NidForm::large);
    ASSERT_EQ(wire::Reader(bytes.data()).read_nid(NidForm::large), one);
    ASSERT_EQ(parse_nid(to_string(one)), one);
    ASSERT_EQ(one < other, bytes < encode_to_bytes(other, NidForm::large)) << one << " " << other;
  }
}

TEST_F(HeaderBytes, EncodesFieldOffsetsPerMessageType) {
  Header header{.destination = {parse_nid("192.0.2.1@tcp"), 0x11},
                .source = {parse_nid("192.0.2.2@tcp1"), 0x22},
                .payload_bytes = 0x33,
                .handle = {.first = 0x44, .second = 0x55},
                .match_bits = 0x66,
                .header_data = 0x77,
                .portal = 0x08,
                .offset = 0x99,
                .length = 0xaa};
  for (const auto& [type, expected_tail] :
       std::initializer_list<std::pair<MessageType, const char*>>{
           {MessageType::ack, "6600000000000000 aa000000 00000000 00000000 00000000"},
           {MessageType::put, "6600000000000000 77000000 00000000 08000000 99000000"},
           {MessageType::get, "6600000000000000 08000000 99000000 aa000000 00000000"},
           {MessageType::reply, "0000000000000000 00000000 00000000 00000000 00000000"}}) {
    header.type = type;
    EXPECT_EQ(
        encode_to_bytes(header, NidForm::narrow),
        parse_hex(std::format("010200c000000200 020200c001000200 11000000 22000000 {:02}000000 "
                              "33000000 4400000000000000 5500000000000000 {}",
                              static_cast<int>(type), expected_tail)));
  }
}

TEST_F(HeaderBytes, RoundTripsInBothNidForms) {
  Header decoded;  // Reused, as a connection reuses it.
  for (int round = 0; round < 1000; ++round) {
    const bool large = pick_bool();
    const auto type = static_cast<MessageType>(pick_u32() % 4);
    const bool request = type == MessageType::put || type == MessageType::get;
    const Header header{
        .destination = {pick_nid(large && pick_bool()), pick_u32()},
        .source = {pick_nid(large && pick_bool()), pick_u32()},
        .type = type,
        .payload_bytes = pick_u32(),
        .handle = {.first = pick_u64(), .second = pick_u64()},
        .match_bits = type != MessageType::reply ? pick_u64() : 0,
        .header_data = type == MessageType::put ? pick_u64() : 0,
        .portal = request ? pick_u32() : 0,
        .offset = request ? pick_u32() : 0,
        .length = type == MessageType::get || type == MessageType::ack ? pick_u32() : 0};
    const NidForm form = large ? NidForm::large : NidForm::narrow;
    wire::decode(encode_to_bytes(header, form).data(), form, decoded);
    ASSERT_TRUE(decoded == header) << "round " << round;
  }
}

TEST_F(HeaderBytes, RejectsValuesJustPastEachLimit) {
  const auto validate = [](MessageType type, std::uint32_t payload_bytes,
                           Nid source = Nid::loopback()) {
    return wire::validate_header({.destination = Nid::loopback(),
                                  .source = source,
                                  .type = type,
                                  .payload_bytes = payload_bytes});
  };
  EXPECT_STREQ(validate(MessageType::put, 1U << 20U), nullptr);
  EXPECT_STREQ(validate(MessageType::reply, (1U << 20U) + 1), "a payload of more than 1 MiB");
  EXPECT_STREQ(validate(MessageType::ack, 1), "a payload on an ACK or a GET");
  EXPECT_STREQ(validate(MessageType{4}, 0), "a message of unknown type");
  EXPECT_STREQ(validate(MessageType::get, 0, Nid{}), "an invalid NID");
}

Bytes make_default_ping_buffer() {
  return parse_hex(
      "676e6970 1e000000 39300000 02000000"
      "0000000000000900 07000000 00000000"
      "0b0200c000000200 dec0aa15 00000000");
}

TEST_F(PingBuffer, MatchesKernelEncodingForDefaultNode) {
  const Nid primary = parse_nid("192.0.2.11@tcp");
  const PeerInfo node{.primary = primary,
                      .interfaces = {{primary}},
                      .multi_rail = true,
                      .discovery = true,
                      .sequence = 7};
  EXPECT_EQ(wire::encode_ping_buffer(node), make_default_ping_buffer());
  EXPECT_EQ(require_value(wire::decode_ping_buffer(make_default_ping_buffer())), node);
}

TEST_F(PingBuffer, AcceptsBigEndianUnknownFeaturesAndTrailingBytes) {
  const PeerInfo node = require_value(
      wire::decode_ping_buffer(parse_hex("70696e67 800000ea 00003039 00000002"
                                         "0009000000000000 00000007 00000048"
                                         "0011000300000abc deadface 00000000"
                                         "15aac0de 0c020001 fd000000 00000000 00000000 00000001"
                                         "00000001 ffff")));
  const Nid large = parse_nid("fd00::1@tcp1");
  const Nid unknown({.type = NetType{17}, .number = 3}, 0xabc);
  EXPECT_EQ(node, (PeerInfo{.primary = large,
                            .interfaces = {{large}, {.nid = unknown, .up = false}},
                            .multi_rail = true,
                            .routing = true,
                            .sequence = 7}));
}

TEST_F(PingBuffer, ReportsReasonForInvalidBuffer) {
  const auto rejected = [](std::size_t offset, std::uint8_t value, const char* reason) {
    Bytes bytes = make_default_ping_buffer();
    bytes[offset] = std::byte{value};
    return has_error(wire::decode_ping_buffer(bytes), Errc::protocol, reason);
  };
  EXPECT_TRUE(rejected(0, 0, "magic is 0x70696e00, expected 0x70696e67"));
  EXPECT_TRUE(rejected(4, 0x1c, "features 0x1c lack the interface status bit"));
  EXPECT_TRUE(rejected(4, 0x3e, "declared size 0 is less than the 48 bytes"));
  EXPECT_TRUE(rejected(12, 0, "NID count is 0"));
  EXPECT_TRUE(rejected(12, 3, "truncated to 48 of 64 bytes"));
  EXPECT_TRUE(rejected(15, 0xff, "exceeds the maximum of 98336 bytes"));
  EXPECT_TRUE(rejected(22, 2, "first NID is 0.0.0.0@tcp, expected 0@lo"));
}

TEST_F(PingBuffer, RoundTripsAndHeaderEncodesLength) {
  for (int round = 0; round < 300; ++round) {
    const PeerInfo node = pick_peer_info();
    const Bytes bytes = wire::encode_ping_buffer(node);
    ASSERT_EQ(require_value(wire::decode_ping_buffer(bytes)), node) << "round " << round;
    ASSERT_EQ(require_value(wire::get_ping_buffer_size(std::span(bytes).first(32))), bytes.size());
    ASSERT_FALSE(wire::decode_ping_buffer(std::span(bytes).first(pick_u32() % bytes.size())));
  }
}

// Under AddressSanitizer this also checks for out-of-bounds reads.
TEST_F(PingBuffer, CorruptBufferYieldsErrorOrValidNids) {
  int rejected = 0;
  for (int round = 0; round < 5000; ++round) {
    Bytes bytes = wire::encode_ping_buffer(pick_peer_info());
    for (int mutation = 0; mutation < 3; ++mutation) {
      bytes[pick_u32() % bytes.size()] = static_cast<std::byte>(pick_u32());
    }
    const auto node = wire::decode_ping_buffer(bytes);
    rejected += node ? 0 : 1;
    for (const auto& interface : node.value_or(PeerInfo{}).interfaces) {
      ASSERT_FALSE(interface.nid.is_any());
      ASSERT_LE(interface.nid.address_bytes(), 16U);
      ASSERT_LT(to_string(interface.nid).size(), 64U);
    }
  }
  EXPECT_GT(rejected, 500);
  EXPECT_LT(rejected, 4500);
}

}  // namespace
}  // namespace ulnet::test
