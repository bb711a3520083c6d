#include "rpc/server/server_request.hpp"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <exception>
#include <format>
#include <utility>

#include "base/text.hpp"
#include "rpc/server/dispatcher.hpp"
#include "rpc/wire/call_limits.hpp"
#include "rpc/wire/hints.hpp"

namespace ulnet::rpc {
namespace {

/// An early reply is sent `early_reply_margin` before the client's deadline.
constexpr Seconds early_reply_margin{5};
/// Fits the reply buffer of every client.
constexpr std::size_t max_error_text_bytes = 240;

int to_errno(const Error& error) {
  const int error_number = error.remote_errno;
  // A client takes these three to mean that the handler has not run.
  if (error_number == ENOTCONN || error_number == ENODEV || error_number == EINPROGRESS) return EIO;
  if (error_number > 0) return error_number;
  switch (error.code) {
    case Errc::invalid_argument:
      return EINVAL;
    case Errc::protocol:
      return EPROTO;
    case Errc::busy:
      return EBUSY;
    case Errc::timed_out:
      return ETIMEDOUT;
    case Errc::cancelled:
      return ECANCELED;
    default:
      return EIO;
  }
}

}  // namespace

std::string describe_current_exception(std::string_view source) {
  try {
    throw;
  } catch (const std::exception& exception) {
    return std::format("{} threw an exception: {}", source, exception.what());
  } catch (...) {
    return std::format("{} threw an exception that is not a std::exception", source);
  }
}

ServerRequest::ServerRequest(Dispatcher& owner) : dispatcher(owner) {}
ServerRequest::~ServerRequest() = default;

void ServerRequest::begin(const Origin& origin, const Message& message, Export* client) {
  assert(dispatcher.worker.is_current());
  assert(!is_running_ && pending_send_count_ == 0 && !ReplyCacheHook::is_linked());
  record_arrival(origin, message);
  export_ = client;
  contents_ = message.contents;
  header_ = message.header;
  body_ = message.body;
  const std::optional<CallLimits> limits = CallLimits::decode(origin.hint);
  bulk_bytes_ = limits.transform([](const CallLimits& known) { return known.bulk_bytes; });
  deadline_.reset();
  if (limits && limits->timeout) deadline_ = arrival_time_ + *limits->timeout;
  reply_portal_ = origin.protocol->reply_portal;
  bulk_portal_ = origin.protocol->bulk_portal;
  handler_ = nullptr;
  is_abandoned_ = is_delayed_ = should_drop_reply_ = false;
  bulk_state_ = BulkState::not_started;
  reply_hint_ = 0;
  error_number_ = 0;
  reply_fields_ = {};
}

void ServerRequest::use_portals_of(const Method<>& method) {
  if (method.reply_portal != 0) reply_portal_ = method.reply_portal;
  if (method.bulk_portal != 0) bulk_portal_ = method.bulk_portal;
}

void ServerRequest::record_arrival(const Origin& origin, const Message& message) {
  origin_ = origin;
  arrival_time_ = dispatcher.worker.now();
  timeout_ = Seconds{message.body.timeout_seconds};
  last_bulk_match_bits_ = message.body.bulk_match_bits;
  has_adaptive_timeouts_ = message.header.has_adaptive_timeouts();
}

void ServerRequest::retain_request(Bytes request) {
  assert(!is_retained_ && !is_running_);
  request_copy_.assign(request.begin(), request.end());
  contents_.lengths = request_copy_.data() + (contents_.lengths - request.data());
  contents_.buffers = request_copy_.data() + (contents_.buffers - request.data());
  is_retained_ = true;
  schedule_early_reply();
}

void ServerRequest::run() {
  assert(dispatcher.worker.is_current());
  assert(!is_running_ && export_ && !runs_on_pool());
  assert(is_retained_ || handler_->mode == detail::ExecutionMode::synchronous);
  is_running_ = true;
  call_handler();
}

void ServerRequest::run_on_pool() {
  assert(!dispatcher.worker.is_current());
  assert(is_running_ && is_retained_);
  if (dispatcher.stop_token.stop_requested()) {
    return_to_worker();
  } else {
    call_handler();
  }
}

void ServerRequest::call_handler() try { handler_->function(CallContext(*this)); } catch (...) {
  finish_with_exception();
}

bool ServerRequest::merge_resent_request(const Origin& origin, const Message& message) {
  assert(dispatcher.worker.is_current());
  assert(ReplyCacheHook::is_linked() && origin.xid == get_xid());
  if (message.body.opcode != body_.opcode) return true;
  // The client has exposed new bulk regions, and waits for a transfer to them.
  if (get_method().repeatable && bulk_state_ > BulkState::started) return false;
  record_arrival(origin, message);
  has_new_attempt_ = true;
  if (is_retained_ || transfer_ != nullptr) {
    interrupt_transfer("the client has resent the request");
    schedule_early_reply();
  } else if (reply_state_ == ReplyState::cached) {
    send_reply();
  } else {
    start_confirmed_reply();
  }
  return true;
}

void ServerRequest::abandon() {
  assert(dispatcher.worker.is_current());
  is_abandoned_ = true;
  ReplyCacheHook::unlink();
  set_reply_state(ReplyState::none);
  if (is_retained_ || transfer_ != nullptr) {
    if (early_reply_timer_) early_reply_timer_->cancel();
    interrupt_transfer("the client has abandoned the call");
    if (is_in_backlog()) release_request();
  }
  release_if_unreferenced();
}

void ServerRequest::send_not_connected() {
  send_empty_message(dispatcher.worker, make_reply_remote(),
                     {.type = MessageType::error,
                      .version = body_.version,
                      .opcode = body_.opcode,
                      .status = -ENOTCONN},
                     0);
}

void ServerRequest::drop_request() {
  if (is_abandoned_) return;
  request_resend();
  abandon();
}

// Early replies.

void ServerRequest::schedule_early_reply() {
  if (!has_adaptive_timeouts_) return;
  if (!early_reply_timer_) {
    early_reply_timer_.emplace(dispatcher.worker, [this] { on_early_reply_timer(); });
  }
  const Duration timeout = timeout_;
  early_reply_timer_->start(arrival_time_ +
                            std::max<Duration>(timeout - early_reply_margin, timeout / 2) -
                            dispatcher.worker.now());
}

void ServerRequest::on_early_reply_timer() {
  const bool is_behind_transfer =
      is_in_backlog() && !(export_->bulk_window.is_idle() && export_->reply_window.is_idle());
  send_early_reply(transfer_ != nullptr || is_behind_transfer ? hint::transfer_pending : 0);
  schedule_early_reply();
}

void ServerRequest::send_early_reply(std::uint64_t reply_hint,
                                     Callback<void(const Error&)> on_failure) {
  assert(!is_abandoned_);
  if (!has_adaptive_timeouts_) return;
  const auto elapsed = std::chrono::floor<Seconds>(dispatcher.worker.now() - arrival_time_);
  timeout_ = elapsed + early_reply_extension;
  Remote remote = make_remote(reply_portal_, get_xid());
  remote.urgent = true;
  // With a failure, a kernel client must time out soon, because it ignores the hint.
  const Seconds timeout = reply_hint == hint::transfer_failed ? elapsed + Seconds{1} : timeout_;
  send_empty_message(dispatcher.worker, remote,
                     {.type = MessageType::reply,
                      .version = body_.version,
                      .opcode = body_.opcode,
                      .timeout_seconds = timeout.count(),
                      .service_seconds = elapsed.count()},
                     reply_hint, std::move(on_failure));
}

// Final reply.

void ServerRequest::finish(const Contents& reply) {
  write_reply(reply, {});
  return_to_worker();
}

void ServerRequest::write_reply(const Contents& reply, const ReplyFields& fields) {
  assert(is_running_);
  reply_fields_ = fields;
  if (const std::size_t size = get_message_size(reply); size > max_payload_bytes) {
    write_error_reply(
        EMSGSIZE, std::format("reply size {} is larger than 1 MiB; send the data as bulk", size));
  } else {
    reply_.write(reply);
  }
}

void ServerRequest::finish(const Error& error) {
  assert(is_running_);
  write_error_reply(to_errno(error), error.message);
  return_to_worker();
}

void ServerRequest::finish_with_exception() {
  finish(
      refuse(EIO, describe_current_exception(std::format("the handler of opcode {}", body_.opcode)))
          .error());
}

void ServerRequest::write_error_reply(int error_number, std::string_view reason) {
  error_number_ = error_number;
  if (reason.empty()) {
    reply_.write(Contents(Nothing{}));
  } else {
    reply_.write(Contents(base::to_printable(reason.substr(0, max_error_text_bytes))));
  }
}

void ServerRequest::return_to_worker() noexcept {
  if (!is_retained_ || dispatcher.worker.is_current()) {
    on_handler_finished();
  } else {
    dispatcher.worker.post([this] { on_handler_finished(); });
  }
}

void ServerRequest::on_handler_finished() {
  assert(dispatcher.worker.is_current());
  assert(is_running_);
  const Method<>& method = get_method();
  if (method.bulk != Bulk::none && error_number_ == 0 && !is_abandoned_) {
    // The client waits for its bulk parts even if the handler transferred nothing.
    if (bulk_state_ == BulkState::not_started && dispatcher.server.host == nullptr) {
      ulnet::detail::start(run_bulk_transfer({}), [this](const Result<Transferred>& /*ignored*/) {
        on_handler_finished();
      });
      return;
    }
    if (bulk_state_ == BulkState::failed) write_error_reply(EIO, "the bulk transfer failed");
  }
  is_running_ = false;
  if (is_retained_) release_request();
  if (is_abandoned_) {
    release_if_unreferenced();
    return;
  }
  write_reply_headers(0, 0);
  if (should_drop_reply_) {
    request_resend();
    if (method.repeatable) {
      abandon();
    } else {
      set_reply_state(ReplyState::cached);
    }
    return;
  }
  if (dispatcher.reply_memory.needs_confirmation(*this)) {
    if (!ReplyCacheHook::is_linked()) export_->reply_cache.insert(*this);
    start_confirmed_reply();
    return;
  }
  send_reply();
  if (method.repeatable) {
    ReplyCacheHook::unlink();
  } else {
    set_reply_state(ReplyState::cached);
  }
}

void ServerRequest::release_request() {
  is_retained_ = false;
  if (early_reply_timer_) early_reply_timer_->cancel();
  dispatcher.scheduler.release(*this);
  release_excess_capacity(request_copy_);
}

void ServerRequest::set_reply_state(ReplyState state) {
  const ReplyState previous_state = std::exchange(reply_state_, state);
  if (previous_state != ReplyState::none) dispatcher.reply_memory.remove(*this, previous_state);
  if (previous_state == ReplyState::pending) dispatcher.scheduler.resume(*export_);
  if (state != ReplyState::none) dispatcher.reply_memory.add(*this, state);
}

void ServerRequest::send_builtin_reply(const Contents& reply, std::uint64_t handle,
                                       std::uint32_t op_flags) {
  reply_.write(reply);
  // A client must treat a TargetHost like one of Lustre's servers.
  if (handle != 0 && dispatcher.server.host == nullptr) reply_hint_ = hint::supported;
  write_reply_headers(handle, op_flags);
  send_reply();
}

void ServerRequest::send_error_reply(int error_number, std::string_view reason) {
  write_error_reply(error_number, reason);
  write_reply_headers(0, 0);
  send_reply();
}

void ServerRequest::write_reply_headers(std::uint64_t handle, std::uint32_t op_flags) {
  const Instant now = dispatcher.worker.now();
  const Seconds service_time = to_whole_seconds(now - arrival_time_);
  if (!is_delayed_) dispatcher.service_time.record(service_time + Seconds{1}, now);
  reply_.write_headers({}, {.handle = handle,
                            .type = error_number_ == 0 ? MessageType::reply : MessageType::error,
                            .version = body_.version,
                            .opcode = body_.opcode,
                            .status = error_number_ == 0 ? reply_fields_.status : -error_number_,
                            .last_committed = reply_fields_.last_committed,
                            .transno = reply_fields_.transno,
                            .op_flags = op_flags,
                            .timeout_seconds = dispatcher.service_time.get().count(),
                            .service_seconds = service_time.count()});
}

void ServerRequest::send_reply() {
  assert(dispatcher.worker.is_current());
  assert(!is_running_ && !is_abandoned_);
  std::size_t& unsent_bytes = export_ ? export_->unsent_bytes : dispatcher.unsent_bytes;
  ++pending_send_count_;
  unsent_bytes += get_memory_size();
  dispatcher.worker.put(make_reply_remote(), reply_.get_bytes(),
                        {.header_data = reply_hint_, .stop = &dispatcher.stop_token},
                        [this, &unsent_bytes](const Result<Transferred>& /*ignored*/) {
                          // If the PUT failed, the client resends the request.
                          --pending_send_count_;
                          unsent_bytes -= get_memory_size();
                          release_if_unreferenced();
                        });
}

void ServerRequest::start_confirmed_reply() {
  set_reply_state(ReplyState::pending);
  ++pending_send_count_;
  ulnet::detail::start(send_confirmed_reply(), [this] {
    --pending_send_count_;
    release_if_unreferenced();
  });
}

/// Early replies continue until the reply is delivered, because it may be queued for long.
Task<> ServerRequest::send_confirmed_reply() {
  schedule_early_reply();
  Result<Transferred> result;
  for (bool should_send = true; should_send;
       should_send = !result && has_new_attempt_ && !is_abandoned_) {
    const Transfer::Parameters parameters{.remote = make_reply_remote(),
                                          .memory = {.contiguous = reply_.get_bytes()},
                                          .header_data = reply_hint_};
    result = co_await run_transfer(export_->reply_window, parameters);
  }

  if (is_abandoned_) co_return;
  if (early_reply_timer_) early_reply_timer_->cancel();
  if (get_method().repeatable) {
    abandon();
  } else if (result && result->size_bytes == get_reply_size()) {
    set_reply_state(ReplyState::delivered);
  }
}

Remote ServerRequest::make_reply_remote() const {
  Remote remote = make_remote(reply_portal_, get_xid());
  remote.offset = has_adaptive_timeouts_ ? empty_message_bytes : 0;
  return remote;
}

Remote ServerRequest::make_remote(Portal portal, std::uint64_t match_bits) const {
  return {.peer = origin_.peer,
          .portal = portal,
          .match_bits = match_bits,
          .source = origin_.local_nid,
          .urgent = handler_ == nullptr || handler_->method.urgent};
}

void ServerRequest::release_if_unreferenced() {
  if (is_running_ || pending_send_count_ > 0 || ReplyCacheHook::is_linked()) return;
  assert(!is_retained_ && reply_state_ == ReplyState::none &&
         !base::Hook<ThreadPoolTag>::is_linked());
  export_.reset();
  reply_.release_excess_capacity();
  dispatcher.recycle(*this);
}

}  // namespace ulnet::rpc
