#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <ulnet/time.hpp>

namespace ulnet::runtime {

/// Blocks for `duration` or until `stop` is requested. Returns true if it was requested.
inline bool wait_for_stop(const std::stop_token& stop, Duration duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
  return stop.stop_requested();
}

}  // namespace ulnet::runtime
