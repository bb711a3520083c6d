// Real nodes for tests, on addresses that no other test process uses.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ulnet/ulnet.hpp>
#include <vector>

#include "support/results.hpp"

namespace ulnet::test {

inline constexpr std::uint16_t test_port = 19988;

/// Returns an unused tcp NID on a loopback address.
Nid allocate_nid(std::uint16_t net_number = 0);

/// Returns the Config of a node that needs no privileges.
Config make_test_config(const Nid& nid);

inline Node start_node(const Config& config = make_test_config(allocate_nid())) {
  return require_value(Node::start(config));
}

/// Returns pseudo-random bytes that depend on `seed` and have no power-of-two period.
std::vector<std::byte> make_pattern(std::size_t size, std::uint64_t seed = 0);

/// Polls until `condition` holds. Returns false after `timeout`, which only bounds a failing test.
bool wait_until(const std::function<bool()>& condition,
                Duration timeout = std::chrono::seconds(30));

}  // namespace ulnet::test
