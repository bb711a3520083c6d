#pragma once

#include <sanitizer/asan_interface.h>

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "base/immovable.hpp"

namespace ulnet::base {

/// A single-threaded allocator of T. It keeps up to `max_free_count` freed blocks for reuse, so a
/// steady load does not allocate and the memory of a burst is released.
template <class T>
class Pool : Immovable {
 public:
  explicit Pool(std::size_t max_free_count = 4096) : max_free_count_(max_free_count) {}
  ~Pool() {
    while (!free_list_.empty()) std::allocator<T>().deallocate(pop_free_list(), 1);
  }

  template <class... Args>
  T& make(Args&&... args) {
    ++live_count_;
    T* const memory = free_list_.empty() ? std::allocator<T>().allocate(1) : pop_free_list();
    return *new (memory) T(std::forward<Args>(args)...);
  }

  void recycle(T& object) {
    object.~T();
    --live_count_;
    if (free_list_.size() == max_free_count_) {
      std::allocator<T>().deallocate(&object, 1);
      return;
    }
    ASAN_POISON_MEMORY_REGION(&object, sizeof(T));
    free_list_.push_back(&object);
  }

  [[nodiscard]] std::size_t get_live_count() const { return live_count_; }

 private:
  T* pop_free_list() {
    T* const memory = free_list_.back();
    free_list_.pop_back();
    ASAN_UNPOISON_MEMORY_REGION(memory, sizeof(T));
    return memory;
  }

  std::vector<T*> free_list_;
  std::size_t max_free_count_;
  std::size_t live_count_ = 0;
};

}  // namespace ulnet::base
