// The timeouts of a ClientRequest. They are extended only when the timer expires, so progress
// restarts no timer.
#include <algorithm>
#include <cassert>
#include <format>
#include <memory>
#include <string>
#include <utility>

#include "base/text.hpp"
#include "rpc/client/client_request.hpp"
#include "rpc/client/import.hpp"

namespace ulnet::rpc {
namespace {

/// An attempt allows this long for 1 MiB of its data to arrive, in addition to its timeout. Only
/// whole messages are visible as progress.
constexpr Duration max_part_transfer_time = std::chrono::seconds(32);
/// After this many failed attempts, a call's timeouts grow no further.
constexpr unsigned max_extended_attempts = 4;

}  // namespace

void ClientRequest::start_timer(Instant expiry) {
  expiry_ = expiry;
  timer_.start(std::min(expiry_, deadline_) - worker_.now());
}

/// A kernel server's thread waits 100 s for the ACK of a part that matches no region, even after a
/// DISCONNECT, and then logs an error. An rpc::Service gets hint::call_released instead.
void ClientRequest::abandon(Error error, Duration grace_period) {
  if (extension_ == nullptr || state_ != State::sent || is_sending_ ||
      attempt_.pending_bulk_part_count == 0 || attempt_.connection.has_hints) {
    fail(std::move(error));
    return;
  }
  error_ = std::make_unique<Error>(std::move(error));
  is_deadline_fixed_ = true;
  deadline_ = std::min(deadline_, worker_.now() + grace_period);
  start_timer(expiry_);
}

void ClientRequest::record_progress() {
  import_.timeouts.progress.record(attempt_.send_time, worker_.now());
}

/// Returns how long the attempt's transfers may make no progress, or 0 if it has none. It doubles
/// after each failure, because the cause may be a queue that other clients fill.
Duration ClientRequest::get_transfer_timeout() const {
  const std::size_t size =
      std::max({bulk_.size(), message.get_bytes().size(), reply_memory_.size()});
  if (method_.bulk == Bulk::none && size < large_message_bytes) return {};
  const Duration transfer_time = max_part_transfer_time / Duration::rep{max_payload_bytes} *
                                 static_cast<Duration::rep>(std::min(size, max_payload_bytes));
  return (attempt_.timeout + import_.timeouts.get_network_latency() + transfer_time) *
         (1 << std::min(failure_count_, max_extended_attempts));
}

/// Early replies are not enough: a large request may not have arrived yet, and a kernel server
/// queues them behind its bulk data.
void ClientRequest::extend_attempt() {
  const Duration timeout = get_transfer_timeout();
  if (timeout == Duration{}) return;
  Instant start =
      std::max(attempt_.send_time, import_.timeouts.progress.get_last_progress(attempt_.send_time));
  // The request may be queued behind the data of other clients, whose progress is not visible here.
  // The transport and the pings detect a failure.
  if (is_sending_ && message.get_bytes().size() >= large_message_bytes &&
      import_.connection.is_connected() && failure_count_ < max_extended_attempts) {
    attempt_.is_transfer_pending = true;
    start = worker_.now();
  }
  expiry_ = std::max(expiry_, start + timeout);
  if (attempt_.is_transfer_pending) record_pending_transfer();
}

void ClientRequest::record_pending_transfer() {
  Instant& expiry = import_.timeouts.pending_transfer_expiry;
  expiry = std::max(expiry, expiry_);
}

void ClientRequest::extend_deadline() {
  const ImportTimeouts& timeouts = import_.timeouts;
  const bool is_sent = state_ == State::sent;
  // A request that has not been sent is behind all others.
  const Instant last_progress =
      timeouts.progress.get_last_progress(is_sent ? attempt_.send_time : Instant::max());
  deadline_ = std::max(deadline_, std::max(last_progress, start_time_) +
                                      std::min(import_.options.timeout, max_timeout));
  // A pending transfer is not progress, so its extension ends with its attempt. Otherwise a
  // transfer that always fails would be retried forever.
  if (is_sent && attempt_.is_transfer_pending) {
    deadline_ = std::max(deadline_, expiry_);
  } else if (!is_sent && !may_have_run()) {
    deadline_ = std::max(deadline_, timeouts.pending_transfer_expiry);
  }
}

void ClientRequest::on_timer() {
  assert(state_ != State::completing && state_ != State::completed);
  const Instant now = worker_.now();
  if (state_ == State::sent && type_ != RequestType::control) extend_attempt();
  if (now >= deadline_ && !is_deadline_fixed_) extend_deadline();
  if (now >= deadline_) {
    fail(error_ ? *error_ : make_timeout_error());
  } else if (now < expiry_) {
    start_timer(expiry_);
  } else if (state_ == State::sent) {
    fail_attempt(make_timeout_error());
  } else {
    assert(state_ == State::backing_off);
    // Lustre treats the old XID as already answered, so the retry needs a new one. But if an
    // attempt may have run, only the old XID prevents a second execution.
    if (!earlier_attempt_may_have_run_) {
      base::Hook<UnrepliedTag>::unlink();
      xid_ = 0;
    }
    requeue();
  }
}

Error ClientRequest::make_timeout_error() const {
  const std::string prefix =
      std::format("no reply in {:.3g} s", base::to_seconds(worker_.now() - start_time_));
  std::string reason =
      "the request was sent; the service may be stalled, overloaded or not started";
  if (state_ == State::backing_off) {
    reason = "the service is overloaded, and rejected the request with EINPROGRESS";
  } else if (state_ != State::sent) {
    return import_.connection.make_queue_timeout_error(prefix);
  } else if (is_sending_) {
    reason = "the request could not be sent; check that the host is up and no firewall blocks it";
  } else if (attempt_.has_reply) {
    reason = "the service replied, but the bulk transfer did not complete";
  } else if (attempt_.is_transfer_pending) {
    reason =
        "the call's data was still being transferred, or was queued behind that of other calls";
  }
  return {.code = Errc::timed_out, .message = prefix + ": " + reason};
}

}  // namespace ulnet::rpc
