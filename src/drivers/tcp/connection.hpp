// One established socket. Drives its FrameReader and FrameWriter from the event loop, and detects
// stalls.
#pragma once

#include <optional>
#include <span>
#include <ulnet/config.hpp>

#include "drivers/tcp/frame_reader.hpp"
#include "drivers/tcp/frame_writer.hpp"
#include "drivers/tcp/handshake.hpp"
#include "runtime/loop.hpp"

namespace ulnet::tcp {

class Connection final : public runtime::Watcher {
 public:
  /// Upcalls to the link that owns the connection.
  class Owner : public base::Polymorphic {
   public:
    /// Must not destroy the connection synchronously.
    virtual void fail(Error error) = 0;
    virtual void send_zero_copy_ack(std::uint64_t cookie) = 0;
  };

  Connection(Owner& owner, fabric::LinkContext& context, std::span<std::byte> scratch,
             Handshake handshake, ConnectionType local_type);

  void send(fabric::OutgoingMessage& message) {
    writer_.add(message);
    schedule_write();
  }
  void send(const Noop& noop);

  /// Fails the connection if the peer has stalled, or if output has been unacknowledged for
  /// `ack_timeout`. Call it many times per timeout period while is_busy().
  void check_progress(const TcpConfig& config, Duration ack_timeout);
  bool take_received_flag() { return reader_.take_received_flag(); }
  /// Processes the input that remains in the socket after the peer has disconnected.
  void drain();
  /// Fails all messages in progress with `error`. The connection may only be destroyed afterwards.
  void abort(const Error& error);
  /// Returns true if abort() with `error` resets the connection.
  static bool is_abortive(const Error& error) {
    return error.code == Errc::unreachable || error.code == Errc::timed_out;
  }

  [[nodiscard]] std::size_t get_queued_bytes() const { return writer_.get_queued_bytes(); }
  /// Returns true if output is queued, or has not been acknowledged by the peer's TCP stack.
  [[nodiscard]] bool has_unacknowledged_output() const;
  /// Returns true if I/O was in progress at the last check_progress(), or output has been added
  /// since.
  [[nodiscard]] bool is_busy() const {
    return output_outstanding_ || writer_.has_pending_output() || reader_.has_partial_frame();
  }

  const ConnectionType type;
  /// Until this time, an incoming connection of the same type is treated as having raced with this
  /// outgoing one.
  Instant race_deadline;

 private:
  void on_ready(std::uint32_t events) override;
  bool poll() override;
  void schedule_write() {
    if (!blocked_) loop_.defer_to_end_of_turn(write_job_);
  }
  void write();
  void resume_reading();
  /// Returns how long the peer's TCP acknowledgement has been overdue, or zero.
  Duration measure_unacknowledged_time();
  void update_watch();
  void fail(Error error);

  Owner& owner_;
  runtime::Loop& loop_;
  runtime::Descriptor socket_;
  FrameReader reader_;
  FrameWriter writer_;
  /// True while the socket's send buffer is full.
  bool blocked_ = false;
  bool failed_ = false;
  /// False after a protocol error, so that drain() parses no further.
  bool input_valid_ = true;
  bool output_outstanding_ = false;
  std::optional<Instant> unacknowledged_since_;
  Instant last_read_time_;
  Instant last_write_time_;
  runtime::Watch watch_;
  runtime::Job write_job_{runtime::Delegate::bind<&Connection::write>(this)};
  runtime::Job resume_job_{runtime::Delegate::bind<&Connection::resume_reading>(this)};
};

}  // namespace ulnet::tcp
