// Parsing and formatting of NIDs and NID ranges.
#include <ulnet/format.hpp>
#include <ulnet/nid_range.hpp>

#include "support/results.hpp"
#include "support/seeds.hpp"

namespace ulnet::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> expand_to_strings(std::string_view list) {
  std::vector<std::string> names;
  for (const Nid& candidate : require_value(parse_nids(list))) {
    names.push_back(to_string(candidate));
  }
  return names;
}

TEST(NidText, FormatsLikeLustre) {
  for (const auto& [input, expected] : std::initializer_list<std::pair<const char*, const char*>>{
           {"192.0.2.7", "192.0.2.7@tcp"},
           {"192.0.2.7@tcp0", "192.0.2.7@tcp"},
           {"10.0.0.1@o2ib65535", "10.0.0.1@o2ib65535"},
           {"2001:DB8:0:0::1@tcp1", "2001:db8::1@tcp1"},
           {"0x1f@gni2", "31@gni2"},
           {"4294967295@kfi", "4294967295@kfi"},
           {"7@bxi3f1", "7@bxi3f1"},
           {"0@lo", "0@lo"}}) {
    EXPECT_EQ(to_string(parse_nid(input)), expected);
  }
  EXPECT_EQ(to_string(Nid{}), "<?>");
  EXPECT_EQ(to_string(Nid({.type = NetType{17}, .number = 3}, 0xabc)), "abc@<17:3>");
}

TEST(NidText, FormatsProcessIds) {
  EXPECT_EQ(to_string(ProcessId(Nid::loopback())), "12345-0@lo");
  EXPECT_EQ(to_string(ProcessId(Nid::loopback(), 0x80000400)), "U1024-0@lo");
  EXPECT_EQ(to_string(ProcessId{}), "LNET_PID_ANY-<?>");
}

TEST(NidText, ErrorIdentifiesInvalidPart) {
  for (const char* text : {"", "@tcp", "server1@tcp", "192.0.2@tcp", "192.0.2.256@tcp", "7@tcp",
                           "192.0.2.7 @tcp", "[::1]@tcp", "1@lo", "-1@gni", "4294967296@gni"}) {
    EXPECT_TRUE(has_error(Nid::parse(text), Errc::invalid_argument, "is not a NID")) << text;
  }
  for (const char* text : {"192.0.2.7@", "192.0.2.7@udp", "192.0.2.7@tcp65536", "192.0.2.7@tcp-1",
                           "192.0.2.7@tcp@tcp", "0@lo1"}) {
    EXPECT_TRUE(has_error(Nid::parse(text), Errc::invalid_argument, "is not a net")) << text;
  }
}

TEST(NidText, QuotesControlCharactersInErrors) {
  EXPECT_TRUE(has_error(Nid::parse(std::string_view("192.0.2.7\0\n@tcp", 15)),
                        Errc::invalid_argument, R"("192.0.2.7\u{0}\n@tcp")"));
}

TEST(Nids, SortsByNetThenNumericAddress) {
  EXPECT_LT(parse_nid("10.0.0.255@tcp"), parse_nid("10.0.1.0@tcp"));
  EXPECT_LT(parse_nid("10.0.0.2@tcp"), parse_nid("10.0.0.1@tcp1"));
  EXPECT_LT(parse_nid("10.0.0.2@tcp9"), parse_nid("10.0.0.1@o2ib"));
  EXPECT_LT(parse_nid("2001:db8::ff@tcp"), parse_nid("2001:db8::100@tcp"));
  EXPECT_NE(parse_nid("10.0.0.1@tcp"), parse_nid("a00:1::@tcp"));
}

TEST(Ranges, ExpandsInInputOrderWithoutDuplicates) {
  EXPECT_THAT(expand_to_strings("10.0.[3,1].[2-7/4]@tcp1"),
              ElementsAre("10.0.3.2@tcp1", "10.0.3.6@tcp1", "10.0.1.2@tcp1", "10.0.1.6@tcp1"));
  EXPECT_THAT(
      expand_to_strings(" 10.0.0.[1, 2]@o2ib,10.0.0.1@o2ib\r\n[4294967294-4294967295]@gni\t0@lo"),
      ElementsAre("10.0.0.1@o2ib", "10.0.0.2@o2ib", "4294967294@gni", "4294967295@gni", "0@lo"));
  EXPECT_THAT(expand_to_strings("10.0.0.5/31"), ElementsAre("10.0.0.4@tcp", "10.0.0.5@tcp"));
  EXPECT_THAT(expand_to_strings("2001:db8::1/127@tcp"),
              ElementsAre("2001:db8::@tcp", "2001:db8::1@tcp"));
}

TEST(Ranges, ContainsOnlySameNetAndAddressFamily) {
  const auto contains = [](const char* range, const char* member) {
    return require_value(NidRange::parse(range)).contains(parse_nid(member));
  };
  EXPECT_TRUE(contains("*@tcp", "2001:db8::1@tcp"));
  EXPECT_FALSE(contains("*@tcp", "10.0.0.1@tcp1"));
  EXPECT_FALSE(contains("*.*.*.*@tcp", "2001:db8::1@tcp"));
  EXPECT_TRUE(contains("10.16.0.0/12@tcp", "10.31.255.255@tcp"));
  EXPECT_FALSE(contains("10.16.0.0/12@tcp", "10.32.0.0@tcp"));
  EXPECT_TRUE(contains("2001:db8::/32@tcp", "2001:db8:ffff::1@tcp"));
  EXPECT_FALSE(contains("::/0@tcp", "10.0.0.1@tcp"));
}

TEST(Ranges, RejectsMalformedRanges) {
  for (const char* text : {"10.0.0.[]", "10.0.0.[1-", "10.0.0.[2-1]", "10.0.0.[1-256]",
                           "10.0.0.[1-9/0]", "10.0.0.[1/2]", "10.0.0.[1-2-3]", "10.0.[1-2]",
                           "10.0.0.0.*", "10.0.0.0/33", "10.0.0.0/8/8", "[0-1]@lo", "node[1-4]"}) {
    EXPECT_TRUE(has_error(parse_nids(text), Errc::invalid_argument, "not a NID or a range"))
        << text;
  }
  EXPECT_TRUE(has_error(parse_nids(" , "), Errc::invalid_argument, "no NID"));
}

TEST(Ranges, RejectsRangeOverLimitWithoutExpanding) {
  EXPECT_EQ(require_value(parse_nids("10.0.0.[1-4]", 4)).size(), 4U);
  for (const char* text : {"10.0.0.[1-5]", "10.0.0.[1-4] 10.0.0.5", "*@tcp", "*.*.*.*", "::/0",
                           "[0-4294967295]@gni"}) {
    EXPECT_TRUE(has_error(parse_nids(text, 4), Errc::invalid_argument, "more than 4 NIDs")) << text;
  }
}

TEST(Ranges, ExpandIsConsistentWithContains) {
  for_each_seed(100, [](Random& random) {
    const auto stride = [&random] {
      const auto first = random.next_below(16);
      const auto last = first + random.next_below(16 - first);
      return std::format("{}-{}/{}", first, last, 1 + random.next_below(5));
    };
    const std::string text = std::format("10.0.[{}].[{},{}]@tcp", stride(), stride(), stride());
    const NidRange range = require_value(NidRange::parse(text));
    std::vector<Nid> expected_nids;
    for (std::uint32_t host = 0; host < 17 * 17; ++host) {
      const Nid candidate(range.net(), 0x0a000000 + (host / 17 * 256) + (host % 17));
      if (range.contains(candidate)) expected_nids.push_back(candidate);
    }
    std::vector<Nid> actual = require_value(parse_nids(text));
    std::ranges::sort(actual);
    ASSERT_EQ(actual, expected_nids) << text;
  });
}

}  // namespace
}  // namespace ulnet::test
