#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>

#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

/// A set of XIDs, stored as runs with a step of `xid_step`. When it has too many runs, it forgets
/// the lowest.
class XidSet {
 public:
  [[nodiscard]] bool contains(Xid xid) const {
    const auto run = runs_.lower_bound(xid);
    return run != runs_.end() && run->second <= xid && (xid - run->second) % xid_step == 0;
  }

  /// Returns true if `xid` may have been inserted, although contains() is false.
  [[nodiscard]] bool may_have_forgotten(Xid xid) const { return xid <= max_forgotten_xid_; }

  void insert(Xid xid) {
    const auto next = runs_.lower_bound(xid);
    if (next != runs_.end() && next->second <= xid) {
      // Only a client that uses another step has an XID inside a run but not on it.
      if (!contains(xid)) max_forgotten_xid_ = std::max(max_forgotten_xid_, xid);
      return;
    }
    Xid first = xid;
    if (next != runs_.begin() && xid - std::prev(next)->first == xid_step) {
      first = std::prev(next)->second;
      runs_.erase(std::prev(next));
    }
    if (next != runs_.end() && next->second - xid == xid_step) {
      next->second = first;
    } else {
      runs_.emplace_hint(next, xid, first);
    }
    if (runs_.size() > max_run_count) {
      max_forgotten_xid_ = std::max(max_forgotten_xid_, runs_.begin()->first);
      runs_.erase(runs_.begin());
    }
  }

  /// Removes the runs that end at or before `xid`.
  void erase_through(Xid xid) { runs_.erase(runs_.begin(), runs_.upper_bound(xid)); }
  [[nodiscard]] bool empty() const { return runs_.empty(); }

  static constexpr std::size_t max_run_count = 65536;

 private:
  /// Maps the last XID of each run to its first.
  std::map<Xid, Xid> runs_;
  Xid max_forgotten_xid_ = 0;
};

}  // namespace ulnet::rpc
