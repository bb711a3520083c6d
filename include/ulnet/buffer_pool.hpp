// Memory that RDMA can use without a registration per transfer.
//
// Any memory works on any net, but an RDMA device can access only registered memory, and a
// registration can be cached only if the memory is never unmapped. Pool memory is never unmapped,
// so its registrations are reused.
#pragma once

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>

namespace ulnet {

/// Returns the process-wide, thread-safe pool: `std::pmr::vector<std::byte> v(size,
/// &buffer_pool())`. Sizes round up to a power of two. Freed memory is kept for reuse, not returned
/// to the system.
std::pmr::memory_resource& buffer_pool();

/// Owns uninitialised memory from buffer_pool(). Buffers of 4 KiB or more are page-aligned.
class PooledBuffer {
 public:
  PooledBuffer() = default;
  explicit PooledBuffer(std::size_t size)
      : bytes_(static_cast<std::byte*>(buffer_pool().allocate(size)), Deleter{size}) {}

  [[nodiscard]] std::byte* data() const { return bytes_.get(); }
  [[nodiscard]] std::size_t size() const { return bytes_ ? bytes_.get_deleter().size : 0; }
  [[nodiscard]] std::byte* begin() const { return data(); }
  [[nodiscard]] std::byte* end() const { return data() + size(); }
  [[nodiscard]] std::span<std::byte> bytes() const { return {data(), size()}; }

 private:
  struct Deleter {
    void operator()(std::byte* bytes) const { buffer_pool().deallocate(bytes, size); }
    std::size_t size;
  };

  std::unique_ptr<std::byte, Deleter> bytes_;
};

}  // namespace ulnet
