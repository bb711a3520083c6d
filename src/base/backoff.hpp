#pragma once

#include <limits>
#include <ulnet/time.hpp>

namespace ulnet::base {

/// Exponential backoff: returns `initial_delay` doubled `retry_count` times, capped at `max_delay`.
constexpr Duration get_backoff_delay(unsigned retry_count, Duration initial_delay,
                                     Duration max_delay) {
  const bool is_capped = retry_count >= std::numeric_limits<Duration::rep>::digits ||
                         initial_delay.count() > (max_delay.count() >> retry_count);
  return is_capped ? max_delay : Duration(initial_delay.count() << retry_count);
}

}  // namespace ulnet::base
