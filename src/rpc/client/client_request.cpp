#include "rpc/client/client_request.hpp"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <format>
#include <utility>

#include "base/backoff.hpp"
#include "rpc/client/import.hpp"
#include "rpc/wire/hints.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;

/// Added to the reply buffer for an error message, or for a service with extended reply types.
constexpr std::size_t extra_reply_bytes = 256;
/// See abandon().
constexpr Duration stop_grace_period = 5s;

/// Parses `bytes` into `reply`. Returns null on success, or a description of the violation.
const char* parse_reply(Bytes bytes, std::uint32_t request_opcode, Message& reply) {
  if (const char* violation = reply.parse(bytes)) return violation;
  const Body& body = reply.body;
  if (reply.is_truncated) return "the message ends inside a buffer";
  if (body.type == MessageType::error) {
    return body.status < 0 ? nullptr : "pb_type is error, but pb_status is not a negative errno";
  }
  if (body.type != MessageType::reply) return "pb_type is neither reply nor error";
  return body.opcode == request_opcode ? nullptr : "pb_opc differs from the request's opcode";
}

}  // namespace

ClientRequest::ClientRequest(Import& import)
    : import_(import), worker_(import.worker), reply_exposure_{.truncate = true} {}

void ClientRequest::begin(RequestType type, const Method<>& method, const CallOptions& options,
                          detail::ReplyHandler&& on_complete, const CallExtension* extension) {
  assert(worker_.is_current());
  assert(state_ == State::completed && !is_sending_ && !is_cancellable_ && !has_slot_);
  assert(on_complete);
  on_complete_ = std::move(on_complete);
  type_ = type;
  method_ = method;
  const Protocol& protocol = import_.options.protocol;
  if (method.portal == 0) method_.portal = protocol.request_portal;
  if (method.bulk_portal == 0) method_.bulk_portal = protocol.bulk_portal;
  reply_exposure_.portal = method.reply_portal != 0 ? method.reply_portal : protocol.reply_portal;
  extension_ = extension;
  // The tags limit these calls, so they need no window.
  call_class_ = get_slot() != Slot::none ? CallClass::urgent : classify_method(method);
  ignores_stop_ = false;
  is_deadline_fixed_ = options.timeout.has_value();
  state_ = State::queued;
  start_time_ = worker_.now();
  deadline_ =
      start_time_ + std::min(options.timeout.value_or(import_.options.timeout), max_timeout);
  xid_ = last_bulk_match_bits_ = 0;
  attempt_.may_have_arrived = earlier_attempt_may_have_run_ = has_unanswered_attempt_ = false;
  flags = op_flags = backoff_count_ = failure_count_ = 0;
  if (extension != nullptr) {
    bulk_ = extension->bulk;
  } else {
    bulk_ = method.bulk == Bulk::to_client ? Bytes(options.bulk_in) : options.bulk_out;
  }
  bulk_bytes_ = options.bulk_bytes;
  resize_reply_buffer((2 * empty_message_bytes) + method.reply_bytes + extra_reply_bytes);

  is_cancellable_ = stop_subscription_.subscribe(options.stop, *this);
}

void ClientRequest::resize_reply_buffer(std::size_t reply_bytes) {
  reply_memory_.resize(reply_bytes);
  reply_buffers_ = reply_memory_.get_bytes();
}

void ClientRequest::mark_queued() {
  assert(state_ == State::queued || state_ == State::retrying || state_ == State::backing_off);
  assert(!is_sending_ && !has_slot_);
  state_ = State::queued;
  start_timer(Instant::max());
}

/// Runs on the thread that requests the stop.
void ClientRequest::post_cancellation() {
  worker_.post([this] {
    assert(is_cancellable_);
    if (!ignores_stop_) {
      abandon({.code = Errc::cancelled, .message = "cancelled"}, stop_grace_period);
    }
    is_cancellable_ = false;
    release_if_unreferenced();
  });
}

bool ClientRequest::may_have_run() const {
  return earlier_attempt_may_have_run_ || (attempt_.may_have_arrived && !attempt_.is_rejected);
}

// Events.

void ClientRequest::on_sent(const Result<Transferred>& result) {
  assert(worker_.is_current());
  assert(is_sending_ && state_ != State::queued);
  is_sending_ = false;
  attempt_.may_have_arrived = result || result.error().may_have_arrived;
  if (state_ == State::sent) {
    if (!result) {
      fail_attempt(result.error());
    } else if (result->size_bytes >= large_message_bytes) {
      // If resends counted as progress, the call would never time out.
      if (failure_count_ == 0) record_progress();
      expiry_ = std::max(expiry_, worker_.now() + get_transfer_timeout());
    }
    return;
  }
  if (send_stop_token_.stop_requested()) {
    send_stop_source_ = {};
    send_stop_token_ = send_stop_source_.get_token();
  }
  advance_state();
}

void ClientRequest::on_reply(const Event& event) {
  assert(worker_.is_current());
  assert(state_ == State::sent && !attempt_.has_reply);
  if (event.error != nullptr) {
    fail_attempt(*event.error);
    return;
  }
  const Bytes bytes = reply_memory_.get_bytes().subspan(event.offset, event.size_bytes);
  if (attempt_.connection.has_adaptive_timeouts && event.offset == 0) {
    on_early_reply(bytes, event.header_data);
    return;
  }
  attempt_.has_reply = true;
  const bool is_large =
      std::max(event.requested_bytes, message.get_bytes().size()) >= large_message_bytes;
  if (is_large) record_progress();
  // By the reply to another attempt. An early reply does not overlap the final one.
  const bool is_overwritten = reply_region_.unlink() > 0 && has_unanswered_attempt_;
  if (is_overwritten || event.requested_bytes > event.size_bytes) {
    resize_reply_buffer(
        std::max(reply_memory_.size(), empty_message_bytes + event.requested_bytes));
    resend();
    return;
  }

  if (const char* violation = parse_reply(bytes, method_.opcode, reply_)) {
    fail({.code = Errc::protocol,
          .message = std::format("the {}-byte reply to opcode {} is malformed: {}", bytes.size(),
                                 method_.opcode, violation)});
    return;
  }
  reply_.contents.sender = &attempt_.connection.nid;
  if (type_ == RequestType::call) {
    const Instant now = worker_.now();
    import_.connection.on_reply(reply_.body, attempt_.send_time);
    // The time that a large message spends in queues is not network latency.
    const Duration round_trip_time = is_large ? Duration{} : now - attempt_.send_time;
    import_.timeouts.record_reply(method_.portal, reply_.body, round_trip_time, now);
  }
  reply_hint_ = event.header_data;
  if (reply_.body.status < 0) {
    on_error_reply();
  } else {
    on_success_reply();
  }
}

void ClientRequest::on_success_reply() {
  if (earlier_attempt_may_have_run_ && attempt_.connection.has_hints &&
      (reply_hint_ & hint::bulk_complete) != 0) {
    // The service does not repeat the transfer for a cached reply.
    attempt_.pending_bulk_part_count = 0;
    attempt_.bulk_bytes = std::min<std::size_t>(reply_hint_ & ~hint::bulk_complete, bulk_.size());
  }
  if (attempt_.pending_bulk_part_count == 0) succeed();
}

void ClientRequest::on_early_reply(Bytes bytes, std::uint64_t reply_hint) {
  // The next early reply may be overwriting `bytes`.
  const std::vector<std::byte> copy(bytes.begin(), bytes.end());
  Message early_reply;
  if (early_reply.parse(copy) != nullptr || !early_reply.has_valid_checksum() ||
      type_ == RequestType::control) {
    return;
  }
  if (reply_hint == hint::transfer_failed && type_ == RequestType::call) {
    resend();
    return;
  }
  // The service counts from the arrival of the request, which may have been queued for long.
  const Body& body = early_reply.body;
  const Seconds remaining{body.timeout_seconds -
                          std::min(body.timeout_seconds, body.service_seconds)};
  const ImportTimeouts& timeouts = import_.timeouts;
  start_timer(worker_.now() + std::min(remaining, max_adaptive_timeout) +
              timeouts.get_network_latency());
  attempt_.is_transfer_pending = reply_hint == hint::transfer_pending;
  if (attempt_.is_transfer_pending) record_pending_transfer();
}

void ClientRequest::on_error_reply() {
  const bool is_disconnected = reply_.body.status == -ENOTCONN || reply_.body.status == -ENODEV;
  const bool is_final = !is_disconnected && reply_.body.status != -EINPROGRESS;
  if (is_final && extension_ != nullptr) {
    attempt_.pending_bulk_part_count = 0;
    succeed();
    return;
  }
  if (is_final || type_ != RequestType::call) {
    fail(make_remote_error(reply_.body, reply_.contents));
    return;
  }
  attempt_.is_rejected = true;
  if (is_disconnected) {
    fail_attempt(make_remote_error(reply_.body, reply_.contents));
  } else {
    end_attempt(State::backing_off);
  }
}

void ClientRequest::on_bulk(const Event& event) {
  assert(worker_.is_current());
  assert(state_ == State::sent && attempt_.pending_bulk_part_count > 0);
  if (event.error != nullptr) {
    fail_attempt(*event.error);
  } else if (event.kind == Access::put && event.requested_bytes > event.size_bytes) {
    fail({.code = Errc::protocol,
          .message = std::format(
              "the service sent a bulk part of {} bytes, which overflows bulk_in ({} bytes)",
              event.requested_bytes, bulk_.size())});
  } else {
    attempt_.bulk_bytes += event.size_bytes;
    record_progress();
    // The reply can arrive before the bulk data.
    if (--attempt_.pending_bulk_part_count == 0 && attempt_.has_reply) succeed();
  }
}

void ClientRequest::on_peer_lost(const Nid& nid, const Error& cause) {
  // The PUT of a control request fails by itself, with a more specific error.
  if (state_ == State::sent && attempt_.connection.nid == nid &&
      (!is_sending_ || type_ != RequestType::control)) {
    fail_attempt(cause);
  }
}

// Ending an attempt.

void ClientRequest::fail_attempt(Error cause) {
  const bool is_fatal = cause.code == Errc::stopped || cause.code == Errc::invalid_argument ||
                        cause.code == Errc::busy;
  if (type_ != RequestType::call || is_fatal) {
    fail(std::move(cause));
    return;
  }
  ++failure_count_;
  cause.peer = attempt_.connection.nid;
  import_.connection.on_connection_lost(attempt_.connection.connection_count, std::move(cause));
  resend();
}

void ClientRequest::resend() {
  assert(worker_.is_current());
  if (state_ != State::sent) return;
  if (type_ != RequestType::call) {
    fail(
        {.code = Errc::protocol,
         .message = std::format("the reply to opcode {} is larger than expected", method_.opcode)});
  } else {
    end_attempt(State::retrying);
  }
}

void ClientRequest::fail(Error error) {
  assert(worker_.is_current());
  if (state_ == State::completing || state_ == State::completed) return;
  error_ = std::make_unique<Error>(std::move(error));
  end_attempt(State::completing);
}

void ClientRequest::end_attempt(State next_state) {
  assert(next_state == State::completing || state_ == State::sent);
  if (error_) next_state = State::completing;
  if (state_ == State::sent && !attempt_.has_reply) has_unanswered_attempt_ = true;
  state_ = next_state;
  unlink_regions();
  if (next_state == State::completing) {
    detach();
    release_slot();
  } else {
    start_timer(Instant::max());
  }
  if (!is_sending_) {
    advance_state();
  } else if (!attempt_.has_reply) {
    send_stop_source_.request_stop();
  }
}

void ClientRequest::unlink_regions() {
  reply_region_.unlink();
  bulk_regions_.clear();
}

void ClientRequest::release_slot() {
  if (std::exchange(has_slot_, false)) import_.queue.release_slot(call_class_);
}

/// Releases the slot last, so that no unsent request takes it.
void ClientRequest::requeue() {
  assert(has_slot_);
  has_slot_ = false;
  import_.queue.requeue(*this);
  import_.queue.release_slot(call_class_);
}

/// Called once the PUT has completed: `message` may be modified, and `may_have_arrived` is final.
void ClientRequest::advance_state() {
  assert(!is_sending_);
  if (state_ == State::retrying) {
    requeue();
  } else if (state_ == State::backing_off) {
    start_timer(worker_.now() + base::get_backoff_delay(backoff_count_++, 8ms, 5s));
  } else if (state_ == State::completing) {
    // Posted, so that the completion never runs inside the call that started the request.
    worker_.post([this] { complete(take_result()); });
  } else {
    release_if_unreferenced();
  }
}

// Completing the call.

void ClientRequest::succeed() {
  assert(state_ == State::sent && attempt_.has_reply && attempt_.pending_bulk_part_count == 0);
  if (bulk_bytes_ != nullptr) *bulk_bytes_ = attempt_.bulk_bytes;
  if (extension_ != nullptr && type_ == RequestType::call) keep_for_replay();
  error_.reset();
  state_ = State::completing;
  detach();
  bulk_regions_.clear();
  release_slot();
  if (has_unanswered_attempt_) send_release_hint();
  complete(reply_.contents);
}

void ClientRequest::keep_for_replay() {
  if (reply_.body.transno == 0) return;
  const auto entry = extension_->entry ? extension_->entry : std::make_shared<ReplayEntry>();
  // A copy, because the PUT may not have completed.
  if (!entry->is_rewritten) entry->message = message;
  entry->method = method_;
  entry->xid = xid_;
  entry->tag = tag_;
  entry->transno = reply_.body.transno;
  entry->pre_versions = reply_.body.pre_versions;
  entry->bulk = bulk_;
  entry->bulk_page_offset = extension_->bulk_page_offset;
  entry->bulk_owner = extension_->bulk_owner;
  import_.connection.replay_list.insert(entry);
}

Result<Received> ClientRequest::take_result() {
  const std::unique_ptr<Error> error = std::move(error_);
  if (!error) return Received{};
  if (error->peer.is_any()) {
    error->peer = xid_ != 0 ? attempt_.connection.nid : import_.connection.get_nid();
  }
  error->may_have_arrived = may_have_run();
  if (error->may_have_arrived && (has_unanswered_attempt_ || error->code != Errc::remote)) {
    send_release_hint();
  }
  return ulnet::fail(std::move(*error));
}

/// Otherwise the service would wait for a response from regions that are unlinked, and delay this
/// client's other transfers until `last_xid` passes this call.
void ClientRequest::send_release_hint() {
  if (!attempt_.connection.has_hints || import_.connection.is_closing()) return;
  send_empty_message(worker_, remote_,
                     {.handle = attempt_.connection.handle,
                      .version = encode_version(ping.version),
                      .opcode = ping.opcode},
                     hint::call_released);
}

void ClientRequest::detach() {
  timer_.cancel();
  base::Hook<QueuedTag>::unlink();
  base::Hook<UnrepliedTag>::unlink();
  if (stop_subscription_.unsubscribe()) is_cancellable_ = false;
  if (tag_ != 0) import_.queue.release_tag(get_slot(), std::exchange(tag_, 0));
}

void ClientRequest::complete(const Result<Received>& result) {
  assert(worker_.is_current());
  assert(state_ == State::completing && !has_slot_ && bulk_regions_.empty());
  on_complete_(result);
  on_complete_.reset();
  state_ = State::completed;
  release_if_unreferenced();
}

void ClientRequest::release_if_unreferenced() {
  if (state_ != State::completed || is_sending_ || is_cancellable_) return;
  assert(!base::Hook<QueuedTag>::is_linked() && !base::Hook<UnrepliedTag>::is_linked());
  message.release_excess_capacity();
  reply_memory_.release_excess_capacity();
  import_.queue.recycle(*this);
}

}  // namespace ulnet::rpc
