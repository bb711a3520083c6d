// Decides what to read ahead of one open file.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "lustre/osc/byte_range.hpp"

namespace ulnet::fs {

/// The window doubles while reads are sequential, and closes on a seek. A read anywhere within the
/// window's reach counts as sequential, because concurrent reads arrive out of order.
class ReadAhead {
 public:
  static constexpr std::uint64_t min_window_bytes = std::uint64_t{128} << 10U;

  /// `max_window_bytes` is a power of two from `min_window_bytes` up, or 0 to disable read-ahead.
  explicit ReadAhead(std::uint64_t max_window_bytes) : max_window_bytes_(max_window_bytes) {}

  /// Records a read, and returns the range to prefetch, which is often empty.
  lustre::ByteRange record_read(lustre::ByteRange read) {
    const std::uint64_t backward_slack = std::min(window_bytes_, max_backward_seek_bytes);
    const bool is_sequential = read.start + backward_slack >= read_end_ &&
                               read.start <= std::max(read_end_, prefetch_end_);
    if (!is_sequential) {
      window_bytes_ = 0;
      prefetch_end_ = 0;
      read_end_ = read.end;
      return {};
    }
    read_end_ = std::max(read_end_, read.end);
    if (max_window_bytes_ == 0 || read_end_ + (window_bytes_ / 2) < prefetch_end_) return {};

    window_bytes_ =
        std::min(std::max({window_bytes_ * 2, min_window_bytes, std::bit_ceil(read.get_size())}),
                 max_window_bytes_);
    // A small read shares the RPC of the range after it.
    const std::uint64_t start =
        std::max(prefetch_end_, read.get_size() < window_bytes_ ? read.start : read.end);
    prefetch_end_ =
        lustre::round_up(read_end_ + window_bytes_, std::min(window_bytes_ / 2, max_alignment));
    return {start, std::max(start, prefetch_end_)};
  }

 private:
  static constexpr std::uint64_t max_backward_seek_bytes = std::uint64_t{1} << 20U;
  /// Ranges that end on the usual RPC size fill whole RPCs.
  static constexpr std::uint64_t max_alignment = std::uint64_t{4} << 20U;

  std::uint64_t max_window_bytes_;
  std::uint64_t window_bytes_ = 0;
  std::uint64_t read_end_ = 0;
  std::uint64_t prefetch_end_ = 0;
};

}  // namespace ulnet::fs
