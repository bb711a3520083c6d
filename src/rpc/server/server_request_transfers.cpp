// A ServerRequest's bulk data, and what it does when a transfer fails.
#include <cassert>
#include <cerrno>
#include <format>
#include <utility>

#include "rpc/server/dispatcher.hpp"
#include "rpc/server/server_request.hpp"
#include "rpc/wire/hints.hpp"

namespace ulnet::rpc {
namespace {

/// After a failed bulk transfer, a client whose connection is closed has this long to reconnect.
/// Short, because it has probably exited, and the handler may be blocking a pool thread.
constexpr Seconds reconnect_timeout{5};
constexpr std::uint64_t max_bulk_parts = max_bulk_bytes / max_payload_bytes;

std::size_t count_bulk_parts(std::uint64_t last_match_bits) {
  return (last_match_bits % max_bulk_parts) + 1;
}

}  // namespace

std::size_t ServerRequest::get_bulk_size() const {
  if (get_method().bulk == Bulk::none || body_.bulk_match_bits == 0) return 0;
  const std::size_t max_bytes = count_bulk_parts(body_.bulk_match_bits) * max_payload_bytes;
  return std::min(bulk_bytes_.value_or(max_bytes), max_bytes);
}

Task<Result<Transferred>> ServerRequest::run_transfer(TransferWindow& window,
                                                      Transfer::Parameters parameters) {
  Transfer transfer(dispatcher.worker, parameters);
  transfer_ = &transfer;
  has_new_attempt_ = false;
  auto result = co_await pending<Transferred>([&](Completion<Transferred> on_complete) {
    window.submit(transfer, std::move(on_complete));
  });
  transfer_ = nullptr;
  if (!result && !has_new_attempt_ && !is_abandoned_) request_resend();
  co_return result;
}

/// Early replies stop, so a client that misses the hint times out and resends anyway.
void ServerRequest::request_resend() {
  if (early_reply_timer_) early_reply_timer_->cancel();
  const auto on_failure = [client = export_, now = dispatcher.worker.now()](const Error& error) {
    const bool is_closed = error.code == Errc::no_listener || error.code == Errc::connection_lost;
    if (is_closed && client->last_request_time <= now) client->may_have_exited = true;
  };
  send_early_reply(hint::transfer_failed, on_failure);
}

/// Also ends when the request is abandoned, which includes the client's eviction.
Task<> ServerRequest::wait_for_resend() {
  resend_wait_stop_source_ = {};
  const std::stop_token stop = resend_wait_stop_source_.get_token();
  for (bool is_waiting = true; is_waiting;) {
    const auto sleep_result = co_await dispatcher.worker.sleep(reconnect_timeout, &stop);
    is_waiting = sleep_result && !export_->may_have_exited;
  }
}

void ServerRequest::interrupt_transfer(const char* reason) {
  if (transfer_ != nullptr) transfer_->abort({.code = Errc::cancelled, .message = reason});
  resend_wait_stop_source_.request_stop();
}

void ServerRequest::transfer_bulk(Bulk direction, TransferMemory memory,
                                  Completion<Transferred> on_complete) {
  dispatcher.worker.post([this, direction, memory, on_complete = std::move(on_complete)]() mutable {
    if (direction != handler_->method.bulk) {
      on_complete(
          fail(Errc::invalid_argument,
               std::format("opcode {} does not declare Bulk::{}", body_.opcode,
                           direction == Bulk::to_client ? "to_client, which push() needs"
                                                        : "to_server, which pull() needs")));
    } else if (bulk_state_ != BulkState::not_started) {
      on_complete(fail(Errc::invalid_argument, "a call allows only one push() or pull()"));
    } else {
      ulnet::detail::start(run_bulk_transfer(memory), std::move(on_complete));
    }
  });
}

/// The client waits for a message to each of its bulk parts, so parts past the end of `memory` get
/// an empty one. Each attempt has its own bulk regions, so a resend restarts the transfer.
Task<Result<Transferred>> ServerRequest::run_bulk_transfer(TransferMemory memory) {
  assert(dispatcher.worker.is_current());
  assert(is_running_ && is_retained_ && bulk_state_ == BulkState::not_started);
  const auto get_part_count = [this] { return count_bulk_parts(last_bulk_match_bits_); };
  const std::size_t size_bytes = memory.get_size();
  const bool is_push = get_method().bulk == Bulk::to_client;
  const auto make_overflow_error = [&] {
    return rpc::refuse(
        EOVERFLOW,
        std::format("{} bytes of bulk data do not fit in the caller's bulk_in", size_bytes));
  };
  if (is_push && size_bytes > get_part_count() * max_payload_bytes) {
    co_return make_overflow_error();
  }
  if (is_abandoned_) co_return fail(Errc::cancelled, "the client has abandoned the call");
  bulk_state_ = BulkState::started;
  mark_delayed();

  Result<Transferred> result;
  for (bool should_send = true; should_send;
       should_send = !result && has_new_attempt_ && !is_abandoned_) {
    const Transfer::Parameters parameters{
        .remote = make_remote(bulk_portal_, last_bulk_match_bits_ + 1 - get_part_count()),
        .kind = is_push ? Access::put : Access::get,
        .memory = memory,
        .part_count = get_part_count()};
    result = co_await run_transfer(export_->bulk_window, parameters);
    if (result || has_new_attempt_ || is_abandoned_) continue;
    if (get_method().repeatable) {
      abandon();  // As in Lustre, there is no reply, and the resent request runs again.
    } else {
      co_await wait_for_resend();
    }
  }

  bulk_state_ = result ? BulkState::complete : BulkState::failed;
  if (!result) co_return result;
  if (is_push && result->size_bytes < size_bytes) co_return make_overflow_error();
  // A repeatable call may have another run, which overwrites the caller's buffer.
  if (!get_method().repeatable) reply_hint_ = hint::bulk_complete | result->size_bytes;
  co_return result;
}

}  // namespace ulnet::rpc
