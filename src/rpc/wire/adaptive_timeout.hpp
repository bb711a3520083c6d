// Adaptive timeouts, which PtlRPC counts in whole seconds.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <ulnet/time.hpp>

namespace ulnet::rpc {

using Seconds = std::chrono::duration<std::uint32_t>;

/// `at_max`: the upper bound of every estimate, and of the extensions by early replies.
inline constexpr Seconds max_adaptive_timeout{600};

/// A client's estimate of service time and network latency before the first reply.
inline constexpr Seconds initial_estimate{5};

inline Seconds to_whole_seconds(Duration duration) {
  return std::chrono::floor<Seconds>(std::min<Duration>(duration, max_adaptive_timeout));
}

/// The maximum of the samples of about the last ten minutes.
class AdaptiveTimeout {
 public:
  /// get() returns `initial` until the first sample.
  explicit AdaptiveTimeout(Seconds initial) : maximum_(initial) {}

  [[nodiscard]] Seconds get() const { return maximum_; }

  void record(Seconds sample, Instant now) {
    if (now >= bin_end_) rotate_bins(now);
    bins_.front() = std::max(bins_.front(), std::min(sample, max_adaptive_timeout));
    maximum_ = std::max(maximum_, bins_.front());
  }

 private:
  static constexpr Duration bin_width = std::chrono::seconds(150);

  void rotate_bins(Instant now) {
    const auto expired_bin_count = std::min(1 + ((now - bin_end_) / bin_width), std::ssize(bins_));
    std::ranges::rotate(bins_, bins_.end() - expired_bin_count);
    std::fill_n(bins_.begin(), expired_bin_count, Seconds{});
    maximum_ = std::ranges::max(bins_);
    bin_end_ = now + bin_width;
  }

  /// Newest first.
  std::array<Seconds, 4> bins_{};
  Instant bin_end_;
  Seconds maximum_;
};

}  // namespace ulnet::rpc
