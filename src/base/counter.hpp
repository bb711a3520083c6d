#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>

namespace ulnet::base {

/// A counter with one writer thread, so updates need no locked instruction. Any thread may read
/// it. It wraps at the width of `T`.
template <std::unsigned_integral T>
class BasicCounter {
 public:
  void add(T amount = 1) { value_.store(read() + amount, std::memory_order_relaxed); }
  void subtract(T amount) { value_.store(read() - amount, std::memory_order_relaxed); }
  [[nodiscard]] T read() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<T> value_{0};
};

using Counter = BasicCounter<std::uint64_t>;

}  // namespace ulnet::base
