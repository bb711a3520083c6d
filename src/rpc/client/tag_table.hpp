// The tags of an import's modifying requests, as in Lustre's `obd_get_mod_rpc_slot`.
#pragma once

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "rpc/client/call_extension.hpp"

namespace ulnet::rpc {

class TagTable {
 public:
  /// Tags that are in use stay valid if the limit falls.
  void set_limit(std::size_t limit) { limit_ = limit; }

  [[nodiscard]] bool is_available(Slot slot) const {
    return used_count_ < limit_ || (slot == Slot::close && close_count_ == 0);
  }

  std::uint16_t acquire(Slot slot) {
    assert(is_available(slot));
    ++used_count_;
    if (slot == Slot::close) ++close_count_;
    if (free_tags_.empty()) return static_cast<std::uint16_t>(used_count_);
    const std::uint16_t tag = free_tags_.back();
    free_tags_.pop_back();
    return tag;
  }

  void release(Slot slot, std::uint16_t tag) {
    --used_count_;
    if (slot == Slot::close) --close_count_;
    free_tags_.push_back(tag);
  }

 private:
  std::size_t limit_ = 1;
  std::size_t used_count_ = 0;
  std::size_t close_count_ = 0;
  /// With those in use, these are the tags from 1 to the highest so far.
  std::vector<std::uint16_t> free_tags_;
};

}  // namespace ulnet::rpc
