#pragma once

#include <algorithm>
#include <chrono>
#include <stop_token>
#include <ulnet/time.hpp>

namespace ulnet::lustre {

/// Bounds a whole query, including the disconnection.
struct Deadline {
  Instant time;
  std::stop_token stop{};

  static Deadline after(Duration timeout) {
    return {.time = std::chrono::steady_clock::now() + timeout};
  }

  [[nodiscard]] Duration get_remaining() const {
    return std::max<Duration>(time - std::chrono::steady_clock::now(), {});
  }
  [[nodiscard]] bool has_expired() const {
    return stop.stop_requested() || get_remaining() == Duration::zero();
  }
  /// Returns the deadline that allows `fraction` of the remaining time.
  [[nodiscard]] Deadline get_share(double fraction) const {
    return {.time = time - std::chrono::duration_cast<Duration>(get_remaining() * (1 - fraction)),
            .stop = stop};
  }
};

}  // namespace ulnet::lustre
