// Progress reporting from a thread to a Watchdog. Workers and RPC handler threads already report.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <ulnet/time.hpp>

namespace ulnet {
namespace detail {

/// The watchdog sets `probe_time`, and the thread responds at its next progress(). The thread reads
/// the clock only when probed.
struct Heartbeat {
  void respond();

  /// Null while the thread is idle.
  std::atomic<const char*> activity{nullptr};
  std::atomic<Instant> probe_time{Instant{}};
  std::atomic<std::uint64_t> response_count{0};
  std::atomic<Duration> last_delay{Duration{}};
};

}  // namespace detail

/// Registers the constructing thread with the watchdog until destruction. The thread starts idle.
class WatchedThread {
 public:
  /// Sets the system's thread name to the first 15 characters of `name`.
  explicit WatchedThread(std::string name);
  WatchedThread(const WatchedThread&) = delete;
  WatchedThread& operator=(const WatchedThread&) = delete;
  WatchedThread(WatchedThread&&) = delete;
  WatchedThread& operator=(WatchedThread&&) = delete;
  ~WatchedThread();

  // These functions apply to the calling thread, and are harmless if it is not watched. `activity`
  // is a string literal that can follow "while", such as "writing a checkpoint".

  /// Reports that one unit of work has completed and that `activity` begins.
  static void progress(const char* activity) {
    if (heartbeat_.probe_time.load(std::memory_order_relaxed) != Instant{}) [[unlikely]] {
      heartbeat_.respond();
    }
    doing(activity);
  }
  /// Changes the current activity without reporting progress.
  static void doing(const char* activity) {
    heartbeat_.activity.store(activity, std::memory_order_relaxed);
  }
  /// Reports that the thread is idle. An idle thread never counts as stalled.
  static void rest() { progress(nullptr); }

 private:
  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
  static constinit inline thread_local detail::Heartbeat heartbeat_{};
};

}  // namespace ulnet
