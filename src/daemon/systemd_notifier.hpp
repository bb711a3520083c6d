#pragma once

#include <string>
#include <string_view>
#include <thread>
#include <ulnet/watchdog.hpp>

namespace ulnet::daemon {

/// Implements the sd_notify(3) protocol. Does nothing if NOTIFY_SOCKET is unset. Linking libsystemd
/// for one datagram would make every command load five more libraries.
class SystemdNotifier {
 public:
  /// If the unit has a watchdog, sends WATCHDOG=1 periodically while `watchdog` reports no stall.
  explicit SystemdNotifier(const Watchdog& watchdog);

  // Neither function blocks. Each replaces a notification that is still unsent.

  void notify_ready();
  /// Also extends the unit's stop timeout to `stop_timeout`.
  void notify_stopping(Duration stop_timeout);

 private:
  void notify_state(std::string message);
  /// Retries until `stop` is requested, but makes at least one attempt.
  void send_notification(std::string_view message, const std::stop_token& stop) const;

  std::string socket_path_;
  std::jthread watchdog_thread_;
  std::jthread state_thread_;
};

}  // namespace ulnet::daemon
