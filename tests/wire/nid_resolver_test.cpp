// Host name syntax and caching. tests/cli/test_host_names.py covers the system's resolver.
#include <ulnet/format.hpp>
#include <ulnet/nid_resolver.hpp>

#include "support/results.hpp"

namespace ulnet::test {
namespace {

class HostNames : public testing::Test {
 protected:
  std::vector<std::string> lookups;
  NidResolver resolver{[this](const std::string& host_name) -> Result<Nid> {
    lookups.push_back(host_name);
    if (host_name == "missing") return fail(Errc::invalid_argument, "unknown host");
    return parse_nid(host_name == "ipv6" ? "2001:db8::7" : "192.0.2.7");
  }};
};

TEST_F(HostNames, ReplacesNameAndKeepsNet) {
  for (const std::string name : {"a", "fs-0abc.example.com", "OSS_1.example.com.", "db1"}) {
    EXPECT_EQ(require_value(resolver.resolve_nid(name + "@o2ib3")), parse_nid("192.0.2.7@o2ib3"));
  }
  EXPECT_EQ(require_value(resolver.resolve_nid("ipv6")), parse_nid("2001:db8::7@tcp"));
  EXPECT_EQ(to_string(require_value(resolver.resolve_route("o2ib=router@tcp1,hops=2"))),
            "o2ib=192.0.2.7@tcp1,hops=2");
  EXPECT_THAT(require_value(resolver.resolve_nids("192.0.2.[6-7],server server@tcp1")),
              testing::ElementsAre(parse_nid("192.0.2.6"), parse_nid("192.0.2.7"),
                                   parse_nid("192.0.2.7@tcp1")));
}

TEST_F(HostNames, LooksUpEachNameOnce) {
  for (const std::string net : {"@tcp", "@tcp1", "@o2ib"}) {
    EXPECT_TRUE(resolver.resolve_nid("server" + net));
    EXPECT_TRUE(
        has_error(resolver.resolve_nids("missing" + net), Errc::invalid_argument, "unknown host"));
  }
  EXPECT_THAT(lookups, testing::ElementsAre("server", "missing"));
}

TEST_F(HostNames, DoesNotLookUpAddressesOrSyntaxErrors) {
  for (const std::string& text : std::initializer_list<std::string>{
           "10.0.0.256@tcp", "10.1@tcp", "0x7f000001", "10.0.0.1x", "l0.0.0.1", "fd00::g", "a..b",
           "-a", "a b@tcp", "node[1-4]", "server@gni", std::string(254, 'a'),
           std::string("server\0x", 8)}) {
    EXPECT_TRUE(has_error(resolver.resolve_nid(text), Errc::invalid_argument, "is not a NID"))
        << text;
  }
  EXPECT_TRUE(has_error(resolver.resolve_nid("server@udp"), Errc::invalid_argument, "not a net"));
  EXPECT_EQ(require_value(resolver.resolve_nid("fd00::1")), parse_nid("fd00::1"));
  EXPECT_THAT(lookups, testing::IsEmpty());
}

}  // namespace
}  // namespace ulnet::test
