#pragma once

#include <thread>
#include <ulnet/time.hpp>

namespace ulnet::node {

/// Blocks until `condition()` is true or `timeout` elapses. Returns false on timeout.
template <class Condition>
bool poll_until(Condition condition, Duration timeout, Duration period) {
  const Instant start = std::chrono::steady_clock::now();
  while (!condition()) {
    if (std::chrono::steady_clock::now() - start >= timeout) return false;
    std::this_thread::sleep_for(period);
  }
  return true;
}

}  // namespace ulnet::node
