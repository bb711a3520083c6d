#pragma once

#include <map>

#include "cli/callers/caller.hpp"
#include "cli/program/process.hpp"
#include "daemon/socket.hpp"

namespace ulnet::cli {

/// The user who started this process. Uses the standard streams and the local file system.
class LocalCaller final : public Caller {
 public:
  void print(std::string_view text) override;
  void print_error(std::string_view text) override;
  [[nodiscard]] bool has_terminal() const override;
  [[nodiscard]] std::optional<unsigned> get_output_terminal_width() const override;
  [[nodiscard]] std::tm to_local_time(std::chrono::sys_seconds time) override;
  [[nodiscard]] mode_t get_umask() const override { return umask_; }
  [[nodiscard]] Result<fs::Credentials> get_credentials() const override {
    return fs::Credentials::get_current();
  }
  std::stop_token get_stop_token() override;
  ExitStatus run_with_deferred_exit(const std::function<ExitStatus()>& command) override;
  std::optional<runtime::Descriptor> open_channel(
      std::function<void(runtime::Descriptor)> serve) override {
    serve_channel_ = std::move(serve);
    return std::nullopt;
  }
  Result<config::File> read_file(const std::string& path) override;
  Result<void> save_file(const std::string& path, std::string_view text) override;
  Result<Nid> look_up_host(const std::string& host_name) override;
  [[nodiscard]] daemon::Daemon* get_daemon() const override { return nullptr; }
  [[nodiscard]] bool is_trusted() const override { return true; }
  std::optional<DaemonInfo> query_daemon_info() override;
  ExitStatus run_in_daemon(const DaemonAccess& access,
                           const std::function<ExitStatus(daemon::Daemon&)>&) override;

 private:
  InterruptHandler& get_interrupt_handler();
  [[nodiscard]] Result<daemon::Socket> connect() const;
  void send_command(const daemon::Socket& socket, Instant deadline) const;
  ExitStatus relay_reply(const daemon::Socket& socket, const DaemonAccess& access);

  std::map<std::string, config::File> files_;
  std::map<std::string, Result<Nid>> host_addresses_;
  std::optional<InterruptHandler> interrupt_;
  mode_t umask_ = read_umask();
  std::function<void(runtime::Descriptor)> serve_channel_;
  bool is_exit_deferred_ = false;
  /// Of the first failed write to standard output, while `is_exit_deferred_`.
  int output_errno_ = 0;
};

/// Checks that `path` is writable, without changing its contents.
Result<void> check_writable(const std::string& path);

}  // namespace ulnet::cli
