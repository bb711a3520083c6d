#include "support/transports.hpp"

#include <cstdlib>
#include <ulnet/nid_range.hpp>

#include "support/nodes.hpp"

namespace ulnet::test {
namespace {

const std::vector<Nid>& get_configured_nids() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no test changes the environment.
  static const char* const list = std::getenv("ULNET_TEST_NIDS");
  static const auto nids = list != nullptr ? require_value(parse_nids(list)) : std::vector<Nid>();
  return nids;
}

}  // namespace

std::vector<NetType> get_transports() {
  if (get_configured_nids().empty()) return {NetType::tcp};
  return {NetType::tcp, get_configured_nids().front().net().type};
}

Nid TransportTest::allocate_nid(std::uint16_t net_number) {
  if (GetParam() == NetType::tcp) return test::allocate_nid(net_number);
  static std::size_t allocated_count = 0;
  const Nid& nid = get_configured_nids()[allocated_count++ % get_configured_nids().size()];
  return {{.type = GetParam(), .number = net_number}, nid.address(), nid.address_bytes()};
}

}  // namespace ulnet::test
