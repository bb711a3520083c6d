#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

namespace ulnet::base {

/// Limits the memory that remote callers can make a process allocate. Thread-safe.
class MemoryBudget {
 public:
  struct Releaser {
    void operator()(MemoryBudget* budget) const { budget->available_bytes_ += bytes; }
    std::size_t bytes;
  };
  /// Returns its bytes to the budget on destruction.
  using Reservation = std::unique_ptr<MemoryBudget, Releaser>;

  explicit MemoryBudget(std::size_t bytes) : available_bytes_(bytes) {}

  /// Returns null if fewer than `bytes` are available.
  Reservation reserve(std::size_t bytes) {
    for (std::size_t available = available_bytes_; available >= bytes;) {
      if (available_bytes_.compare_exchange_weak(available, available - bytes)) {
        return {this, Releaser{bytes}};
      }
    }
    return nullptr;
  }

 private:
  std::atomic<std::size_t> available_bytes_;
};

}  // namespace ulnet::base
