#pragma once

#include <cstddef>
#include <ulnet/error.hpp>

#include "base/memory_budget.hpp"

namespace ulnet::daemon {

/// Limits the total of the buffers that commands allocate in the daemon.
class CommandMemory {
 public:
  /// The limit is also at most half of the process's RLIMIT_DATA, RLIMIT_AS and cgroup memory
  /// limit.
  explicit CommandMemory(std::size_t limit_bytes);

  Result<base::MemoryBudget::Reservation> reserve(std::size_t bytes);

 private:
  std::size_t limit_bytes_;
  base::MemoryBudget budget_{limit_bytes_};
};

}  // namespace ulnet::daemon
