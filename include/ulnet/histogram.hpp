#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <ulnet/time.hpp>

namespace ulnet {

/// A histogram of durations with 1% precision. Recording takes constant time and space.
class Histogram {
 public:
  void record(Duration sample) {
    const auto value =
        static_cast<std::uint64_t>(std::clamp(sample, Duration{}, max_sample).count());
    const auto shift = static_cast<unsigned>(std::bit_width(value >> (precision_bits + 1)));
    ++buckets_[(std::size_t{shift} << precision_bits) + (value >> shift)];
    ++count_;
  }

  Histogram& operator+=(const Histogram& other) {
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      buckets_[index] += other.buckets_[index];
    }
    count_ += other.count_;
    return *this;
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }

  /// Returns the duration that `fraction` of the samples do not exceed, or zero if there are none.
  [[nodiscard]] Duration quantile(double fraction) const {
    const auto rank = static_cast<std::uint64_t>(std::ceil(fraction * static_cast<double>(count_)));
    std::uint64_t cumulative_count = 0;
    for (std::size_t index = 0; index < buckets_.size(); ++index) {
      cumulative_count += buckets_[index];
      if (cumulative_count == 0 || cumulative_count < rank) continue;
      const std::size_t shift = std::max<std::size_t>(index >> precision_bits, 1) - 1;
      const std::size_t lower_bound = (index - (shift << precision_bits)) << shift;
      return Duration(lower_bound + ((std::size_t{1} << shift) / 2));
    }
    return {};
  }

 private:
  static constexpr unsigned precision_bits = 6;
  static constexpr unsigned range_bits = 42;
  static constexpr Duration max_sample{(std::int64_t{1} << range_bits) - 1};

  std::array<std::uint64_t, std::size_t{range_bits - precision_bits + 1} << precision_bits>
      buckets_{};
  std::uint64_t count_ = 0;
};

}  // namespace ulnet
