// The buffer pool. It reserves one address range and allocates slabs from it. Each slab is aligned
// to its size and holds blocks of one size, so the slab of a block follows from its address.
#include "runtime/slabs.hpp"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <ulnet/buffer_pool.hpp>
#include <utility>

#include "runtime/spin_lock.hpp"

namespace ulnet {
namespace {

constexpr std::size_t min_block_size = 64;
/// A slab is registered as a whole, and RLIMIT_MEMLOCK may be as low as 8 MiB.
constexpr std::size_t min_slab_size = std::size_t{256} << 10U;
constexpr std::size_t max_reserved_size = std::size_t{64} << 30U;

std::size_t get_block_size(std::size_t size, std::size_t alignment) {
  return std::bit_ceil(std::max({size, alignment, min_block_size}));
}

class BufferPool final : public std::pmr::memory_resource {
 public:
  BufferPool() {
    rlimit address_space_limit{};
    getrlimit(RLIMIT_AS, &address_space_limit);
    std::size_t size = std::min<std::size_t>(max_reserved_size, address_space_limit.rlim_cur / 4);
    void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start != MAP_FAILED && std::align(min_slab_size, min_slab_size, start, size) != nullptr) {
      range_ = {static_cast<std::byte*>(start), size};
    }
  }

  [[nodiscard]] std::span<std::byte> find_slab_at(const void* pointer) const {
    const auto address = reinterpret_cast<std::uintptr_t>(pointer);
    const std::size_t offset = address - reinterpret_cast<std::uintptr_t>(range_.data());
    if (offset >= range_.size()) return {};
    const unsigned order = slab_orders_[offset / min_slab_size].load(std::memory_order_relaxed);
    const std::size_t size = std::size_t{1} << order;
    return order == 0 ? std::span<std::byte>() : range_.subspan(offset - (address % size), size);
  }

 private:
  /// The free blocks of one size.
  struct alignas(64) SizeClass {
    runtime::SpinLock lock;
    /// A singly linked list: each free block stores the address of the next.
    std::byte* free_list = nullptr;
    std::span<std::byte> unallocated;
  };

  SizeClass& get_size_class(std::size_t block_size) {
    return size_classes_[static_cast<std::size_t>(std::countr_zero(block_size))];
  }

  void* do_allocate(std::size_t size, std::size_t alignment) override {
    std::byte* const block =
        size <= range_.size() ? allocate_block(get_block_size(size, alignment)) : nullptr;
    // Fall back to the heap, whose memory must be registered per transfer.
    return block != nullptr ? block : std::pmr::new_delete_resource()->allocate(size, alignment);
  }

  void do_deallocate(void* pointer, std::size_t size, std::size_t alignment) override {
    if (find_slab_at(pointer).empty()) {
      std::pmr::new_delete_resource()->deallocate(pointer, size, alignment);
      return;
    }
    const std::size_t block_size = get_block_size(size, alignment);
    SizeClass& size_class = get_size_class(block_size);
    const std::lock_guard lock(size_class.lock);
    std::memcpy(pointer, static_cast<const void*>(&size_class.free_list),
                sizeof size_class.free_list);
    size_class.free_list = static_cast<std::byte*>(pointer);
    ASAN_POISON_MEMORY_REGION(pointer, block_size);
  }

  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  std::byte* allocate_block(std::size_t block_size) {
    SizeClass& size_class = get_size_class(block_size);
    const std::lock_guard lock(size_class.lock);
    if (std::byte* const reused = size_class.free_list) {
      ASAN_UNPOISON_MEMORY_REGION(reused, block_size);
      std::memcpy(static_cast<void*>(&size_class.free_list), reused, sizeof size_class.free_list);
      return reused;
    }
    if (size_class.unallocated.empty()) {
      size_class.unallocated = allocate_slab(std::max(block_size, min_slab_size));
    }
    if (size_class.unallocated.empty()) return nullptr;
    return std::exchange(size_class.unallocated, size_class.unallocated.subspan(block_size)).data();
  }

  std::span<std::byte> allocate_slab(std::size_t size) {
    const std::lock_guard lock(slab_mutex_);
    void* start = range_.data() + used_size_;
    std::size_t available = range_.size() - used_size_;
    if (std::align(size, size, start, available) == nullptr ||
        mprotect(start, size, PROT_READ | PROT_WRITE) != 0) {
      return {};
    }
    const std::size_t offset = range_.size() - available;
    used_size_ = offset + size;
    for (std::size_t position = offset; position < used_size_; position += min_slab_size) {
      slab_orders_[position / min_slab_size] = static_cast<std::uint8_t>(std::countr_zero(size));
    }
    return range_.subspan(offset, size);
  }

  std::array<SizeClass, 64> size_classes_;
  std::span<std::byte> range_;
  std::mutex slab_mutex_;
  std::size_t used_size_ = 0;
  /// For each `min_slab_size` bytes of `range_`: log2 of the size of the containing slab, or 0 if
  /// unallocated.
  std::array<std::atomic<std::uint8_t>, max_reserved_size / min_slab_size> slab_orders_{};
};

BufferPool& get_pool() {
  // Never destroyed, because static objects may own pool memory.
  static BufferPool& pool = *new BufferPool;
  return pool;
}

}  // namespace

std::pmr::memory_resource& buffer_pool() { return get_pool(); }

std::span<std::byte> runtime::find_slab(std::span<const std::byte> bytes) {
  const auto slab = get_pool().find_slab_at(bytes.data());
  const bool is_contained =
      !slab.empty() && bytes.data() + bytes.size() <= slab.data() + slab.size();
  return is_contained ? slab : std::span<std::byte>();
}

}  // namespace ulnet
