// ulnet serve: runs a node until SIGINT or SIGTERM.
#include <csignal>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <ulnet/format.hpp>
#include <ulnet/node.hpp>

#include "base/text.hpp"
#include "cli/callers/control_server.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/serve_options.hpp"
#include "cli/program/process.hpp"
#include "daemon/pending_site.hpp"
#include "daemon/privilege.hpp"
#include "daemon/systemd_notifier.hpp"
#include "daemon/web_server.hpp"
#include "runtime/sleep.hpp"

namespace ulnet::cli {
namespace {

using namespace std::chrono_literals;

/// How long a stopping node waits for a configuration change before it drains regardless.
constexpr Duration change_timeout = 2s;
/// How long it waits, after the drain, for cancelled commands and for its own threads.
constexpr Duration teardown_timeout = 5s;
/// The time to exit that a node has in addition to `--drain-timeout`.
constexpr Duration exit_margin = 10s;

/// Prints a line to standard output without blocking.
using PrintLine = std::function<void(std::string_view)>;

std::vector<Nid> get_listening_nids(const Node& node) {
  std::vector<Nid> nids;
  for (const InterfaceStatus& interface : node.interfaces()) {
    if (interface.state == State::up) nids.push_back(interface.nid);
  }
  return nids;
}

/// Prints a line once peers have pinged this router. A router has no list of its peers, but each
/// peer pings it once per `interval`.
void report_when_checked(const Node& node, Duration interval, const InterruptHandler& interrupt,
                         const PrintLine& print_line) {
  if (interrupt.wait_for(interval + (interval / 12))) return;
  if (node.router().checked_by.empty()) print_line("no peer has checked this router yet");
  while (node.router().checked_by.empty()) {
    if (interrupt.wait_for(1s)) return;
  }
  std::map<Net, std::size_t> peers;
  for (const Nid& nid : node.nids()) peers[nid.net()];
  for (const Nid& nid : node.router().checked_by) ++peers[nid.net()];
  std::vector<std::string> counts;
  counts.reserve(peers.size());
  for (const auto& [net, count] : peers) counts.push_back(std::format("{} on {}", count, net));
  print_line(std::format("checked by its peers ({}): the next router may be restarted",
                         base::join(counts, ", ")));
}

void drain_router(const Node& node, Duration timeout, const PrintLine& print_line) {
  print_line("draining: notifying peers that routing is disabled");
  const auto drained = node.drain(timeout);
  const Counters counters = node.counters();
  print_line(std::format("{}; {} messages were forwarded and {} dropped",
                         drained ? "drained" : drained.error().message, counters.routed,
                         counters.dropped));
}

std::string format_ports(std::span<const Nid> nids, const Config& config) {
  std::set<std::string> ports;
  for (const Nid& nid : nids) {
    ports.insert(nid.net().type == NetType::o2ib ? std::format("RDMA port {}", config.o2ib.port)
                                                 : std::format("port {}", config.tcp.port));
  }
  return base::join(ports | std::views::reverse, " and ");
}

/// The control and metrics sockets. They are opened before the node starts, so that a bad address
/// fails before any NID is bound.
class AdminSockets {
 public:
  AdminSockets() = default;
  AdminSockets(const AdminSockets&) = delete;
  AdminSockets& operator=(const AdminSockets&) = delete;
  ~AdminSockets() {
    if (!socket_file_.empty()) unlink(socket_file_.c_str());
  }

  /// Failure to bind the default control socket is only a warning: several nodes may share a host.
  Result<void> open(const ServeOptions& options, const Caller& caller, const LogHandler& log) {
    const std::string path = caller.get_control_socket();
    const bool is_default = caller.uses_default_control_socket();
    if (auto socket =
            is_default ? listen_default_control_socket() : daemon::Socket::listen_unix(path)) {
      control = std::move(*socket);
      if (!path.starts_with('@')) socket_file_ = path;
    } else if (!is_default) {
      return fail(socket.error());
    } else {
      log(LogLevel::warning, socket.error().message + "; pass a different path with --control");
    }
    if (options.metrics.empty()) return {};
    return daemon::Socket::listen_tcp(options.metrics).transform([this](daemon::Socket socket) {
      web = std::move(socket);
    });
  }

  std::optional<daemon::Socket> control;
  std::optional<daemon::Socket> web;

 private:
  std::string socket_file_;
};

/// Returns false if the node is interrupted before one of its interfaces listens.
bool report_when_ready(const daemon::Daemon& daemon, const InterruptHandler& interrupt,
                       const PrintLine& print_line) {
  const Node& node = daemon.node;
  // In this order, because an interface is added to the node before it stops being pending.
  while ((!daemon.get_pending_site().nets.empty() || !node.nids().empty()) &&
         get_listening_nids(node).empty()) {
    if (interrupt.wait_for(50ms)) return false;
  }
  std::vector<Nid> nids = get_listening_nids(node);
  if (nids.empty()) nids.push_back(Nid::loopback());
  print_line(std::format("ready: {} on {}", base::join(nids, " "),
                         format_ports(nids, daemon.initial_config)));
  return true;
}

void run_until_stopped(daemon::Daemon& daemon, Duration drain_timeout,
                       const InterruptHandler& interrupt) {
  const daemon::LogWriter output(STDOUT_FILENO, {.format = daemon::LogOptions::Format::bare});
  const PrintLine print_line = std::bind_front(output.make_handler(), LogLevel::info);
  daemon::SystemdNotifier systemd(daemon.watchdog);
  if (report_when_ready(daemon, interrupt, print_line)) {
    systemd.notify_ready();
    if (const Config& config = daemon.initial_config; config.routing) {
      report_when_checked(daemon.node, config.router.peers_check_interval, interrupt, print_line);
    }
  }
  interrupt.wait();
  systemd.notify_stopping(drain_timeout + exit_margin);
  daemon.is_stopping = true;
  const std::unique_lock change_lock(daemon.change_mutex,
                                     std::chrono::system_clock::now() + change_timeout);
  if (tunables(daemon.node).routing) drain_router(daemon.node, drain_timeout, print_line);
}

/// Returns a thread that ends the process after `teardown_timeout`, unless it is stopped first.
std::jthread start_teardown_timer(const daemon::LogWriter& log) {
  return std::jthread([&log](const std::stop_token& stop) {
    if (runtime::wait_for_stop(stop, teardown_timeout)) return;
    log.make_handler()(LogLevel::warning,
                       std::format("exiting although a command or thread has not stopped in {:g} s",
                                   base::to_seconds(teardown_timeout)));
    std::ignore = log.flush();
    std::_Exit(EXIT_SUCCESS);
  });
}

ExitStatus run_serve(ServeOptions options, std::map<std::string, std::string> exported_flags,
                     const Caller& caller) {
  if (options.node.config.nids.empty() && !options.node.has_files) {
    report_error({.message = "--nid or --config is required"});
    return ExitStatus::usage;
  }
  // A closed terminal or an unwritable log must not terminate or suspend the node.
  for (const int signal_number : {SIGHUP, SIGPIPE, SIGXFSZ, SIGTTOU}) {
    std::signal(signal_number, SIG_IGN);
  }
  const Duration drain_timeout = options.get_drain_timeout();
  const InterruptHandler interrupt(drain_timeout + exit_margin);
  const daemon::LogWriter log(STDERR_FILENO, options.log);
  options.node.config.log = log.make_handler();
  config::Site pending_site = daemon::extract_pending_site(options.node);
  auto config = make_server_config(options.node);
  if (!config) return report_error(config.error());
  if (const auto allowed = config->routing ? daemon::check_routing_privilege() : Result<void>();
      !allowed) {
    return report_error(allowed.error());
  }
  options.node.site = {};  // Frees a copy of every peer and route.
  AdminSockets sockets;
  if (const auto opened = sockets.open(options, caller, config->log); !opened) {
    return report_error(opened.error());
  }

  std::jthread teardown_timer;  // Outlives everything that is declared below.
  const Watchdog watchdog({.limit = options.stall_limit, .log = config->log});
  const auto node = Node::start(*config);
  if (!node) return report_error(node.error());
  options.selftest.log = log.make_rate_limited_handler();
  std::optional<selftest::Service> test_node;
  if (options.is_selftest_enabled) test_node.emplace(*node, options.selftest);

  daemon::Daemon daemon(*node, std::move(*config), watchdog, std::move(exported_flags),
                        std::move(pending_site), options.selftest.memory_bytes);
  daemon.file_access.allowed = std::move(options.allowed_file_systems);
  const std::jthread pending_site_thread = daemon::start_pending_site_thread(daemon);
  std::optional<daemon::WebServer> web;
  std::optional<ControlServer> control;
  if (sockets.web) web.emplace(std::move(*sockets.web), daemon);
  if (sockets.control) control.emplace(std::move(*sockets.control), daemon, add_daemon_commands);
  run_until_stopped(daemon, drain_timeout, interrupt);
  teardown_timer = start_teardown_timer(log);
  return ExitStatus::success;
}

}  // namespace

void declare_serve(Flags flags, Caller& caller) {
  const auto options = std::make_shared<ServeOptions>();
  add_serve_flags(flags, *options, caller);
  flags.set_action([options, flags, &caller] {
    return run_serve(std::move(*options), get_exported_flags(flags), caller);
  });
}

}  // namespace ulnet::cli
