// Tests the parts of selftest that do no I/O.
#include "selftest/codec.hpp"
#include "selftest/fixtures.hpp"
#include "selftest/payload.hpp"
#include "selftest/rate_meter.hpp"
#include "support/seeds.hpp"

namespace ulnet::selftest {
namespace {

using test::has_error;
using test::require_value;
using testing::ElementsAre;

template <class T>
T read_field(const Message& message, std::size_t offset) {
  T value{};
  unpack(&message[offset], value, std::endian::little);
  return value;
}

TEST(SelftestCodec, EncodesUnalignedFieldsAtKernelOffsets) {
  Message message;
  encode(message, AddTest::type, 1,
         AddTest{.session = {.console = PackedNid::from_nid(test::parse_nid("127.0.0.7@tcp3"))},
                 .test = ServiceId::brw,
                 .is_client = 1,
                 .destination_count = 0x01020304,
                 .brw = {.direction = brw_write, .check = 3, .length = 4096},
                 .extension = pinning_magic});
  static_assert(packed_bytes<Header> + packed_bytes<AddTest> == message_bytes);
  EXPECT_EQ(read_field<std::uint64_t>(message, 144), pinning_magic);
  EXPECT_EQ(read_field<std::uint32_t>(message, 0), 0xeeb0f00d);
  EXPECT_EQ(read_field<std::uint32_t>(message, 8), 8);
  EXPECT_EQ(read_field<std::uint32_t>(message, 20), 1);
  EXPECT_EQ(read_field<std::uint64_t>(message, 40), 0x000200037f000007);
  EXPECT_EQ(read_field<std::uint32_t>(message, 64), 11);
  EXPECT_EQ(read_field<std::uint8_t>(message, 76), 1);
  EXPECT_EQ(read_field<std::uint32_t>(message, 78), 0x01020304);
  EXPECT_EQ(read_field<std::uint32_t>(message, 82), 0x00030002);
  EXPECT_EQ(read_field<std::uint32_t>(message, 86), 4096);

  encode(
      message, Stat::type + 1, 1,
      StatReply{.tests = {.running_ms = 5}, .rpcs = {.bulk_get = 6}, .lnet = {.dropped_bytes = 7}});
  EXPECT_EQ(read_field<std::uint32_t>(message, 44), 5);
  EXPECT_EQ(read_field<std::uint64_t>(message, 84), 6);
  EXPECT_EQ(read_field<std::uint64_t>(message, 152), 7);
}

TEST(SelftestCodec, ReadsBigEndianAndRejectsOtherLengthsAndTypes) {
  Message message{};
  pack(pack(message.data(), Header{.type = MakeSession::type}, std::endian::big),
       MakeSession{.reply_id = 42, .name = {"abc"}}, std::endian::big);
  const auto received = decode<MakeSession>(message, MakeSession::type).value();
  EXPECT_EQ(received.body.reply_id, 42);
  EXPECT_EQ(text_of(received.body.name), "abc");
  EXPECT_FALSE(decode<Ping>(message, Ping::type));
  EXPECT_FALSE(decode<MakeSession>(std::span(message).first(159), MakeSession::type));
}

TEST(SelftestPayload, FullCheckDetectsAnyCorruptedByte) {
  test::for_each_seed(100, [](test::Random& random) {
    const std::size_t size = word_bytes * (1 + random.next_below(2000));
    std::vector<std::byte> data(get_pattern(size).begin(), get_pattern(size).end());
    ASSERT_TRUE(!find_mismatch(data, Check::full, std::endian::little));
    ASSERT_TRUE(find_mismatch(data, Check::simple, std::endian::big).has_value());

    const std::size_t corrupted_offset = random.next_below(size);
    data[corrupted_offset] ^= std::byte{1};
    ASSERT_TRUE(find_mismatch(data, Check::full, std::endian::little).value() ==
                corrupted_offset - (corrupted_offset % word_bytes));
    ASSERT_TRUE(find_mismatch(data, Check::simple, std::endian::little).has_value() ==
                (corrupted_offset < word_bytes || corrupted_offset >= size - word_bytes));
  });
}

TEST(SelftestMeter, HandlesCounterWrapAndExcludesConsoleRequests) {
  RateMeter meter;
  meter.add_error_sample({.tests = {.running_ms = 0xffffff00}, .rpcs = {.received = 0xfffffff0}});
  meter.add_sample({.tests = {.running_ms = 244}, .rpcs = {.received = 85}}, 1);
  const Rate rate =
      meter.total.get_rate(Role::server, {.kind = Kind::read, .size_bytes = 1U << 19U});
  EXPECT_DOUBLE_EQ(rate.rpcs_per_second, 200);
  EXPECT_DOUBLE_EQ(rate.mib_per_second, 100);
}

TEST(SelftestPlan, DistributesAsLstDoes) {
  const auto c = make_nids(1, 4);
  const auto s = make_nids(11, 3);
  EXPECT_THAT(require_value(distribute(c, s, Distribution{.clients = 2, .servers = 2})),
              ElementsAre(Assignment{c[0], {s[0], s[1]}}, Assignment{c[1], {s[0], s[1]}},
                          Assignment{c[2], {s[2], s[0]}}, Assignment{c[3], {s[2], s[0]}}));
  EXPECT_THAT(require_value(distribute(make_nids(1, 1), s)), ElementsAre(Assignment{c[0], s}));
  EXPECT_TRUE(
      has_error(distribute(c, s, Distribution{.servers = 4}), Errc::invalid_argument, "1:4"));
}

TEST(SelftestPlan, NeverAssignsAClientToItself) {
  const auto n = make_nids(1, 3);
  EXPECT_THAT(
      require_value(distribute(n, n)),
      ElementsAre(Assignment{n[0], {n[1]}}, Assignment{n[1], {n[2]}}, Assignment{n[2], {n[0]}}));
  EXPECT_THAT(require_value(distribute(n, n, Distribution{.servers = 3})),
              ElementsAre(Assignment{n[0], {n[1], n[2]}}, Assignment{n[1], {n[0], n[2]}},
                          Assignment{n[2], {n[0], n[1]}}));
  EXPECT_THAT(
      require_value(distribute(n, n, Distribution{.clients = 3})),
      ElementsAre(Assignment{n[0], {n[1]}}, Assignment{n[1], {n[0]}}, Assignment{n[2], {n[0]}}));
  EXPECT_TRUE(has_error(distribute(n, make_nids(1, 1)), Errc::invalid_argument, "the only server"));
}

TEST(SelftestPlan, RejectsParametersUnsafeForKernelNodes) {
  const auto is_rejected = [](Workload workload, const std::vector<Nid>& servers,
                              const char* expected_message) {
    const selftest::Test test{.workload = workload, .assignments = {{make_nids(1, 1)[0], servers}}};
    return has_error(validate(test), Errc::invalid_argument, expected_message);
  };
  for (const std::size_t size : {0U, 4U, 4097U, (1U << 20U) + 8}) {
    EXPECT_TRUE(
        is_rejected({.kind = Kind::read, .size_bytes = size}, make_nids(2, 1), "multiple of 8"));
  }
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_TRUE(
      is_rejected({.kind = Kind::read, .check = Check{check_discard}}, make_nids(2, 1), "check"));
  EXPECT_TRUE(is_rejected({.concurrency = 1025}, make_nids(2, 1), "concurrency"));
  EXPECT_TRUE(is_rejected({}, make_nids(2, 342), "more than 341"));
  EXPECT_TRUE(is_rejected({.kind = Kind::write, .concurrency = 1024}, make_nids(2, 5), "5120 MiB"));
  EXPECT_TRUE(is_rejected({}, {test::parse_nid("::1@tcp")}, "IPv6"));
}

}  // namespace
}  // namespace ulnet::selftest
