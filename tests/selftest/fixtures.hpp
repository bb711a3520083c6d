#pragma once

#include <chrono>
#include <ulnet/selftest.hpp>
#include <ulnet/selftest_service.hpp>

#include "support/nodes.hpp"

namespace ulnet::selftest {

using namespace std::chrono_literals;

inline std::vector<Nid> make_nids(std::uint32_t first, std::size_t count) {
  std::vector<Nid> nids;
  while (nids.size() < count) nids.emplace_back(Net{.type = NetType::tcp}, 0x7f000000U + first++);
  return nids;
}

/// A node that serves selftest.
struct TestNode {
  explicit TestNode(const ServiceOptions& options = {},
                    const Config& config = test::make_test_config(test::allocate_nid()))
      : nid(config.nids.front()), node(test::start_node(config)), service(node, options) {}

  Nid nid;
  Node node;
  Service service;
};

}  // namespace ulnet::selftest
