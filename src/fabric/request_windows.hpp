// Limits the number of unanswered requests that one worker has on each path.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <optional>

#include "base/list.hpp"
#include "fabric/operation.hpp"

namespace ulnet::fabric {

/// Only stores operations. One leaves its list by unlinking its Hook<InWindow>.
class RequestWindows {
 public:
  using OperationList = base::List<Operation, InWindow>;

  explicit RequestWindows(std::size_t window_size) : window_size_(window_size) {}

  /// Takes a slot in the window of the request's path. If the window is full and the request is not
  /// urgent, queues `operation` and returns false.
  bool try_acquire_slot(Operation& operation);
  /// Lists `operation`, which holds a slot, as sent and unanswered.
  void add_sent(Operation& operation);
  /// Passes a slot to the first queued operation and returns it, or frees the slot and returns
  /// null.
  Operation* release_slot(const PathKey& path_key);

  /// Unlists the sent and queued operations of a path; if `net` is given, only those addressed to
  /// that net. They keep their slots.
  OperationList take_unanswered(const PathKey& path_key, std::optional<Net> net);

  [[nodiscard]] bool has_window_on(std::size_t interface) const;
  [[nodiscard]] bool empty() const { return windows_.empty(); }

 private:
  /// Exists while `slot_count` is positive.
  struct Window {
    std::size_t slot_count = 0;
    OperationList sent;
    OperationList queued;
  };

  boost::unordered_flat_map<PathKey, Window> windows_;
  std::size_t window_size_;
};

}  // namespace ulnet::fabric
