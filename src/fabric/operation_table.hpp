#pragma once

#include <cstddef>
#include <cstdint>

#include "base/list.hpp"
#include "base/pool.hpp"
#include "fabric/operation.hpp"
#include "fabric/request_windows.hpp"
#include "portals/handle_table.hpp"

namespace ulnet::fabric {

/// The containers of one worker's operations. Each Operation adds and removes itself.
struct OperationTable {
  /// `seed` is the first serial number of the handles.
  OperationTable(std::size_t worker_index, std::size_t window_size, std::uint64_t seed)
      : windows(window_size), handles(worker_index, seed) {}

  base::Pool<Operation> pool;
  base::List<Operation> unfinished;
  RequestWindows windows;
  /// Thread-safe, because a response may arrive on any worker.
  portals::HandleTable<Operation> handles;
};

}  // namespace ulnet::fabric
