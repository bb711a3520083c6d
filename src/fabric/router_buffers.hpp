// One worker's share of a router buffer pool. Buffers are allocated on demand, up to a limit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <ulnet/buffer_pool.hpp>
#include <ulnet/status.hpp>
#include <vector>

namespace ulnet::fabric {

class RouterBuffers {
 public:
  explicit RouterBuffers(std::size_t buffer_bytes) : status_{.buffer_bytes = buffer_bytes} {}

  void set_limit(std::size_t limit) { status_.limit = limit; }
  [[nodiscard]] std::size_t get_available_count() const {
    return status_.limit - std::min(status_.limit, status_.in_use);
  }
  [[nodiscard]] const RouterStatus::Pool& get_status() const { return status_; }

  /// Requires get_available_count() > 0. Reuses buffers in LIFO order for cache locality.
  PooledBuffer acquire_buffer() {
    status_.most_in_use = std::max(status_.most_in_use, ++status_.in_use);
    if (free_buffers_.empty()) {
      ++status_.allocated;
      return status_.buffer_bytes > 0 ? PooledBuffer(status_.buffer_bytes) : PooledBuffer();
    }
    PooledBuffer buffer = std::move(free_buffers_.back());
    free_buffers_.pop_back();
    return buffer;
  }

  void release_buffer(PooledBuffer buffer) {
    --status_.in_use;
    if (status_.allocated > status_.limit) {
      --status_.allocated;
    } else {
      free_buffers_.push_back(std::move(buffer));
    }
  }

 private:
  RouterStatus::Pool status_;
  std::vector<PooledBuffer> free_buffers_;
};

}  // namespace ulnet::fabric
