#include "cli/callers/local_caller.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdio>
#include <fstream>
#include <print>
#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "cli/callers/environment.hpp"
#include "cli/program/values.hpp"
#include "daemon/frame.hpp"

namespace ulnet::cli {
namespace {

using daemon::no_deadline;
using Kind = daemon::Frame::Kind;

constexpr std::size_t max_reply_bytes = std::size_t{1} << 30U;
constexpr Duration info_timeout = std::chrono::seconds(2);
/// Exceeds the daemon's own timeouts, so it expires only if the whole process is stopped.
constexpr Duration reply_timeout = std::chrono::seconds(20);
/// How long an interrupted command may take to end its sessions and print its results.
constexpr Duration interrupt_exit_timeout = std::chrono::seconds(30);

std::unexpected<Error> make_write_error(const std::string& path) {
  return fail(Errc::system, std::format("cannot write {:?}: {}", path, runtime::describe_errno()));
}

/// Opens `path` without truncating it, and preallocates `bytes` if the file system supports that.
Result<runtime::Descriptor> open_and_preallocate(const std::string& path, off_t bytes) {
  runtime::Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file || (fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, bytes) != 0 &&
                (errno == ENOSPC || errno == EDQUOT))) {
    return make_write_error(path);
  }
  return file;
}

ExitStatus parse_exit_status(std::string_view text) {
  return static_cast<ExitStatus>(make_integer_parser(0, 255)(std::string(text)).value_or(1));
}

/// Prints `report` if `path` is empty.
Result<void> write_report(Caller& caller, const std::string& path, std::string_view report) {
  if (!path.empty()) return caller.save_file(path, report);
  caller.print(report);
  return {};
}

}  // namespace

Result<void> check_writable(const std::string& path) {
  struct stat unused{};
  const bool is_new = lstat(path.c_str(), &unused) != 0;
  return open_and_preallocate(path, 1).transform([&](const runtime::Descriptor& /*file*/) {
    if (is_new) unlink(path.c_str());
  });
}

void LocalCaller::print(std::string_view text) {
  if (!is_exit_deferred_) return std::print("{}", text);
  if (output_errno_ != 0 || std::fwrite(text.data(), 1, text.size(), stdout) == text.size()) return;
  output_errno_ = errno;
  get_interrupt_handler().request_stop();
}

void LocalCaller::print_error(std::string_view text) {
  if (text.empty()) return;
  std::fflush(stdout);
  write_standard_error(text);
}

bool LocalCaller::has_terminal() const { return isatty(STDERR_FILENO) != 0; }

std::optional<unsigned> LocalCaller::get_output_terminal_width() const {
  const unsigned width = read_terminal_width();
  return width != 0 ? std::optional(width) : std::nullopt;
}

std::tm LocalCaller::to_local_time(std::chrono::sys_seconds time) {
  const std::time_t seconds = time.time_since_epoch().count();
  std::tm result{};
  localtime_r(&seconds, &result);
  return result;
}

InterruptHandler& LocalCaller::get_interrupt_handler() {
  return interrupt_ ? *interrupt_ : interrupt_.emplace(interrupt_exit_timeout);
}

std::stop_token LocalCaller::get_stop_token() { return get_interrupt_handler().get_token(); }

ExitStatus LocalCaller::run_with_deferred_exit(const std::function<ExitStatus()>& command) {
  // SIGXFSZ becomes EFBIG, which fails one file.
  set_signal_mask(SIG_BLOCK, {SIGPIPE, SIGXFSZ});
  is_exit_deferred_ = true;
  const std::stop_callback unblock_output(get_stop_token(),
                                          std::bind_front(abort_standard_output, pthread_self()));
  const ExitStatus status = command();
  if (std::fflush(stdout) != 0 && output_errno_ == 0) output_errno_ = errno;
  is_exit_deferred_ = false;
  if (const int number = get_interrupt_handler().get_signal(); number != 0) {
    take_default_action(number);
  }
  if (output_errno_ == 0) return status;
  if (output_errno_ == EPIPE) take_default_action(SIGPIPE);
  std::clearerr(stdout);
  return report_error({.code = Errc::system,
                       .message = std::format("cannot write to standard output: {}",
                                              runtime::describe_errno(output_errno_))});
}

Result<config::File> LocalCaller::read_file(const std::string& path) {
  if (const auto cached = files_.find(path); cached != files_.end()) return cached->second;
  return config::read_file(path).transform(
      [&](config::File file) { return files_[path] = std::move(file); });
}

Result<void> LocalCaller::save_file(const std::string& path, std::string_view text) {
  // Preallocate first, so that a full disk does not destroy the file's previous contents.
  const auto descriptor = open_and_preallocate(path, std::ssize(text));
  if (!descriptor) return fail(descriptor.error());
  if (std::ofstream(path) << text << std::flush) return {};
  return make_write_error(path);
}

Result<Nid> LocalCaller::look_up_host(const std::string& host_name) {
  return host_addresses_[host_name] = resolve_host_name(host_name);
}

Result<daemon::Socket> LocalCaller::connect() const {
  return uses_default_control_socket() ? connect_default_control_socket()
                                       : connect_control_socket(get_control_socket());
}

std::optional<DaemonInfo> LocalCaller::query_daemon_info() {
  const Instant deadline = daemon::get_deadline_after(info_timeout);
  const auto socket = connect();
  if (!socket || !send_frame(*socket, Kind::info_request, "", deadline)) return std::nullopt;
  DaemonInfo daemon_info;
  while (const auto frame = receive_frame(*socket, max_reply_bytes, deadline)) {
    if (frame->kind == Kind::exit) return daemon_info;
    if (frame->kind == Kind::trusted) daemon_info.is_caller_trusted = true;
    if (frame->kind == Kind::tcp_port) {
      daemon_info.tcp_port =
          static_cast<std::uint16_t>(make_integer_parser(1, 65535)(frame->bytes).value_or(0));
    }
    if (frame->kind == Kind::allowed_file_system) {
      daemon_info.allowed_file_systems.push_back(
          fs::Address::parse(frame->bytes).value_or(fs::Address{}));
    }
    if (frame->kind == Kind::nid) {
      daemon_info.nids.push_back(Nid::parse(frame->bytes).value_or(Nid{}));
    }
    if (frame->kind == Kind::routed_net) {
      daemon_info.routed_nets.push_back(Net::parse(frame->bytes).value_or(Net{}));
    }
  }
  return std::nullopt;
}

/// Send errors are ignored: a daemon that stops reading has already sent an error reply.
void LocalCaller::send_command(const daemon::Socket& socket, Instant deadline) const {
  for (const std::string& argument : arguments) {
    send_frame(socket, Kind::argument, argument, deadline);
  }
  for (const auto& [path, file] : files_) {
    send_frame(socket, Kind::file_path, path, deadline);
    send_frame(socket, Kind::file_bytes, file.bytes, deadline);
  }
  for (const auto& [host_name, address] : host_addresses_) {
    send_frame(socket, Kind::host_name, host_name, deadline);
    send_frame(socket, address ? Kind::host_address : Kind::host_error,
               address ? to_string(*address) : address.error().message, deadline);
  }
  if (has_terminal()) send_frame(socket, Kind::terminal, "", deadline);
  std::array<char, packed_bytes<Environment>> environment{};
  pack(std::as_writable_bytes(std::span(environment)).data(), Environment::read_current(umask_));
  send_frame(socket, Kind::environment, std::string_view(environment), deadline);
  send_frame(socket, Kind::run, "", deadline);
}

ExitStatus LocalCaller::relay_reply(const daemon::Socket& socket, const DaemonAccess& access) {
  Result<void> save_result;
  // The daemon must not wait for the reader of this process's output, and a reply that it ends
  // early must not be printed or saved. So a report is received completely first.
  const bool is_report = access.level == DaemonAccess::Level::read;
  std::string report;
  const auto get_deadline = [&] {
    return is_report ? daemon::get_deadline_after(reply_timeout) : no_deadline;
  };
  Instant deadline = get_deadline();
  std::jthread channel_thread;
  while (const auto frame = receive_frame(socket, max_reply_bytes, deadline)) {
    deadline = get_deadline();
    if (frame->kind == Kind::output && is_report) report += frame->bytes;
    if (frame->kind == Kind::output && !is_report) print(frame->bytes);
    if (frame->kind == Kind::error_output) print_error(frame->bytes);
    if (frame->kind == Kind::output_file) save_result = save_file(access.output_path, frame->bytes);
    if (frame->kind == Kind::channel && serve_channel_) {
      channel_thread = std::jthread(serve_channel_, socket.receive_descriptor(deadline));
    }
    if (frame->kind != Kind::exit) continue;
    const ExitStatus status = parse_exit_status(frame->bytes);
    if (status == ExitStatus::success && !report.empty()) {
      save_result = write_report(*this, access.output_path, report);
    }
    return save_result ? status : report_error(save_result.error());
  }
  if (daemon::get_deadline_after({}) >= deadline) {
    return report_error(
        {.code = Errc::timed_out,
         .message = std::format("no reply on control socket {} within {:g} s; check whether the "
                                "`ulnet serve` process is stopped",
                                get_control_socket(), base::to_seconds(reply_timeout))});
  }
  return report_error(
      {.code = Errc::connection_lost,
       .message = std::format("the node closed control socket {} before the command completed",
                              get_control_socket())});
}

ExitStatus LocalCaller::run_in_daemon(const DaemonAccess& access,
                                      const std::function<ExitStatus(daemon::Daemon&)>&) {
  const auto socket = connect();
  if (!socket) return report_error(socket.error());
  send_command(*socket, daemon::get_deadline_after(reply_timeout));
  // Half-close to cancel, so that the command's remaining output is still received.
  const bool is_cancellable =
      access.level == DaemonAccess::Level::use || access.level == DaemonAccess::Level::files;
  const std::stop_callback cancel(is_cancellable ? get_stop_token() : std::stop_token(),
                                  [&] { shutdown(socket->get_fd(), SHUT_WR); });
  return relay_reply(*socket, access);
}

}  // namespace ulnet::cli
