#include "daemon/systemd_notifier.hpp"

#include <cstdlib>
#include <format>

#include "daemon/socket.hpp"
#include "runtime/sleep.hpp"

namespace ulnet::daemon {
namespace {

constexpr Duration notify_retry_period = std::chrono::milliseconds(50);

std::string get_environment_variable(const char* name) {
  const char* const value = secure_getenv(name);
  return value != nullptr ? value : "";
}

/// Returns zero if systemd's watchdog is not enabled for this process.
Duration get_watchdog_timeout() {
  const std::string watchdog_pid = get_environment_variable("WATCHDOG_PID");
  if (!watchdog_pid.empty() && watchdog_pid != std::to_string(getpid())) return {};
  return std::chrono::microseconds(
      std::strtoll(get_environment_variable("WATCHDOG_USEC").c_str(), nullptr, 10));
}

}  // namespace

SystemdNotifier::SystemdNotifier(const Watchdog& watchdog)
    : socket_path_(get_environment_variable("NOTIFY_SOCKET")) {
  const Duration period = get_watchdog_timeout() / 4;
  if (period <= Duration::zero()) return;
  watchdog_thread_ = std::jthread([this, &watchdog, period](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (watchdog.healthy()) send_notification("WATCHDOG=1", stop);
      runtime::wait_for_stop(stop, period);
    }
  });
}

void SystemdNotifier::notify_ready() { notify_state("READY=1"); }

void SystemdNotifier::notify_stopping(Duration stop_timeout) {
  notify_state(std::format("STOPPING=1\nEXTEND_TIMEOUT_USEC={}",
                           std::chrono::ceil<std::chrono::microseconds>(stop_timeout).count()));
}

void SystemdNotifier::notify_state(std::string message) {
  if (socket_path_.empty()) return;
  state_thread_ = {};
  state_thread_ = std::jthread([this, message = std::move(message)](const std::stop_token& stop) {
    send_notification(message, stop);
  });
}

/// systemd's queue can be full during boot, and systemd kills a service whose READY message is
/// lost.
void SystemdNotifier::send_notification(std::string_view message,
                                        const std::stop_token& stop) const {
  const auto socket = Socket::connect_unix(socket_path_, SOCK_DGRAM);
  while (socket && socket->write_available(message) && !message.empty() && !stop.stop_requested()) {
    std::ignore = socket->wait_until_writable(get_deadline_after(notify_retry_period));
  }
}

}  // namespace ulnet::daemon
