#include "cli/callers/control_socket.hpp"

#include <pwd.h>

#include <array>
#include <format>
#include <fstream>
#include <functional>
#include <random>
#include <thread>

namespace ulnet::cli {
namespace {

using daemon::Socket;

constexpr std::string_view fallback_name_prefix = "@ulnet/control/";
constexpr Duration backlog_timeout = std::chrono::milliseconds(500);
constexpr Duration backlog_retry_period = std::chrono::milliseconds(1);

bool is_service_user(uid_t uid) {
  passwd entry{};
  passwd* match = nullptr;
  std::array<char, 4096> string_buffer{};
  getpwnam_r("ulnet", &entry, string_buffer.data(), string_buffer.size(), &match);
  return match != nullptr && match->pw_uid == uid;
}

Result<Socket> connect_to_any_owner(const std::string& path) {
  return Socket::connect_unix(path).transform_error([&](Error error) {
    error.message = std::format(
        "cannot connect to control socket {} ({}); start `ulnet serve`, or pass the node's socket "
        "with --control",
        path, error.message);
    return error;
  });
}

Result<Socket> connect_to_trusted_owner(const std::string& path) {
  auto socket = connect_to_any_owner(path);
  if (!socket) return socket;
  const uid_t owner = socket->get_peer_uid();
  if (owner == 0 || owner == geteuid() || is_service_user(owner)) return socket;
  return fail(
      Errc::refused,
      std::format("control socket {0} belongs to user {1}; to trust that user, pass --control {0}",
                  path, owner));
}

/// Returns the error of the default name, with Errc::busy if any candidate's backlog was full.
Result<Socket> connect_to_first_trusted_node() {
  auto default_socket = connect_to_trusted_owner(std::string(default_control_socket));
  if (default_socket) return default_socket;
  std::ifstream unix_sockets("/proc/net/unix");
  for (std::string line; std::getline(unix_sockets, line);) {
    const std::size_t name_index = line.find(fallback_name_prefix);
    if (name_index == std::string::npos) continue;
    auto socket = connect_to_trusted_owner(line.substr(name_index));
    if (socket) return socket;
    if (socket.error().code == Errc::busy) default_socket.error().code = Errc::busy;
  }
  return default_socket;
}

/// Other clients can fill a listener's backlog.
Result<Socket> retry_while_busy(const std::function<Result<Socket>()>& connect_once) {
  const Instant deadline = daemon::get_deadline_after(backlog_timeout);
  for (;; std::this_thread::sleep_for(backlog_retry_period)) {
    auto socket = connect_once();
    if (socket || socket.error().code != Errc::busy || daemon::get_deadline_after({}) >= deadline) {
      return socket;
    }
  }
}

}  // namespace

Result<Socket> listen_default_control_socket() {
  const auto make_in_use_error = [] {
    return fail(Errc::busy,
                std::format("control socket {} is in use by another node", default_control_socket));
  };
  if (connect_default_control_socket()) return make_in_use_error();
  if (auto socket = Socket::listen_unix(std::string(default_control_socket))) return socket;
  // Another node may have started since the first check.
  if (connect_default_control_socket()) return make_in_use_error();
  std::random_device entropy;
  return Socket::listen_unix(
      std::format("{}{:08x}{:08x}", fallback_name_prefix, entropy(), entropy()));
}

Result<Socket> connect_default_control_socket() {
  return retry_while_busy(connect_to_first_trusted_node);
}

Result<Socket> connect_control_socket(const std::string& path) {
  return retry_while_busy([&] { return connect_to_any_owner(path); });
}

}  // namespace ulnet::cli
