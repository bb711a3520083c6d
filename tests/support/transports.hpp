// Runs one test body on every transport.
//
// tcp on loopback addresses is always tested. To add another transport, set ULNET_TEST_NIDS to at
// least eight NIDs that this host may use, such as `198.18.0.[2-9]@o2ib`, and run one test at a
// time:
//
//   test-node --gtest_filter='Transport*/o2ib'
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <ulnet/nid.hpp>
#include <vector>

namespace ulnet::test {

class TransportTest : public testing::TestWithParam<NetType> {
 protected:
  /// Returns a NID of this test's transport that no other node of the test uses.
  static Nid allocate_nid(std::uint16_t net_number = 0);
};

std::vector<NetType> get_transports();

/// `INSTANTIATE_TEST_SUITE_P(, TransportSuite, make_transport_values(), get_transport_name);`
inline auto make_transport_values() { return testing::ValuesIn(get_transports()); }
inline std::string get_transport_name(const testing::TestParamInfo<NetType>& info) {
  return to_string(Net{.type = info.param});
}

}  // namespace ulnet::test
