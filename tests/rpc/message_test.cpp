// Serialization and parsing of messages and their contents, with no network.
#include "rpc/wire/message.hpp"

#include <gmock/gmock.h>

#include "rpc/wire/adaptive_timeout.hpp"
#include "rpc/wire/connect.hpp"
#include "support/results.hpp"
#include "support/seeds.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;
using test::has_error;
using test::require_value;
using Buffer = std::vector<std::byte>;

struct Point {
  std::int16_t x = 0;
  bool visible = false;
  double weight = 0;
  std::array<std::uint32_t, 2> tags{};
  auto fields() { return std::tie(x, visible, padding<1>, weight, tags); }
  friend bool operator==(const Point&, const Point&) = default;
};

struct Shape {
  std::string name;
  std::vector<Point> points;
  std::uint64_t id = 0;
  auto buffers() { return std::tie(name, padding<0>, points, id); }
  friend bool operator==(const Shape&, const Shape&) = default;
};

Shape make_example_shape() {
  return {.name = std::string("with\0NUL", 8),
          .points = {{-2, true, 0.5, {1, 0x01020304}}, {3, false, -1, {}}},
          .id = 0x1122334455667788};
}

template <class T>
Buffer encode(const T& contents, const Body& body = {}) {
  MessageBuffer buffer;
  buffer.write(Contents(std::vector<std::uint8_t>(600, 0xee)));  // Dirties the reused memory.
  buffer.write(Contents(contents));
  buffer.write_headers({}, body);
  return {buffer.get_bytes().begin(), buffer.get_bytes().end()};
}

template <class T>
Result<T> decode(const Buffer& bytes) {
  Message message;
  if (const char* violation = message.parse(bytes)) return fail(Errc::protocol, violation);
  return detail::decode<T>(message.contents);
}

Buffer replace_word(Buffer bytes, std::size_t offset, std::uint32_t word) {
  pack(bytes.data() + offset, word);
  return bytes;
}

TEST(Message, MatchesLustreLayoutAndZeroesPadding) {
  const Buffer bytes =
      encode(ConnectRequest{}, {.opcode = 250, .connection_count = 7, .bulk_match_bits = 9});
  std::vector<std::uint32_t> expected((56 + 184 + 40 + 40 + 8 + 192) / 4);
  const auto set_word = [&expected](std::size_t offset, std::uint32_t word) {
    expected[offset / 4] = word;
  };
  set_word(0, 6);
  set_word(8, 0x0bd00bd3);
  for (std::size_t offset = 32; const std::uint32_t size : {184U, 39U, 39U, 8U, 192U, 0U}) {
    set_word(std::exchange(offset, offset + 4), size);
  }
  set_word(56 + 8, 4711);
  set_word(56 + 12, 3);
  set_word(56 + 16, 250);
  set_word(56 + 64, 7);
  set_word(56 + 120, 9);
  EXPECT_THAT(std::as_bytes(std::span(expected)), testing::ElementsAreArray(bytes));
}

TEST(Message, RoundTripsEveryBufferType) {
  EXPECT_EQ(require_value(decode<Shape>(encode(make_example_shape()))), make_example_shape());
  EXPECT_EQ(require_value(decode<Shape>(encode(Shape{}))), Shape{});
  EXPECT_EQ(require_value(decode<std::string>(encode(std::string_view("12345678")))), "12345678");
}

TEST(Message, ParsesBigEndianByteOrder) {
  const Shape shape = make_example_shape();
  Buffer bytes = encode(shape);
  constexpr auto big = std::endian::big;
  const std::array<std::uint32_t, 5> lengths{184, 9, 0, 40, 8};
  pack(pack(pack(bytes.data(), std::uint32_t{5}, big), Header{.max_reply_bytes = 77}, big), lengths,
       big);
  pack(bytes.data() + 56, Body{.handle = 5, .status = -2, .bulk_match_bits = 0x100000002}, big);
  std::byte* const points = bytes.data() + 56 + 184 + 16;
  pack(pack(pack(points, shape.points[0], big), shape.points[1], big), shape.id, big);
  ASSERT_EQ(bytes[8], std::byte{0x0b});
  ASSERT_EQ(bytes.back(), std::byte{0x88});

  Message message;
  ASSERT_EQ(message.parse(bytes), nullptr);
  EXPECT_EQ(message.header.max_reply_bytes, 77U);
  EXPECT_EQ(message.body.status, -2);
  EXPECT_EQ(message.body.bulk_match_bits, 0x100000002U);
  EXPECT_EQ(require_value(detail::decode<Shape>(message.contents)), shape);
}

TEST(Message, AcceptsShortBodyOfLustre212) {
  Buffer bytes = replace_word(encode(std::uint64_t{42}), 32, 152);
  bytes.erase(bytes.begin() + 40 + 152, bytes.begin() + 40 + 184);
  EXPECT_EQ(require_value(decode<std::uint64_t>(bytes)), 42U);
}

TEST(Message, AcceptsExtendedTypes) {
  EXPECT_EQ(require_value(decode<std::int16_t>(encode(Point{.x = 9}))), 9);
  EXPECT_EQ(require_value(decode<std::string>(encode(make_example_shape()))),
            make_example_shape().name);
  EXPECT_EQ(require_value(decode<std::string>(encode(Nothing{}))), "");
  EXPECT_TRUE(has_error(decode<Point>(encode(std::int16_t{9})), Errc::protocol, "buffer 1"));
  EXPECT_TRUE(has_error(decode<std::string>(encode(~0U)), Errc::protocol, "4 bytes"));
  EXPECT_TRUE(has_error(decode<std::vector<Point>>(encode(~0U)), Errc::protocol, "4 bytes"));
}

TEST(Message, ReadsAbsentAndShortBuffers) {
  using MaybePoint = std::optional<Point>;
  EXPECT_EQ(require_value(decode<MaybePoint>(encode(MaybePoint(Point{.x = 9})))), Point{.x = 9});
  EXPECT_EQ(require_value(decode<MaybePoint>(encode(MaybePoint()))), std::nullopt);
  EXPECT_EQ(require_value(decode<MaybePoint>(encode(Nothing{}))), std::nullopt);
  EXPECT_TRUE(has_error(decode<MaybePoint>(encode(std::int16_t{9})), Errc::protocol, "2 bytes"));

  using Extended = ZeroExtended<Point>;
  const Point point = make_example_shape().points[0];
  EXPECT_EQ(require_value(decode<Extended>(encode(Extended{point}))).value, point);
  EXPECT_EQ(require_value(decode<Extended>(encode(std::int16_t{9}))).value, Point{.x = 9});
  EXPECT_EQ(require_value(decode<Extended>(encode(Nothing{}))).value, Point{});
}

TEST(Message, RoundTripsStringLists) {
  using List = std::vector<std::string>;
  for (const List& list : {List{}, List{""}, List{"a", "", std::string("with\0NUL", 8)}}) {
    EXPECT_EQ(require_value(decode<List>(encode(list))), list);
  }
  EXPECT_TRUE(has_error(decode<List>(encode(1U)), Errc::protocol, "4 bytes"));
  EXPECT_TRUE(has_error(decode<List>(encode(std::int16_t{})), Errc::protocol, "2 bytes"));
}

TEST(Message, ReportsMalformedField) {
  const Buffer valid_bytes = encode(make_example_shape());
  const auto decode_shape = [](const Buffer& bytes) { return decode<Shape>(bytes); };
  EXPECT_TRUE(has_error(decode_shape(Buffer(31)), Errc::protocol, "shorter than a header"));
  EXPECT_TRUE(has_error(decode_shape(replace_word(valid_bytes, 8, 0x0bd00bd0)), Errc::protocol,
                        "lm_magic"));
  EXPECT_TRUE(
      has_error(decode_shape(replace_word(valid_bytes, 4, 1)), Errc::protocol, "signed or sealed"));
  EXPECT_TRUE(has_error(decode_shape(replace_word(valid_bytes, 0, 0)), Errc::protocol,
                        "lm_bufcount is not from 1 to 32"));
  EXPECT_TRUE(has_error(decode_shape(replace_word(valid_bytes, 0, 33)), Errc::protocol,
                        "lm_bufcount is not from 1 to 32"));
  EXPECT_TRUE(has_error(decode_shape(replace_word(valid_bytes, 32, ~0U)), Errc::protocol,
                        "inside ptlrpc_body"));
  EXPECT_TRUE(has_error(decode_shape(replace_word(valid_bytes, 32, 151)), Errc::protocol,
                        "shorter than 152 bytes"));
  EXPECT_TRUE(
      has_error(decode_shape(replace_word(valid_bytes, 56 + 12, 2)), Errc::protocol, "pb_version"));
  for (std::size_t size = 0; size < valid_bytes.size(); ++size) {
    EXPECT_FALSE(decode_shape(Buffer(valid_bytes.data(), valid_bytes.data() + size))) << size;
  }
}

TEST(Message, KeepsBuffersWithinBounds) {
  const Buffer valid_bytes = encode(make_example_shape());
  test::for_each_seed(3000, [&](test::Random& random) {
    Buffer bytes =
        replace_word(valid_bytes, 4 * random.next_below(14),
                     random.pick_value<std::uint32_t>({0, 1, 7, 32, 150, 300, ~0U, ~7U}));
    bytes.resize(bytes.size() - (random.is_one_in(2) ? random.next_below(80) : 0));
    Message message;
    if (message.parse(bytes) != nullptr) return;
    while (message.contents.count > 0) {
      const Bytes buffer = message.contents.next_buffer();
      ASSERT_LE(buffer.data() + buffer.size(), bytes.data() + bytes.size());
    }
  });
}

TEST(Message, ChecksumsEarlyReplyWithUninvertedCrc) {
  MessageBuffer buffer;
  buffer.write(Contents(Nothing{}));
  buffer.write_headers({}, {.type = MessageType::reply});
  buffer.write_checksum();
  Message message;
  ASSERT_EQ(message.parse(buffer.get_bytes()), nullptr);
  EXPECT_EQ(message.header.checksum, ~0x0e4710d8U);  // zlib's CRC-32 of that body
  EXPECT_TRUE(message.has_valid_checksum());
  const Buffer changed =
      replace_word({buffer.get_bytes().begin(), buffer.get_bytes().end()}, 40 + 68, 600);
  ASSERT_EQ(message.parse(changed), nullptr);
  EXPECT_FALSE(message.has_valid_checksum());
}

TEST(AdaptiveTimeout, TracksMaximumOfLastTenMinutes) {
  Instant now = Instant{} + 1h;
  AdaptiveTimeout estimate(Seconds{5});
  EXPECT_EQ(estimate.get(), 5s);
  estimate.record(Seconds{1}, now);
  EXPECT_EQ(estimate.get(), 1s);
  estimate.record(Seconds{40}, now);
  estimate.record(Seconds{2}, now += 440s);
  EXPECT_EQ(estimate.get(), 40s);
  estimate.record(Seconds{1}, now += 310s);
  EXPECT_EQ(estimate.get(), 2s);
  estimate.record(Seconds{~0U}, now + 24h);
  EXPECT_EQ(estimate.get(), max_adaptive_timeout);
}

}  // namespace
}  // namespace ulnet::rpc
