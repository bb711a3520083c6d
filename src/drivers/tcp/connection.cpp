#include "drivers/tcp/connection.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <format>
#include <utility>

#include "base/text.hpp"
#include "drivers/tcp/socket.hpp"

namespace ulnet::tcp {
namespace {

std::size_t get_unread_bytes(const runtime::Descriptor& socket) {
  int bytes = 0;
  ioctl(socket.get(), SIOCINQ, &bytes);
  return static_cast<std::size_t>(bytes);
}

}  // namespace

Connection::Connection(Owner& owner, fabric::LinkContext& context, std::span<std::byte> scratch,
                       Handshake handshake, ConnectionType local_type)
    : type(local_type),
      owner_(owner),
      loop_(context.loop),
      socket_(std::move(handshake.socket)),
      reader_(
          socket_.get(), handshake.peer_hello, context, scratch,
          {.on_ack_requested = [this](std::uint64_t cookie) { owner_.send_zero_copy_ack(cookie); },
           .on_resumable = [this] { loop_.defer(resume_job_); },
           .on_partial_batch =
               [this] {
                 if (writer_.has_pending_output() && !blocked_) write();
               }}),
      writer_(socket_.get(), get_nid_form(handshake.peer_hello.version), context),
      last_read_time_(loop_.now()),
      last_write_time_(loop_.now()),
      watch_(loop_, *this) {
  disable_nagle(socket_);
  update_watch();
}

void Connection::update_watch() {
  const std::uint32_t events = (reader_.is_paused() ? 0U : EPOLLIN) | (blocked_ ? EPOLLOUT : 0U);
  if (!failed_ && !watch_.set(socket_.get(), events)) {
    fail({.code = Errc::system,
          .message = "cannot add the socket to epoll: " + runtime::describe_errno()});
  }
}

void Connection::fail(Error error) {
  failed_ = true;
  if (error.code == Errc::protocol) input_valid_ = false;
  watch_.stop();
  owner_.fail(std::move(error));
}

void Connection::on_ready(std::uint32_t events) {
  if ((events & EPOLLOUT) != 0) loop_.defer_to_end_of_turn(write_job_);
  if (!reader_.is_paused()) {
    if ((events & ~std::uint32_t{EPOLLOUT}) != 0) poll();
  } else if ((events & (EPOLLERR | EPOLLHUP)) != 0) {
    fail({.code = Errc::connection_lost,
          .message = "connection lost while an incoming message was delayed"});
  }
}

bool Connection::poll() {
  auto bytes_read = reader_.read();
  if (!bytes_read) {
    fail(std::move(bytes_read.error()));
    return true;
  }
  if (*bytes_read == 0) return false;
  if (failed_) return true;  // Sending an ACK can fail the connection; do not poll it again.
  last_read_time_ = loop_.now();
  watch_.expect_input();
  if (reader_.is_paused()) update_watch();
  return true;
}

void Connection::resume_reading() {
  last_read_time_ = loop_.now();
  if (auto result = reader_.resume_parsing(); !result) fail(std::move(result.error()));
  update_watch();
}

void Connection::send(const Noop& noop) {
  if (!writer_.add(noop)) {
    fail({.code = Errc::protocol,
          .message = "zero-copy ACK queue is full: peer requests ACKs but does not read them"});
  }
  schedule_write();
}

void Connection::write() {
  if (failed_) return;
  auto result = writer_.write();
  if (!result) {
    fail(std::move(result.error()));
    return;
  }
  if (result->bytes > 0 || !blocked_) last_write_time_ = loop_.now();
  blocked_ = result->blocked;
  output_outstanding_ = true;
  if (blocked_ || !writer_.has_pending_output()) {
    write_job_.unlink();
  } else {
    schedule_write();
  }
  update_watch();
}

Duration Connection::measure_unacknowledged_time() {
  const SendStatus status = output_outstanding_ ? get_send_status(socket_) : SendStatus{};
  output_outstanding_ = status.outstanding;
  if (!status.ack_overdue) {
    unacknowledged_since_.reset();
    return {};
  }
  if (!unacknowledged_since_) unacknowledged_since_ = loop_.now();
  return std::min(status.time_since_ack, loop_.now() - *unacknowledged_since_);
}

void Connection::check_progress(const TcpConfig& config, Duration ack_timeout) {
  const auto fail_with_timeout = [this](Errc code, std::string_view reason, Duration timeout) {
    fail({.code = code,
          .message = std::format("{} for {:.3g} s", reason, base::to_seconds(timeout))});
  };
  const Duration time_since_read = loop_.now() - last_read_time_;
  const Duration time_since_write = loop_.now() - last_write_time_;
  if (measure_unacknowledged_time() >= ack_timeout) {
    fail_with_timeout(Errc::unreachable, "no TCP acknowledgement from the peer", ack_timeout);
  } else if (reader_.has_partial_frame() && !reader_.is_paused() &&
             time_since_read >= config.timeout) {
    fail_with_timeout(Errc::timed_out, "receive stalled inside a frame", config.timeout);
  } else if (blocked_ && time_since_write >= config.back_pressure_timeout) {
    fail_with_timeout(Errc::timed_out, "peer has not read from the connection",
                      config.back_pressure_timeout);
  } else if (std::min(time_since_read, time_since_write) >= std::chrono::seconds(1)) {
    reader_.release_memory();
    writer_.release_memory();
  }
}

void Connection::drain() {
  for (std::size_t remaining_bytes = get_unread_bytes(socket_);
       remaining_bytes > 0 && input_valid_;) {
    const auto bytes_read = reader_.read();
    if (!bytes_read || *bytes_read == 0) return;
    remaining_bytes -= std::min(remaining_bytes, *bytes_read);
  }
}

void Connection::abort(const Error& error) {
  if (is_abortive(error)) enable_abortive_close(socket_);
  reader_.abort(error);
  writer_.abort(error);
}

bool Connection::has_unacknowledged_output() const {
  return !failed_ && (writer_.has_pending_output() || get_send_status(socket_).outstanding);
}

}  // namespace ulnet::tcp
