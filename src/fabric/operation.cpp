#include "fabric/operation.hpp"

#include <cassert>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "fabric/errors.hpp"
#include "fabric/operation_table.hpp"
#include "fabric/worker_context.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {

using wire::MessageType;

Operation::Operation(WorkerContext& context, OperationTable& table,
                     Completion<Transferred> on_complete)
    : request(context, *this), table_(table), on_complete_(std::move(on_complete)) {
  assert(get_loop().is_current());
  table_.unfinished.push_back(*this);
}

runtime::Loop& Operation::get_loop() const { return request.context.loop; }

// The request.

void Operation::submit(bool expects_response) {
  assert(get_loop().is_current() && !finished_ && !has_window_slot_);
  assert(request_state_ == RequestState::unsent && response_state_ == ResponseState::none);
  if (expects_response) {
    request.header.handle = table_.handles.add(*this);
    response_state_ = ResponseState::awaited;
    ++reference_count_;
    has_window_slot_ = table_.windows.try_acquire_slot(*this);
    if (!has_window_slot_) {
      request_state_ = RequestState::queued;
      request.blocked_reason = "the window of unanswered requests to this peer was full";
      return;
    }
  }
  send_request();
}

void Operation::send_request() {
  assert(!finished_ && has_window_slot_ == has_handle());
  assert(request_state_ == RequestState::unsent || request_state_ == RequestState::queued);
  request_state_ = RequestState::in_flight;
  ++reference_count_;
  request.send();
}

void Operation::on_request_complete(const Error* error) {
  assert(get_loop().is_current() && request_state_ == RequestState::in_flight);
  request_state_ = error == nullptr ? RequestState::sent : RequestState::unsent;
  if (error != nullptr) {
    retry_or_fail(*error);
  } else if (finished_) {
    // The result is already decided.
  } else if (response_state_ == ResponseState::failed) {
    // The retry waited for the request, and must not start inside the link's upcall. The job takes
    // over the request's reference.
    get_loop().defer(response_job_);
    return;
  } else if (has_handle()) {
    table_.windows.add_sent(*this);
  } else {
    finish(Transferred{.size_bytes = request.header.payload_bytes});
  }
  release_reference();
}

void Operation::retry_or_fail(const Error& error) {
  assert(get_loop().is_current());
  if (finished_) return;
  if (!request.has_alternative()) {
    fail(error);
    return;
  }
  if (request_state_ == RequestState::in_flight) return;  // Continues in on_request_complete().
  sent_on_previous_path_ = request.payload.rewind() || sent_on_previous_path_;
  if (sent_on_previous_path_ && !allow_duplicates) {
    fail(error);
    return;
  }
  base::Hook<InWindow>::unlink();
  cancel_response();
  release_window_slot();
  // Still awaited means that a response is being received, and will decide the result.
  if (response_state_ == ResponseState::awaited) return;
  if (!request.select_alternate_path(error)) {
    fail(error);
    return;
  }
  request_state_ = RequestState::unsent;
  response_state_ = ResponseState::none;
  response_error_.reset();
  response.payload.rewind();
  submit(has_handle());
}

void Operation::release_window_slot() {
  if (!std::exchange(has_window_slot_, false)) return;
  if (Operation* const next = table_.windows.release_slot(request.get_path_key())) {
    assert(next->request_state_ == RequestState::queued);
    next->has_window_slot_ = true;
    next->send_request();
  }
}

// The response.

ReceiveAction Operation::accept_response(Path& path, const wire::Header& header) {
  assert(path.loop.is_current());
  const bool is_ack = header.type == MessageType::ack;
  response_ni_ = &path.local_ni;
  response_bytes_ = is_ack ? header.length : header.payload_bytes;

  const std::size_t request_bytes = is_ack ? request.header.payload_bytes : request.header.length;
  if (response_bytes_ > request_bytes) {
    const Error error{.code = Errc::protocol,
                      .message = std::format("response length {} exceeds request length {}",
                                             response_bytes_, request_bytes)};
    on_response_received(&error);
    return path.local_ni.drop_message(header);
  }
  if (!is_ack) return {.kind = ReceiveAction::Kind::receive, .incoming = &response};
  on_response_received(nullptr);
  return {.kind = ReceiveAction::Kind::done};
}

/// Runs on the receiving worker.
void Operation::on_response_received(const Error* error) {
  assert(response_ni_->context.loop.is_current());
  if (error != nullptr) {
    response_error_ = std::make_unique<Error>(*error);
    response_ni_->counters.errors.add();
  } else {
    const bool is_reply = request.header.type == MessageType::get;
    response_ni_->count_received(is_reply ? MessageType::reply : MessageType::ack,
                                 is_reply ? response_bytes_ : 0);
  }
  // A failure is always deferred, because it may cause a resend.
  if (error == nullptr && get_loop().is_current()) {
    on_response_complete();
  } else {
    get_loop().send(response_job_);
  }
}

void Operation::on_response_complete() {
  assert(get_loop().is_current() && response_state_ != ResponseState::none);
  if (response_error_) {
    response_state_ = ResponseState::failed;
    retry_or_fail(Error(*response_error_));  // A copy, because a retry resets `response_error_`.
  } else {
    response_state_ = ResponseState::none;
    if (!finished_) finish(Transferred{.size_bytes = response_bytes_});
  }
  release_reference();
}

/// Invalidates the handle, unless a receiving worker has claimed it. In that case the state stays
/// `awaited` until on_response_complete().
void Operation::cancel_response() {
  if (response_state_ != ResponseState::awaited) return;
  const auto accept_any = [](const Operation& /*operation*/) { return true; };
  if (table_.handles.claim(request.header.handle, accept_any) == nullptr) return;
  response_state_ = ResponseState::none;
  assert(reference_count_ > 1);
  --reference_count_;
}

// Timeout and cancellation.

void Operation::arm_timeout(Duration timeout, const std::stop_token* stop) {
  assert(get_loop().is_current());
  if (finished_) return;
  timeout_ = timeout;
  get_loop().arm(timer_, timeout);
  if (stop_subscription_.subscribe(stop, *this)) ++reference_count_;
}

void Operation::on_timeout() {
  fail({.code = Errc::timed_out,
        .message = std::format("no answer in {:.3g} s: {}", base::to_seconds(timeout_),
                               get_timeout_reason()),
        .cause = request_state_ == RequestState::sent
                     ? Cause::unspecified
                     : request.blocked_cause.load(std::memory_order_relaxed)});
}

const char* Operation::get_timeout_reason() const {
  if (request_state_ != RequestState::sent) {
    const char* const reason = request.blocked_reason.load(std::memory_order_relaxed);
    return reason != nullptr ? reason : "the request was still being sent";
  }
  if (request.is_routed()) {
    return "the gateway accepted the request, but no response arrived; routers silently drop "
           "messages that they cannot deliver";
  }
  return request.header.portal == wire::ping_portal
             ? "connected, but the peer did not respond; it may be stalled or overloaded"
             : "the peer did not respond; LNet silently drops a request that matches no region";
}

/// Runs on the thread that requests the stop.
void Operation::post_cancellation() { get_loop().send(cancellation_job_); }

void Operation::on_cancel() {
  fail(make_cancelled_error());
  release_reference();
}

// Completion.

void Operation::fail(Error error) {
  if (finished_) return;
  error.peer = request.query.destination;
  const bool is_gateway_failure =
      error.code >= Errc::unreachable && error.code != Errc::timed_out && request.is_routed();
  if (is_gateway_failure) {
    error.message = std::format("gateway {}: {}", request.get_path_key().next_hop, error.message);
  }
  error.may_have_arrived =
      request.payload.revoke() || request_state_ == RequestState::sent || sent_on_previous_path_;
  finish(ulnet::fail(std::move(error)));
}

void Operation::finish(Result<Transferred> result) {
  assert(get_loop().is_current() && !finished_);
  finished_ = true;
  result_ = std::move(result);
  timer_.cancel();
  base::Hook<>::unlink();
  base::Hook<InWindow>::unlink();
  if (stop_subscription_.unsubscribe()) --reference_count_;
  const bool is_in_flight = request_state_ == RequestState::in_flight;
  if (is_in_flight) request.payload.revoke();
  if (is_in_flight || response_state_ == ResponseState::awaited) response.payload.revoke();
  get_loop().defer(completion_job_);
}

void Operation::invoke_completion() {
  assert(get_loop().is_current() && finished_);
  cancel_response();
  release_window_slot();
  // Before the callback selects a path for its next message.
  if (request_state_ != RequestState::in_flight) request.release_load();
  if (on_complete_) on_complete_(std::move(result_));
  on_complete_.reset();
  release_reference();
}

void Operation::release_reference() {
  assert(get_loop().is_current() && reference_count_ > 0);
  if (--reference_count_ > 0) return;
  assert(finished_ && !has_window_slot_);
  assert(request_state_ != RequestState::in_flight && response_state_ != ResponseState::awaited);
  table_.pool.recycle(*this);
}

}  // namespace ulnet::fabric
