// Detects threads that have stopped making progress, and reports the stack of every thread. Link to
// ulnet::watchdog, the only library that needs libdw. See docs/hangs.md.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <ulnet/config.hpp>
#include <ulnet/time.hpp>
#include <ulnet/watched_thread.hpp>
#include <vector>

namespace ulnet {

struct WatchdogOptions {
  /// A thread that is busy for this long without progress is stalled.
  Duration limit = std::chrono::seconds(5);
  /// Receives reports line by line, on the watchdog's thread. If empty, reports go to standard
  /// error.
  LogHandler log{};
};

/// The delay before a thread would have started new work, sampled at least ten times a second.
struct LoopLatency {
  static constexpr std::array<Duration, 6> bounds{
      std::chrono::microseconds(10), std::chrono::microseconds(100), std::chrono::milliseconds(1),
      std::chrono::milliseconds(10), std::chrono::milliseconds(100), std::chrono::seconds(1)};

  /// The cumulative sample count for each of `bounds`, as in a Prometheus histogram.
  std::array<std::uint64_t, bounds.size()> at_most{};
  std::uint64_t count = 0;
  Duration sum{};
};

struct ThreadStatus {
  std::string name;
  /// The kernel's thread ID.
  int id = 0;
  /// Such as "running timers". Empty while the thread is idle.
  std::string activity;
  /// The time since the last progress, excluding time during which the whole process was suspended.
  Duration busy_for{};
  bool stalled = false;
  std::uint64_t stalls = 0;
  LoopLatency latency;
};

/// Monitors every WatchedThread of the process from its own thread. Its methods are thread-safe and
/// never block on a watched thread.
class Watchdog {
 public:
  explicit Watchdog(WatchdogOptions options = {});
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  Watchdog(Watchdog&&) = delete;
  Watchdog& operator=(Watchdog&&) = delete;
  ~Watchdog();

  /// Returns false while any thread is stalled.
  [[nodiscard]] bool healthy() const;
  /// Returns the number of stalls since construction, including those of threads that have exited.
  [[nodiscard]] std::uint64_t stalls() const;
  [[nodiscard]] std::vector<ThreadStatus> threads() const;
  /// Returns the current stacks of all threads of the process, watched or not, in the format of a
  /// stall report, which `ulnet triage` parses. A thread that cannot be unwound while it sleeps is
  /// sent SIGURG.
  [[nodiscard]] std::string stacks() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace ulnet
