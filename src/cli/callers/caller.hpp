// The issuer of a command. The same command code runs in the user's process, or in the daemon for a
// client of the control socket, and does all I/O through Caller.
#pragma once

#include <chrono>
#include <ctime>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <ulnet/fs/address.hpp>
#include <ulnet/fs/context.hpp>
#include <ulnet/nid_resolver.hpp>
#include <vector>

#include "cli/callers/control_socket.hpp"
#include "cli/program/flags.hpp"
#include "config/load.hpp"

namespace ulnet::daemon {
class Daemon;
}

namespace ulnet::cli {

/// The access that a command requires from the daemon.
struct DaemonAccess {
  enum class Level : std::uint8_t {
    read,    ///< Allowed for any user.
    use,     ///< Allowed for root and the daemon's user.
    files,   ///< Like `use`, and allowed for any user if the node allows `file_systems`.
    change,  ///< Like `use`, and the command is logged.
  };
  Level level = Level::read;
  /// The only file that the command may write. At Level::read, it receives the command's output.
  std::string output_path{};
  std::span<const fs::Address> file_systems{};
};

/// The daemon state that determines whether a command must run in the daemon.
struct DaemonInfo {
  std::vector<Nid> nids;
  std::vector<Net> routed_nets;
  bool is_caller_trusted = false;
  std::uint16_t tcp_port = 0;
  std::vector<fs::Address> allowed_file_systems;
};

class Caller {
 public:
  Caller() = default;
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  virtual ~Caller() = default;

  virtual void print(std::string_view text) = 0;
  /// Any thread may call it.
  virtual void print_error(std::string_view text) = 0;
  [[nodiscard]] virtual bool has_terminal() const = 0;
  /// Returns nullopt if standard output is not a terminal.
  [[nodiscard]] virtual std::optional<unsigned> get_output_terminal_width() const = 0;
  /// Also sets `tm_gmtoff`.
  [[nodiscard]] virtual std::tm to_local_time(std::chrono::sys_seconds time) = 0;
  [[nodiscard]] virtual mode_t get_umask() const = 0;
  [[nodiscard]] virtual Result<fs::Credentials> get_credentials() const = 0;

  /// Must be called before any thread is started.
  virtual std::stop_token get_stop_token() = 0;
  /// For a command that must disconnect from servers. An output error signals the stop token, like
  /// SIGINT, and either takes its usual effect after `command` has returned.
  virtual ExitStatus run_with_deferred_exit(const std::function<ExitStatus()>& command) = 0;

  /// Lets a command in the daemon have the user's own process do its local I/O. In the daemon,
  /// returns one end of a stream socket. Otherwise returns nullopt, and calls `serve` on a thread
  /// with the other end if the command is then forwarded.
  virtual std::optional<runtime::Descriptor> open_channel(
      std::function<void(runtime::Descriptor)> serve) = 0;

  /// In the daemon, only files that the client read before run_in_daemon() are available.
  virtual Result<config::File> read_file(const std::string& path) = 0;
  virtual Result<void> save_file(const std::string& path, std::string_view text) = 0;
  /// The daemon never calls the system's resolver, which can block without limit. There, only names
  /// that the client resolved before run_in_daemon() are available.
  virtual Result<Nid> look_up_host(const std::string& host_name) = 0;

  /// Returns null outside the daemon.
  [[nodiscard]] virtual daemon::Daemon* get_daemon() const = 0;
  /// Returns true for root and the daemon's user, and outside the daemon.
  [[nodiscard]] virtual bool is_trusted() const = 0;
  /// Returns nullopt if no daemon responds, and when called in the daemon.
  virtual std::optional<DaemonInfo> query_daemon_info() = 0;
  /// Outside the daemon, forwards the command line to it. In the daemon, runs `command`.
  virtual ExitStatus run_in_daemon(const DaemonAccess& access,
                                   const std::function<ExitStatus(daemon::Daemon&)>& command) = 0;

  ExitStatus report_error(const Error& error);
  void print_warnings(const std::vector<std::string>& warnings);
  /// Parses `paths`, which may be in any supported configuration format.
  Result<config::Site> read_site(const std::vector<std::string>& paths,
                                 const config::Host& host = config::Host::get_local());

  void add_control_option(Flags flags);
  /// Returns `--control`, else $ULNET_CONTROL, else `default_control_socket`.
  [[nodiscard]] std::string get_control_socket() const;
  [[nodiscard]] bool has_control_option() const { return !control_option_.empty(); }
  [[nodiscard]] bool uses_default_control_socket() const {
    return !has_control_option() && get_control_socket() == default_control_socket;
  }

  /// The command line, without the program name.
  std::vector<std::string> arguments;
  /// For every NID in the command line and in files.
  NidResolver resolver{std::bind_front(&Caller::look_up_host, this)};

 private:
  std::string control_option_;
};

}  // namespace ulnet::cli
