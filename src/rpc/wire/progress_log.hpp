// Distinguishes a transfer that waits in a queue from one that is lost.
//
// The queues between two nodes are roughly FIFO. While transfers that started no later than a given
// one make progress, that one may still be queued behind them, so its timeout has not begun.
// Progress of later transfers does not count, or a busy link would hide a loss forever.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <iterator>
#include <ulnet/time.hpp>
#include <vector>

namespace ulnet::rpc {

class ProgressLog {
 public:
  /// Records that a transfer that started at `start_time` made progress at `now`.
  void record(Instant start_time, Instant now) {
    while (!entries_.empty() && entries_.back().start_time >= start_time) entries_.pop_back();
    if (!entries_.empty() && now - entries_.back().progress_time < resolution) return;
    if (entries_.size() == max_entries) {
      entries_.erase(entries_.begin(), entries_.begin() + (max_entries / 2));
    }
    entries_.push_back({.start_time = start_time, .progress_time = now});
  }

  /// Returns the time of the last progress of any transfer that started at or before `start_time`,
  /// or Instant::min() if there is none.
  [[nodiscard]] Instant get_last_progress(Instant start_time) const {
    const auto later = std::ranges::upper_bound(entries_, start_time, {}, &Entry::start_time);
    return later == entries_.begin() ? Instant::min() : std::prev(later)->progress_time;
  }

 private:
  static constexpr Duration resolution = std::chrono::milliseconds(200);
  /// Half of these cover at least 200 s.
  static constexpr std::size_t max_entries = 2048;

  struct Entry {
    Instant start_time;
    Instant progress_time;
  };

  /// Sorted by both fields.
  std::vector<Entry> entries_;
};

}  // namespace ulnet::rpc
