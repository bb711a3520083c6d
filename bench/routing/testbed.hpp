// Test hosts in network namespaces, veth links between them, and their processes. Setup failures
// throw.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <ulnet/ulnet.hpp>

#include "runtime/descriptor.hpp"

namespace ulnet::testbed {

template <class T>
T value_or_throw(Result<T> result) {
  if (!result) throw std::runtime_error(to_string(result.error()));
  return std::move(*result);
}

inline Nid parse_nid(std::string_view text) { return value_or_throw(Nid::parse(text)); }
inline Route parse_route(std::string_view text) { return value_or_throw(Route::parse(text)); }

/// Enters a new network namespace. Without the privilege for that, re-executes the program as root
/// of a new user namespace. Call before any thread starts. Returns false if namespaces are not
/// permitted.
bool enter_user_namespace(char** argv);

/// Polls `condition`, and throws if it is still false after one minute.
void wait_until(const std::function<bool()>& condition, std::string_view description);

/// Returns the field `label`, such as "VmRSS:", of /proc/PID/status in MiB.
double read_memory_mib(pid_t process, std::string_view label);

/// A child process, which the destructor kills.
class ChildProcess {
 public:
  explicit ChildProcess(const std::string& command_line);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// Returns the next line of standard output that contains `text`.
  std::string read_until(std::string_view text);
  void send_signal(int signal_number) const;
  /// Returns the waitpid() status.
  int wait();

  [[nodiscard]] Duration get_cpu_time() const;
  [[nodiscard]] pid_t get_pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> output_{nullptr, std::fclose};
};

class Host {
 public:
  Host();

  /// Calls `function` on this thread, in the host's network namespace.
  void run_in_namespace(const std::function<void()>& function) const;
  /// Runs a shell command on the host. Throws if it fails.
  void run_shell(const std::string& command_line) const;
  [[nodiscard]] Node start_node(const Config& config) const;
  /// Starts `ulnet serve` without waiting for it to be ready.
  [[nodiscard]] std::unique_ptr<ChildProcess> spawn_daemon(const std::string& arguments) const;
  [[nodiscard]] std::unique_ptr<ChildProcess> start_daemon(const std::string& arguments) const;

  /// Creates a veth pair named `device` on both this host and `other`. Addresses include the prefix
  /// length.
  void add_veth_pair(const std::string& device, const std::string& local_address, const Host& other,
                     const std::string& peer_address) const;

 private:
  runtime::Descriptor namespace_;
};

}  // namespace ulnet::testbed
