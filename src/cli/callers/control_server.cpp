#include "cli/callers/control_server.hpp"

#include <sys/socket.h>

#include <map>
#include <set>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "cli/callers/environment.hpp"
#include "cli/callers/peer_identity.hpp"
#include "daemon/frame.hpp"

namespace ulnet::cli {
namespace {

using namespace std::chrono_literals;
using daemon::Daemon;
using daemon::get_deadline_after;
using daemon::Socket;
using Kind = daemon::Frame::Kind;

constexpr Duration caller_timeout = 30s;
constexpr std::size_t max_request_bytes = 4 * config::max_file_bytes;
constexpr std::size_t max_untrusted_request_bytes = std::size_t{64} << 10U;

class RemoteCaller final : public Caller {
 public:
  RemoteCaller(const Socket& socket, const std::stop_token& closing, Daemon& daemon,
               daemon::ReplySlots& trusted_slots, daemon::ReplySlots& untrusted_slots,
               daemon::Listener& listener)
      : socket_(socket),
        writer_(socket, closing),
        daemon_(daemon),
        listener_(listener),
        slots_(is_trusted_ ? trusted_slots : untrusted_slots) {}

  void serve(ControlServer::DeclareCommands declare_commands) {
    const auto result = receive_request().transform([&](Kind request_kind) {
      return request_kind == Kind::run ? run_command(declare_commands) : send_daemon_info();
    });
    const ExitStatus status = result ? *result : report_error(result.error());
    send_to_caller(Kind::exit, std::to_string(std::to_underlying(status)));
  }

  void print(std::string_view text) override { send_to_caller(Kind::output, text); }
  void print_error(std::string_view text) override { send_to_caller(Kind::error_output, text); }
  [[nodiscard]] bool has_terminal() const override { return has_terminal_; }
  [[nodiscard]] std::optional<unsigned> get_output_terminal_width() const override {
    if (environment_.terminal_width == 0) return std::nullopt;
    return environment_.terminal_width;
  }
  std::tm to_local_time(std::chrono::sys_seconds time) override {
    return (time_zone_ ? *time_zone_ : time_zone_.emplace(environment_)).to_local_time(time);
  }
  [[nodiscard]] mode_t get_umask() const override { return environment_.umask; }
  [[nodiscard]] Result<fs::Credentials> get_credentials() const override {
    return get_peer_credentials(socket_, environment_.capabilities);
  }
  std::stop_token get_stop_token() override { return stop_source_.get_token(); }
  ExitStatus run_with_deferred_exit(const std::function<ExitStatus()>& command) override {
    return command();
  }

  /// On failure the descriptor is empty, so that the command's first local operation fails.
  std::optional<runtime::Descriptor> open_channel(
      std::function<void(runtime::Descriptor)> /*serve*/) override {
    std::array<int, 2> ends{-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    runtime::Descriptor local_end(ends[0]);
    if (!local_end) return local_end;
    send_to_caller(Kind::channel, "");
    if (!socket_.send_descriptor(runtime::Descriptor(ends[1]))) stop_source_.request_stop();
    return local_end;
  }

  Result<config::File> read_file(const std::string& path) override {
    const auto entry = files_.find(path);
    if (entry == files_.end()) {
      return fail(Errc::protocol, std::format("file {:?} was not sent with the request", path));
    }
    return config::File{.name = config::get_display_name(path), .bytes = entry->second};
  }

  Result<void> save_file(const std::string& /*path*/, std::string_view text) override {
    send_to_caller(Kind::output_file, text);
    return {};
  }

  Result<Nid> look_up_host(const std::string& host_name) override {
    const auto entry = host_addresses_.find(host_name);
    if (entry != host_addresses_.end()) return entry->second;
    return fail(Errc::protocol,
                std::format("the address of host {:?} was not sent with the request", host_name));
  }

  [[nodiscard]] Daemon* get_daemon() const override { return &daemon_; }
  [[nodiscard]] bool is_trusted() const override { return is_trusted_; }
  std::optional<DaemonInfo> query_daemon_info() override { return std::nullopt; }

  ExitStatus run_in_daemon(const DaemonAccess& access,
                           const std::function<ExitStatus(Daemon&)>& command) override {
    if (access.level == DaemonAccess::Level::files) return run_file_command(access, command);
    if (access.level != DaemonAccess::Level::read && !is_trusted_) {
      return report_error(make_permission_error());
    }
    if (access.level == DaemonAccess::Level::read && is_trusted_) {
      if (const auto slot = writer_.acquire_slot(slots_); !slot) return report_error(slot.error());
    }
    const ExitStatus status = command(daemon_);
    if (access.level == DaemonAccess::Level::change && status == ExitStatus::success) {
      daemon_.initial_config.log(
          LogLevel::info,
          std::format("user {} ran: {}", socket_.get_peer_uid(), base::join(arguments, " ")));
    }
    return status;
  }

 private:
  static Error make_permission_error() {
    const bool is_root_only = geteuid() == 0 || is_ambiguous_uid(geteuid());
    return {
        .code = Errc::refused,
        .message = std::format("permission denied: only root{} may run this command on this node",
                               is_root_only ? "" : std::format(" and user {}", geteuid()))};
  }

  ExitStatus run_file_command(const DaemonAccess& access,
                              const std::function<ExitStatus(Daemon&)>& command) {
    Result<std::shared_ptr<void>> admission;
    if (!is_trusted_) {
      admission = daemon_.file_access.admit(socket_.get_peer_uid(), access.file_systems);
    }
    if (!admission) return report_error(admission.error());
    file_admission_ = std::move(*admission);
    writer_.allow_pauses();
    listener_.exempt_from_eviction(socket_);
    return command(daemon_);
  }

  void send_to_caller(Kind kind, std::string_view bytes) {
    std::unique_lock lock(writer_mutex_);
    const bool is_written = writer_.write(encode_frame(kind, bytes));
    lock.unlock();
    if (!is_written) stop_source_.request_stop();
  }

  /// Returns the kind of the request's last frame. Files from an untrusted caller are rejected
  /// before they reach a parser.
  Result<Kind> receive_request() {
    const Instant deadline = get_deadline_after(caller_timeout);
    const std::size_t limit = is_trusted_ ? max_request_bytes : max_untrusted_request_bytes;
    std::string path;
    std::string host_name;
    for (std::size_t received_bytes = 0; received_bytes <= limit;) {
      auto frame = receive_frame(socket_, limit - received_bytes, deadline);
      if (!frame) break;
      received_bytes += daemon::frame_header_bytes + frame->bytes.size();
      if (frame->kind == Kind::run || frame->kind == Kind::info_request) return frame->kind;
      if (frame->kind == Kind::argument) {
        arguments.push_back(std::move(frame->bytes));
      } else if (frame->kind == Kind::host_name) {
        host_name = std::move(frame->bytes);
      } else if (frame->kind == Kind::host_address) {
        host_addresses_[std::exchange(host_name, {})] = Nid::parse(frame->bytes);
      } else if (frame->kind == Kind::host_error) {
        host_addresses_[std::exchange(host_name, {})] = fail(Errc::invalid_argument, frame->bytes);
      } else if (frame->kind == Kind::terminal) {
        has_terminal_ = true;
      } else if (frame->kind == Kind::environment) {
        std::ignore =
            unpack_front(std::as_bytes(std::span(frame->bytes)), environment_, std::endian::little);
      } else if (frame->kind == Kind::file_path) {
        if (!is_trusted_) return fail(make_permission_error());
        path = std::move(frame->bytes);
      } else if (frame->kind == Kind::file_bytes && is_trusted_) {
        files_[path] = std::move(frame->bytes);
      } else {
        break;
      }
    }
    return fail(
        Errc::protocol,
        std::format(
            "control request is malformed, exceeds {} bytes, or was incomplete after {:g} s", limit,
            base::to_seconds(caller_timeout)));
  }

  ExitStatus send_daemon_info() {
    if (is_trusted_) send_to_caller(Kind::trusted, "");
    send_to_caller(Kind::tcp_port, std::to_string(daemon_.initial_config.tcp.port));
    for (const Nid& nid : daemon_.node.nids()) send_to_caller(Kind::nid, to_string(nid));
    for (const fs::Address& address : daemon_.file_access.allowed) {
      send_to_caller(Kind::allowed_file_system, to_string(address));
    }
    const auto get_routed_nets = [&node = daemon_.node] {
      std::set<Net> nets;
      for (const RouteStatus& status : node.routes()) nets.insert(status.route.net);
      return nets;
    };
    const auto nets = daemon_.run_query(is_trusted_, get_routed_nets, 1s);
    for (const Net net : nets.value_or(std::set<Net>())) {
      send_to_caller(Kind::routed_net, to_string(net));
    }
    return ExitStatus::success;
  }

  ExitStatus run_command(ControlServer::DeclareCommands declare_commands) {
    // Before parsing, because a short argument can expand to 65536 NIDs.
    if (!is_trusted_) {
      if (const auto slot = writer_.acquire_slot(slots_); !slot) return report_error(slot.error());
    }
    const std::jthread disconnect_watcher([this](const std::stop_token& stop) {
      const std::stop_callback end_read(stop, [this] { shutdown(socket_.get_fd(), SHUT_RD); });
      char ignored = 0;
      std::ignore = socket_.read_some({&ignored, 1}, daemon::no_deadline);
      stop_source_.request_stop();
    });
    const auto status =
        run_arguments(arguments, [&](Flags program) { declare_commands(program, *this); });
    if (status) return *status;
    report_error(status.error());
    return ExitStatus::usage;
  }

  const Socket& socket_;
  daemon::ReplyWriter writer_;
  Daemon& daemon_;
  daemon::Listener& listener_;
  std::mutex writer_mutex_;
  bool is_trusted_ = is_trusted_peer(socket_);
  daemon::ReplySlots& slots_;
  std::map<std::string, std::string> files_;
  std::map<std::string, Result<Nid>> host_addresses_;
  bool has_terminal_ = false;
  Environment environment_;
  /// Held until the last byte is written.
  std::shared_ptr<void> file_admission_;
  std::optional<TimeZone> time_zone_;
  std::stop_source stop_source_;
};

}  // namespace

ControlServer::ControlServer(Socket listen_socket, Daemon& daemon, DeclareCommands declare_commands)
    : listener_(
          std::move(listen_socket),
          [this, &daemon, declare_commands](const Socket& socket, const std::stop_token& closing) {
            RemoteCaller(socket, closing, daemon, trusted_slots_, untrusted_slots_, listener_)
                .serve(declare_commands);
          },
          is_trusted_peer) {}

}  // namespace ulnet::cli
