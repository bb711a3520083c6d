// Maps the handle that a peer echoes in an ACK or a REPLY to its operation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "runtime/spin_lock.hpp"
#include "wire/header.hpp"

namespace ulnet::portals {

/// `Handle::first` holds the partition and slot indexes. `Handle::second` is a serial number that
/// is never reused, and starts at a random value so that handles from before a restart do not
/// match.
constexpr std::size_t get_partition_index(const wire::Handle& handle) {
  return handle.first >> 32U;
}

/// The handles of one worker. Any worker may call claim().
template <class T>
class HandleTable {
 public:
  HandleTable(std::size_t partition, std::uint64_t first_serial)
      : partition_(partition), next_serial_(first_serial) {}

  wire::Handle add(T& object) {
    const std::lock_guard lock(lock_);
    if (free_indexes_.empty()) {
      free_indexes_.push_back(static_cast<std::uint32_t>(slots_.size()));
      slots_.emplace_back();
    }
    const std::uint32_t index = free_indexes_.back();
    free_indexes_.pop_back();
    slots_[index] = {.object = &object, .serial = next_serial_};
    return {.first = (partition_ << 32U) | index, .second = next_serial_++};
  }

  /// Invalidates `handle` and returns its object. Returns null if `handle` is stale or
  /// `accept(object)` is false.
  template <class Accept>
  T* claim(const wire::Handle& handle, Accept accept) {
    const auto index = static_cast<std::uint32_t>(handle.first);
    const std::lock_guard lock(lock_);
    if (index >= slots_.size()) return nullptr;
    Slot& slot = slots_[index];
    if (slot.object == nullptr || slot.serial != handle.second || !accept(*slot.object)) {
      return nullptr;
    }
    free_indexes_.push_back(index);
    return std::exchange(slot.object, nullptr);
  }

 private:
  struct Slot {
    T* object = nullptr;
    std::uint64_t serial = 0;
  };

  runtime::SpinLock lock_;
  std::uint64_t partition_;
  std::uint64_t next_serial_;
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_indexes_;
};

}  // namespace ulnet::portals
