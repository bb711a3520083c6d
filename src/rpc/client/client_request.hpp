// Client-side state of one call, from its start to its single completion.
//
// A call is a series of attempts. Each attempt exposes the reply and bulk buffers, sends the
// request, and ends by unlinking those regions, so late replies and late bulk data match nothing.
// Each call has its own timer and regions, so no event scans other calls.
//
// client_request_send.cpp starts attempts, and client_request_timeouts.cpp has the timer.
// Everything except post_cancellation() runs on the import's worker.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <ulnet/rpc/client.hpp>
#include <ulnet/timer.hpp>
#include <vector>

#include "base/list.hpp"
#include "base/stop_subscription.hpp"
#include "rpc/client/call_extension.hpp"
#include "rpc/client/reply_message.hpp"
#include "rpc/wire/adaptive_timeout.hpp"
#include "rpc/wire/call_class.hpp"
#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

/// The destination of an attempt, and the connection that it belongs to.
struct ConnectionParameters {
  Nid nid;
  std::uint64_t handle = 0;
  std::uint32_t connection_count = 0;
  bool has_adaptive_timeouts = false;
  /// See rpc/wire/hints.hpp.
  bool has_hints = false;
};

enum class RequestType : std::uint8_t {
  call,
  /// Sends nothing, and succeeds once the import is connected.
  await_connection,
  /// Part of connecting or disconnecting. Needs no connection, and has a single attempt.
  control,
  /// Part of recovery. Like `control`, but it has the adaptive timeout of a call.
  replay,
};

struct QueuedTag;
struct UnrepliedTag;

class ClientRequest : public base::Hook<QueuedTag>, public base::Hook<UnrepliedTag> {
 public:
  explicit ClientRequest(Import& import);

  /// Write `message` before this call, and call send() or mark_queued() after it.
  void begin(RequestType type, const Method<>& method, const CallOptions& options,
             detail::ReplyHandler&& on_complete, const CallExtension* extension = nullptr);
  void send(const ConnectionParameters& connection);
  /// Called when the RequestQueue queues the request.
  void mark_queued();
  /// Abandons the attempt in flight, if any, and queues the request for another.
  void resend();
  /// Fails the attempt in flight, if it was sent to `nid`.
  void on_peer_lost(const Nid& nid, const Error& cause);
  /// Does nothing if the call is completing or completed.
  void fail(Error error);
  /// Like fail(), but first lets a kernel server finish the bulk transfer of a call with an
  /// extension, for up to `grace_period`. The call may then still succeed.
  void abandon(Error error, Duration grace_period);

  [[nodiscard]] Xid get_xid() const { return xid_; }
  [[nodiscard]] std::uint32_t get_opcode() const { return method_.opcode; }
  [[nodiscard]] CallClass get_call_class() const { return call_class_; }
  [[nodiscard]] Slot get_slot() const {
    return extension_ != nullptr ? extension_->slot : Slot::none;
  }
  [[nodiscard]] bool survives_eviction() const {
    return extension_ == nullptr || extension_->survives_eviction;
  }
  /// True until the PUT completes, which includes any wait for a transport connection.
  [[nodiscard]] bool is_sending() const { return is_sending_; }

  /// Valid in the completion of a successful call.
  [[nodiscard]] const Body& get_reply_body() const { return reply_.body; }
  [[nodiscard]] std::uint64_t get_reply_hint() const { return reply_hint_; }
  ReplyMessage take_reply() { return {std::move(reply_memory_), reply_, attempt_.bulk_bytes}; }

  MessageBuffer message;
  /// Additional flags for the body.
  std::uint32_t flags = 0;
  std::uint32_t op_flags = 0;

 private:
  static constexpr Duration max_timeout = std::chrono::years(1);

  enum class State : std::uint8_t {
    queued,       ///< In the RequestQueue.
    sent,         ///< An attempt is in flight.
    retrying,     ///< Will be requeued when the PUT completes.
    backing_off,  ///< Waits to retry after EINPROGRESS.
    completing,   ///< The completion will run when the PUT completes.
    completed,    ///< The completion has run.
  };

  void resize_reply_buffer(std::size_t reply_bytes);
  void apply_extension();
  [[nodiscard]] const ReplayEntry* get_replayed_entry() const;
  [[nodiscard]] std::uint64_t encode_limits() const;
  void set_destination(const Nid& nid);
  Result<void> expose_reply();
  Result<void> expose_bulk(std::uint64_t first_match_bits);
  void write_headers();
  void extend_body(Body& body) const;

  void on_sent(const Result<Transferred>& result);
  void on_reply(const Event& event);
  void on_early_reply(Bytes bytes, std::uint64_t reply_hint);
  void on_success_reply();
  void on_error_reply();
  void on_bulk(const Event& event);
  void on_timer();
  void post_cancellation();

  void fail_attempt(Error cause);
  void end_attempt(State next_state);
  void unlink_regions();
  void release_slot();
  void requeue();
  void advance_state();
  void succeed();
  void keep_for_replay();
  Result<Received> take_result();
  void detach();
  void complete(const Result<Received>& result);
  void send_release_hint();
  void release_if_unreferenced();
  void start_timer(Instant expiry);
  void record_progress();
  void extend_deadline();
  void record_pending_transfer();
  void extend_attempt();
  [[nodiscard]] Duration get_transfer_timeout() const;
  [[nodiscard]] Seconds get_attempt_timeout() const;
  [[nodiscard]] bool may_have_run() const;
  [[nodiscard]] Error make_timeout_error() const;

  Import& import_;
  Worker& worker_;
  Timer timer_{worker_, [this] { on_timer(); }};
  detail::ReplyHandler on_complete_;
  Method<> method_;
  RequestType type_ = RequestType::call;
  State state_ = State::completed;
  Instant start_time_;
  Instant deadline_;
  /// When the attempt times out, or the backoff ends.
  Instant expiry_;
  CallClass call_class_ = CallClass::plain;
  /// Progress does not extend `deadline_`.
  bool is_deadline_fixed_ = false;
  /// Counts towards `max_in_flight`. A request keeps its slot until it is queued again, so that a
  /// busy service slows the client down.
  bool has_slot_ = false;
  Xid xid_ = 0;
  /// Null for the calls of the public API.
  const CallExtension* extension_ = nullptr;
  /// Held from the first attempt until the call ends. 0 if there is none.
  std::uint16_t tag_ = 0;
  bool ignores_stop_ = false;

  /// The current or most recent attempt.
  struct Attempt {
    ConnectionParameters connection;
    Instant send_time;
    Seconds timeout{};
    bool may_have_arrived = false;
    /// The service's reply shows that the handler did not run.
    bool is_rejected = false;
    bool has_reply = false;
    /// The last early reply had hint::transfer_pending, or the request has waited for the link.
    bool is_transfer_pending = false;
    std::size_t pending_bulk_part_count = 0;
    std::size_t bulk_bytes = 0;
  } attempt_;
  bool is_sending_ = false;
  /// An earlier attempt may have run the handler.
  bool earlier_attempt_may_have_run_ = false;
  /// An attempt has ended without its reply, which the service may still send.
  bool has_unanswered_attempt_ = false;
  unsigned backoff_count_ = 0;
  /// The attempts that have timed out or lost their connection.
  unsigned failure_count_ = 0;
  /// A posted cancellation may still refer to this request.
  bool is_cancellable_ = false;

  // These three are members because copying a newly built structure causes a store-forwarding
  // stall.
  Remote remote_;
  MutableBuffers reply_buffers_;
  /// Has no threshold, because early replies may precede the final one.
  Exposure reply_exposure_;

  ReplyBuffer reply_memory_;
  Region reply_region_;
  Message reply_;
  std::uint64_t reply_hint_ = 0;

  /// Writable for Bulk::to_client.
  ConstBuffers bulk_;
  std::vector<std::span<std::byte>> bulk_pieces_;
  std::size_t* bulk_bytes_ = nullptr;
  std::uint64_t last_bulk_match_bits_ = 0;
  std::vector<Region> bulk_regions_;

  /// Cancels the PUT.
  std::stop_source send_stop_source_;
  std::stop_token send_stop_token_ = send_stop_source_.get_token();
  /// Before the state `completing`, the error that abandon() has postponed.
  std::unique_ptr<Error> error_;
  base::StopSubscription<ClientRequest, &ClientRequest::post_cancellation> stop_subscription_;
};

}  // namespace ulnet::rpc
