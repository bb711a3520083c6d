#include "support/nodes.hpp"

#include <unistd.h>

#include <atomic>
#include <thread>

namespace ulnet::test {

Nid allocate_nid(std::uint16_t net_number) {
  static std::atomic<std::uint32_t> allocated_count{0};
  const std::uint32_t block = 0x7f100000U + (static_cast<std::uint32_t>(getpid()) % 3000 * 1024);
  return {{.type = NetType::tcp, .number = net_number}, block + (++allocated_count % 1024)};
}

Config make_test_config(const Nid& nid) {
  return {.nids = {nid},
          .tcp = {.port = test_port, .accept = Accept::all},
          .o2ib = {.port = test_port + 1, .accept = Accept::all}};
}

std::vector<std::byte> make_pattern(std::size_t size, std::uint64_t seed) {
  std::vector<std::byte> bytes(size);
  std::uint64_t state = seed;
  for (std::byte* position = bytes.data(); position != bytes.data() + size; ++position) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    *position = static_cast<std::byte>(state >> 56U);
  }
  return bytes;
}

bool wait_until(const std::function<bool()>& condition, Duration timeout) {
  const Instant deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace ulnet::test
