// The protocol state machine of one established connection, independent of devices, threads and
// timers.
//
// Received and outgoing messages are only queued. Once per loop iteration, flush() dequeues as many
// as the credits and the channel allow, so that one post sends them all.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <ulnet/buffer_pool.hpp>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>

#include "base/pool.hpp"
#include "drivers/o2ib/channel.hpp"
#include "drivers/o2ib/credit_probe.hpp"
#include "drivers/o2ib/credits.hpp"
#include "drivers/o2ib/negotiation.hpp"
#include "drivers/o2ib/transfer_table.hpp"
#include "fabric/driver.hpp"

namespace ulnet::o2ib {

class Session : base::Immovable {
 public:
  class Owner : public base::Polymorphic {
   public:
    /// The upcalls of fabric::LinkContext.
    virtual fabric::ReceiveAction on_header(const fabric::ReceivedHeader& received) = 0;
    virtual void on_send_complete(fabric::OutgoingMessage& message, const Error* error) = 0;
    virtual void on_send_skipped(fabric::OutgoingMessage& message) = 0;

    /// Schedules a flush() later in this loop iteration.
    virtual void schedule_flush() = 0;
    [[nodiscard]] virtual Instant now() const = 0;
  };

  Session(Owner& owner, Channel& channel, const ConnectionSetup& setup);

  /// A message with a token requires has_pending_get(token).
  void send(fabric::OutgoingMessage& message);
  [[nodiscard]] bool has_pending_get(std::uint64_t token);
  /// Sends a signalled NOOP, whose completion confirms delivery of all earlier messages.
  void send_noop();

  /// The caller must close the connection on an error.
  Result<void> receive(std::span<const std::byte> bytes);
  /// Finishes the transfers whose work requests have completed.
  void finish_completed_transfers();
  void flush();
  /// Fails if a message or transfer has made no progress for `timeout`. Sends a NOOP if nothing has
  /// been sent for `keepalive`.
  Result<void> check_timeouts(Duration timeout, Duration keepalive);

  /// Completes every message with `error`. The channel must have halted.
  void fail_all(const Error& error);

  /// Returns the delay after which the caller must call flush() again, even without an event: a
  /// sink waits for lockable memory, or a credit probe is not yet due.
  [[nodiscard]] std::optional<Duration> get_flush_delay() const { return flush_delay_; }
  [[nodiscard]] bool is_idle() const { return send_queue_.empty() && transfers_.empty(); }
  [[nodiscard]] const Credits& get_credits() const { return credits_; }

 private:
  using WaitState = Transfer::WaitState;

  /// A received request that the fabric is matching or has delayed. It holds the peer's credit.
  class Request final : public fabric::Receiver, public base::Hook<> {
   public:
    explicit Request(Session& session) : session_(session) {}
    void resume(const fabric::ReceiveAction& action) override;

    Type type = Type::immediate;
    /// The peer's cookie for a `put_request`; the local cookie for a `get_request`.
    std::uint64_t cookie = 0;
    std::size_t size = 0;
    PooledBuffer payload;
    fabric::IncomingMessage* delayed_message = nullptr;

   private:
    Session& session_;
  };

  // session_input.cpp
  Result<void> dispatch_message();
  Result<void> on_request();
  Result<void> on_put_ack();
  Result<void> on_put_nak();
  Result<void> on_done(WaitState expected_state);
  void apply_action(Request& request, const fabric::ReceiveAction& action,
                    std::span<const std::byte> payload);
  void queue_empty_response(Transfer& transfer, Type final_message_type, int error_number);

  // session_output.cpp. send_*() and write_source() return false if the send queue is full.
  [[nodiscard]] bool can_send() const {
    return credits_.get_send_credits() > (credit_probe_.is_needed() ? 1U : 0U);
  }
  [[nodiscard]] bool can_send_request() const {
    return can_send() && credits_.has_response_buffer();
  }
  void probe_for_credits();
  void invalidate_sinks();
  void advertise_sinks(base::List<Transfer>& sinks, Type message_type);
  void fail_sink(Transfer& sink, Type message_type, const Error& error);
  void send_queued_messages();
  bool send_immediate(fabric::OutgoingMessage& message);
  bool send_put_request(fabric::OutgoingMessage& message);
  [[nodiscard]] bool is_direct_get(const fabric::OutgoingMessage& message) const;
  void prepare_get(fabric::OutgoingMessage& message);
  bool begin_send(fabric::OutgoingMessage& message, std::byte* copy_destination);
  void write_sources();
  bool write_source(Transfer& source);
  void emit_message(Type type, std::byte* send_buffer, std::size_t payload_bytes = 0);

  // session.cpp
  void queue_get_reply(Transfer& transfer, fabric::OutgoingMessage& reply);
  void finish_after(WorkRequestId wr_id, Transfer& transfer);
  void finish_transfer(Transfer& transfer);
  void finish_transfer(Transfer& transfer, const Error* error);

  Owner& owner_;
  Channel& channel_;
  Credits credits_;
  CreditProbe credit_probe_;
  /// Reused, so that their fragment vectors are not reallocated.
  Message rx_message_;
  Message tx_message_;

  fabric::OutgoingList send_queue_;
  Instant last_queue_progress_;
  base::Pool<Request> requests_{16};
  base::List<Request> delayed_requests_;

  TransferTable transfers_;
  /// A transfer that is not waiting for a message is in exactly one of these lists.
  base::List<Transfer> pending_put_acks_;
  base::List<Transfer> pending_gets_;
  base::List<Transfer> pending_writes_;
  base::List<Transfer> pending_invalidations_;
  base::List<Transfer> pending_completions_;

  Instant last_sent_;
  std::optional<Duration> flush_delay_;
  std::uint64_t sent_count_ = 0;
  bool noop_requested_ = false;
  bool writes_first_ = false;
};

}  // namespace ulnet::o2ib
