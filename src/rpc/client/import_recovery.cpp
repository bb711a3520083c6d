// What an ImportConnection does between a successful CONNECT and the state `recover`.
#include <algorithm>
#include <cerrno>
#include <functional>

#include "rpc/client/connect_errors.hpp"
#include "rpc/client/import_connection.hpp"
#include "rpc/wire/hints.hpp"

namespace ulnet::rpc {
namespace {

/// How long to wait for a restarted target's other clients to replay, before reconnecting.
constexpr Duration recovery_timeout = std::chrono::seconds(300);

/// Leaves a tag for the extra close.
constexpr std::size_t max_tag_limit = 0xfffe;

std::size_t get_tag_limit(const Features& negotiated, std::size_t max_in_flight) {
  if ((negotiated.flags & feature_multiple_modifying_rpcs) == 0) return 1;
  return std::clamp<std::size_t>(negotiated.max_modifying_rpcs, 1,
                                 std::min(max_in_flight, max_tag_limit));
}

}  // namespace

Task<Result<void>> ImportConnection::adopt_connection(Nid nid, ControlReply<Features> reply) {
  const ConnectionParameters previous = parameters_;
  negotiated_features_ = reply.contents;
  parameters_ = {
      .nid = nid,
      .handle = reply.body.handle,
      .connection_count = connection_count_,
      .has_adaptive_timeouts = (negotiated_features_.flags & feature_adaptive_timeouts) != 0,
      .has_hints = reply.hint == hint::supported};
  last_contact_time_ = worker_.now();
  queue_.set_tag_limit(get_tag_limit(negotiated_features_, options_.max_in_flight));

  if (!is_closing()) {
    const bool has_new_export = previous.handle != parameters_.handle;
    // Only an rpc::Service continues the attempts of an earlier connection. A kernel server aborts
    // their bulk transfers, and sends no reply.
    if (has_new_export || !parameters_.has_hints || nid != previous.nid) {
      queue_.for_each_unreplied(std::mem_fn(&ClientRequest::resend));
    }
    if (has_new_export) {
      replay_list.set_last_committed(reply.body.last_committed);
      replayer.rewind();
    }
    if ((reply.body.op_flags & Body::recovering) != 0) {
      if (has_new_export) recovery_step_ = ImportState::replay;
      co_return co_await run_recovery();
    }
    recovery_step_ = ImportState::replay_wait;
    if (has_new_export && previous.handle != 0) handle_eviction();
  }
  set_state(ImportState::recover);
  co_return Result<void>{};
}

Task<Result<void>> ImportConnection::run_recovery() {
  using enum ImportState;
  last_connect_error_ = describe_connect_error(
      {.code = Errc::remote, .peer = parameters_.nid, .remote_errno = EBUSY}, options_.target);
  if (listener_ != nullptr) {
    listener_->on_unavailable({.code = Errc::remote,
                               .message = "the target has restarted, and is in recovery",
                               .peer = parameters_.nid});
  }
  while (true) {
    set_state(recovery_step_);
    const Result<void> result = co_await run_recovery_step();
    if (!result || recovery_step_ == replay_wait) {
      set_state(result ? recover : connecting);
      co_return result;
    }
    recovery_step_ = recovery_step_ == replay ? replay_locks : replay_wait;
  }
}

Task<Result<void>> ImportConnection::run_recovery_step() {
  if (is_closing()) co_return fail(make_disconnected_error());
  if (state_ == ImportState::replay) co_return co_await replayer.replay_requests();
  if (state_ == ImportState::replay_locks) {
    if (listener_ == nullptr) co_return Result<void>{};
    co_return co_await replayer.replay_locks(*listener_);
  }
  // The target replies to this ping when its recovery ends.
  const ControlRequest replay_done{.connection = parameters_,
                                   .method = detail::erase_types(ping),
                                   .timeout = recovery_timeout,
                                   .flags = Body::replay_done};
  const auto reply = co_await send_control_request<Nothing>(replay_done, Nothing{});
  if (!reply) co_return fail(reply.error());
  co_return Result<void>{};
}

/// The failed calls complete later, so their callers see the listener's new state.
void ImportConnection::handle_eviction() {
  set_state(ImportState::evicted);
  const auto fail_if_stateful = [](ClientRequest& request) {
    if (!request.survives_eviction()) request.fail(make_eviction_error());
  };
  queue_.for_each_queued(fail_if_stateful);
  queue_.for_each_unreplied(fail_if_stateful);
  replay_list.clear();
  if (listener_ != nullptr) listener_->on_evicted();
  if (options_.on_eviction) options_.on_eviction();
}

}  // namespace ulnet::rpc
