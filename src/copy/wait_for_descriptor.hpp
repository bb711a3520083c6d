#pragma once

#include <poll.h>

#include <cerrno>
#include <stop_token>

namespace ulnet::copy {

/// Blocks until `descriptor` has one of `events`, or an error. Returns false, with errno set to
/// EINTR, if `stop` is requested first.
inline bool wait_for_descriptor(int descriptor, short events, const std::stop_token& stop) {
  constexpr int stop_check_period_ms = 100;
  for (pollfd entry{.fd = descriptor, .events = events}; !stop.stop_requested();) {
    if (poll(&entry, 1, stop.stop_possible() ? stop_check_period_ms : -1) > 0) return true;
  }
  errno = EINTR;
  return false;
}

}  // namespace ulnet::copy
