// Test helpers: Blocker stalls threads, and LoggedWatchdog records the watchdog's reports.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <ulnet/watchdog.hpp>

#include "support/nodes.hpp"

namespace ulnet::test {

class Blocker {
 public:
  void sleep_until_released() {
    ++blocked_count;
    while (!released_) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  void spin_until_released() {
    ++blocked_count;
    while (!released_) {
    }
  }
  void release() { released_ = true; }

  std::atomic<int> blocked_count{0};

 private:
  std::atomic<bool> released_{false};
};

class LoggedWatchdog {
 public:
  explicit LoggedWatchdog(Duration limit = std::chrono::milliseconds(300))
      : watchdog_({.limit = limit, .log = [this](LogLevel, std::string_view line) {
                     const std::lock_guard lock(mutex_);
                     log_.append(line) += '\n';
                   }}) {}

  [[nodiscard]] std::string get_log() const {
    const std::lock_guard lock(mutex_);
    return log_;
  }
  [[nodiscard]] bool wait_for_log(std::string_view substring) const {
    return wait_until([&] { return get_log().contains(substring); });
  }
  const Watchdog* operator->() const { return &watchdog_; }

 private:
  mutable std::mutex mutex_;
  std::string log_;
  Watchdog watchdog_;
};

}  // namespace ulnet::test
