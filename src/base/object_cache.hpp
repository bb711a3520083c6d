#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

namespace ulnet::base {

/// A single-threaded cache of constructed objects. Unlike Pool, it does not destroy an object
/// between uses, so the object keeps its buffers and timers, and the user must reinitialise it.
template <class T>
class ObjectCache {
 public:
  explicit ObjectCache(std::size_t max_free_count = 4096) : max_free_count_(max_free_count) {}

  /// Returns the most recently released object. `args` are used only to construct a new one, if
  /// the cache is empty.
  template <class... Args>
  T& acquire(Args&&... args) {
    ++in_use_count_;
    if (free_list_.empty()) return *new T(std::forward<Args>(args)...);
    T* const object = free_list_.back().release();
    free_list_.pop_back();
    return *object;
  }

  /// Caches `object`, or destroys it if `max_free_count` objects are already cached.
  void release(T& object) {
    --in_use_count_;
    std::unique_ptr<T> owner(&object);
    if (free_list_.size() < max_free_count_) free_list_.push_back(std::move(owner));
  }

  [[nodiscard]] std::size_t get_in_use_count() const { return in_use_count_; }

 private:
  std::vector<std::unique_ptr<T>> free_list_;
  std::size_t max_free_count_;
  std::size_t in_use_count_ = 0;
};

}  // namespace ulnet::base
