#include "rpc/client/import_connection.hpp"

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <format>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "base/backoff.hpp"
#include "base/text.hpp"
#include "rpc/client/connect_errors.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;

constexpr Duration connect_error_lifetime = 30s;
/// Short, because a process may be waiting to stop.
constexpr Duration idle_disconnect_timeout = 2s;

[[maybe_unused]] bool is_valid_transition(ImportState from, ImportState to) {
  using enum ImportState;
  switch (from) {
    case idle:
    case disconnected:
      return to == connecting || to == closed;
    case connecting:
      return to != idle && to != full && to != becoming_idle && to != closed;
    case evicted:
      return to == recover;
    case replay:
      return to == replay_locks || to == connecting;
    case replay_locks:
      return to == replay_wait || to == connecting;
    case replay_wait:
      return to == recover || to == connecting;
    case recover:
      return to == full || to == disconnected;
    case full:
      return to == disconnected || to == becoming_idle;
    case becoming_idle:
      return to == idle;
    case closed:
      break;
  }
  return false;
}

/// A service rejects a known UUID with a different cookie, so each client generates a new UUID.
ConnectRequest make_connect_request(const ClientOptions& options) {
  thread_local std::random_device random_device;
  const auto draw_bits = [](unsigned bit_count) {
    return std::uniform_int_distribution<std::uint64_t>(1, (1ULL << bit_count) - 1)(random_device);
  };
  const std::string uuid = std::format("{:08x}-{:04x}-4{:03x}-8{:03x}-{:012x}", draw_bits(32),
                                       draw_bits(16), draw_bits(12), draw_bits(12), draw_bits(48));
  ConnectRequest request{.target = to_text<sizeof(ObdUuid)>(options.target),
                         .uuid = to_text<sizeof(ObdUuid)>(uuid),
                         .cookie = draw_bits(63),
                         .features = options.features};
  request.features.flags |= rpc_layer_features;
  request.features.flags2 &= ~feature_reply_match_bits;
  return request;
}

}  // namespace

ImportConnection::ImportConnection(Worker& worker, const ClientOptions& options,
                                   RequestQueue& queue)
    : replayer(queue, replay_list, parameters_),
      worker_(worker),
      options_(options),
      queue_(queue),
      connect_request_(make_connect_request(options)) {
  if (!options.nids.empty()) parameters_.nid = options.nids.front();
}

bool ImportConnection::is_in_transition() const {
  using enum ImportState;
  return state_ != idle && state_ != disconnected && state_ != full && state_ != closed;
}

/// Without an export there are no pings, so nothing would find out that the target is back.
bool ImportConnection::is_down() const {
  return last_connect_error_ && (parameters_.handle != 0 || is_in_transition() ||
                                 worker_.now() - last_failure_time_ < connect_error_lifetime);
}

void ImportConnection::end_transition(ImportState next_state) {
  set_state(next_state);
  if (on_transition_finished_) {
    worker_.post([on_complete = std::move(on_transition_finished_)]() mutable { on_complete({}); });
  }
}

void ImportConnection::set_state(ImportState next_state) {
  assert(worker_.is_current());
  assert(is_valid_transition(state_, next_state));
  state_ = next_state;
  if (next_state == ImportState::full) {
    queue_.resume(parameters_);
  } else {
    queue_.pause();
  }
}

// Connecting.

void ImportConnection::start_connecting() {
  if (is_closing() || is_in_transition()) return;
  set_state(ImportState::connecting);
  worker_.spawn(reconnect());
}

void ImportConnection::reconnect_now() {
  if (is_closing() || state_ == ImportState::becoming_idle) return;
  failed_round_count_ = 0;
  backoff_stop_source_.request_stop();
  const Error cause{.code = Errc::connection_lost, .message = "the target has restarted or moved"};
  on_connection_lost(parameters_.connection_count, cause);
  // A CONNECT that has not left may be waiting for a host that is down.
  queue_.for_each_unreplied([&](ClientRequest& request) {
    if (is_connect(request) && request.is_sending()) request.fail(cause);
  });
  if (parameters_.handle != 0) send_ping();
}

Task<> ImportConnection::reconnect() {
  Duration timeout = options_.connect_timeout;
  while (queue_.has_queued_requests()) {
    if (failed_round_count_++ > 0) {
      co_await back_off();
      if (!queue_.has_queued_requests()) break;
    }
    const auto result = co_await try_each_nid(timeout);
    if (result) break;
    const bool is_timeout = result.error().code == Errc::timed_out;
    if (is_permanent_error(result.error()) || (!options_.patient && !is_timeout)) {
      queue_.fail_queued_requests(result.error());
    } else if (listener_ != nullptr && !is_closing()) {
      listener_->on_unavailable(result.error());
    }
    if (is_timeout) timeout = std::max(timeout, std::min<Duration>(2 * timeout, 30s));
  }

  if (state_ == ImportState::recover && !is_closing()) {
    last_connect_error_.reset();
    if (listener_ != nullptr) listener_->on_connected();
  }
  // The listener may have begun to close the import.
  if (state_ == ImportState::recover && !is_closing()) {
    ping_timer_.start(options_.ping_interval);
    set_state(ImportState::full);
    co_return;
  }
  failed_round_count_ = 0;
  last_failure_time_ = worker_.now();
  end_transition(ImportState::disconnected);
}

Task<> ImportConnection::back_off() {
  backoff_stop_source_ = {};
  const std::stop_token stop = backoff_stop_source_.get_token();
  const auto result =
      co_await worker_.sleep(base::get_backoff_delay(failed_round_count_, 4ms, 5s), &stop);
  if (!result && result.error().code != Errc::cancelled) {
    queue_.fail_queued_requests(result.error());
  }
}

/// Starts with the NID that last replied.
Task<Result<void>> ImportConnection::try_each_nid(Duration timeout) {
  std::vector<Error> errors;
  while (errors.size() < options_.nids.size() && (errors.empty() || queue_.has_queued_requests())) {
    const Nid nid = options_.nids[nid_index_];
    auto result = co_await connect_to(nid, timeout);
    if (result) co_return result;
    Error error = describe_connect_error(std::move(result.error()), options_.target);
    if (listener_ != nullptr && !is_closing() && listener_->on_connect_failed(error)) continue;
    if (is_permanent_error(error) || is_target_not_ready(error)) {
      last_connect_error_ = std::move(error);
      break;
    }
    errors.push_back(std::move(error));
    last_connect_error_ = combine_errors(errors);
    // The NIDs may have changed meanwhile.
    if (options_.nids[nid_index_] == nid) nid_index_ = (nid_index_ + 1) % options_.nids.size();
  }
  co_return fail(last_connect_error_.value());
}

/// Ends in `recover` on success, and in `connecting` on failure.
Task<Result<void>> ImportConnection::connect_to(Nid nid, Duration timeout) {
  if (!worker_.is_local_net(nid.net())) {
    // A router may redirect a request to another NID of the server, which then replies from that
    // NID. As in the kernel, such a reply matches only if discovery has attributed the NID to the
    // server. If discovery fails, CONNECT reports the cause.
    const Instant start = worker_.now();
    const std::stop_token close_token = close_stop_source_.get_token();
    std::ignore = co_await worker_.discover(nid, {.timeout = timeout / 2, .stop = &close_token});
    if (is_closing()) co_return fail(make_disconnected_error());
    timeout -= std::min(worker_.now() - start, timeout / 2);
  }
  watch_server(nid);
  const ConnectRequest request = prepare_connect_request();
  const ControlRequest connect{.connection = {.nid = nid,
                                              .handle = parameters_.handle,
                                              .connection_count = ++connection_count_},
                               .method = make_connect_method(options_.protocol),
                               .timeout = timeout,
                               .op_flags = (parameters_.handle == 0 ? Body::initial : 0) |
                                           (replay_list.is_empty() ? 0 : Body::has_transno)};
  const auto reply = co_await send_control_request<Features>(connect, request);
  if (!reply) co_return fail(reply.error());
  if (reply->body.handle == 0) {
    co_return fail(Errc::protocol, "the CONNECT reply reports success, but has handle 0", nid);
  }
  co_return co_await adopt_connection(nid, *reply);
}

ConnectRequest ImportConnection::prepare_connect_request() {
  ConnectRequest request = connect_request_;
  if (const auto first = replay_list.find_next(0)) request.features.transno = first->transno;
  if (listener_ != nullptr) listener_->on_connecting(request.features);
  return request;
}

// While connected.

void ImportConnection::watch_server(const Nid& nid) {
  if (peer_watch_ && nid == watched_nid_) return;
  watched_nid_ = nid;
  peer_watch_ = worker_.watch_peer(nid, [this](const Error& cause) { on_peer_lost(cause); });
}

void ImportConnection::on_peer_lost(const Error& cause) {
  const bool was_connected = state_ == ImportState::full;
  on_connection_lost(parameters_.connection_count, cause);
  queue_.for_each_unreplied(
      [&](ClientRequest& request) { request.on_peer_lost(watched_nid_, cause); });
  // An idle client reconnects too, because a restarted target waits for it.
  if (was_connected && !queue_.has_queued_requests()) send_ping();
}

void ImportConnection::on_ping_timer() {
  const Duration remaining = last_contact_time_ + options_.ping_interval - worker_.now();
  ping_timer_.start(remaining > Duration{} ? remaining : options_.ping_interval);
  if (remaining <= Duration{}) send_ping();
}

/// The ping is an ordinary call, so a timeout or ENOTCONN causes a reconnection.
void ImportConnection::send_ping() {
  ClientRequest& request = queue_.create_request();
  request.message.write(Contents(Nothing{}));
  queue_.submit(request, RequestType::call, detail::erase_types(ping),
                {.timeout = std::max<Duration>(options_.ping_interval, options_.timeout)},
                [](const Result<Received>& /*ignored*/) {});
}

void ImportConnection::on_connection_lost(std::uint32_t connection_count, Error cause) {
  if (state_ != ImportState::full || connection_count != parameters_.connection_count) return;
  set_state(ImportState::disconnected);
  last_connect_error_ = std::move(cause);
}

Error ImportConnection::make_queue_timeout_error(std::string_view prefix) const {
  Error error{.code = Errc::timed_out};
  if (state_ == ImportState::full) {
    error.message =
        std::format("{}: the call was queued behind earlier calls (max_in_flight is {})", prefix,
                    options_.max_in_flight);
  } else if (last_connect_error_) {
    error.message = std::format("{}: {}", prefix, last_connect_error_->message);
    error.peer = last_connect_error_->peer;
  } else {
    error.message = std::format(
        "{}: CONNECT is still pending; check that the host is up and the service is started",
        prefix);
  }
  return error;
}

// Disconnecting.

Task<bool> ImportConnection::disconnect_idle() {
  if (parameters_.handle == 0) co_return !is_in_transition();
  if (state_ != ImportState::full || !replay_list.is_empty()) co_return false;
  set_state(ImportState::becoming_idle);
  ping_timer_.cancel();
  queue_.fail_queued_requests(make_disconnected_error());
  const auto fail_unreplied = [this] {
    queue_.for_each_unreplied(
        [](ClientRequest& request) { request.fail(make_disconnected_error()); });
  };
  fail_unreplied();
  Timer timer(worker_, fail_unreplied);
  timer.start(idle_disconnect_timeout);
  // If the export survives a failure, the next CONNECT finds it by its UUID.
  const auto result = co_await send_disconnect(idle_disconnect_timeout);
  timer.cancel();
  if (result || !is_closing()) parameters_.handle = 0;
  end_transition(ImportState::idle);
  if (queue_.has_queued_requests()) start_connecting();
  co_return true;
}

void ImportConnection::begin_close(Duration grace_period) {
  assert(!is_closing());
  close_stop_source_.request_stop();
  backoff_stop_source_.request_stop();
  replayer.close(make_disconnected_error());
  ping_timer_.cancel();
  if (state_ == ImportState::full) set_state(ImportState::disconnected);
  queue_.fail_queued_requests(make_disconnected_error());
  queue_.for_each_unreplied([&](ClientRequest& request) {
    // A CONNECT that has been sent may create an export. Its reply has the handle for DISCONNECT.
    if (!is_connect(request) || request.is_sending()) {
      request.abandon(make_disconnected_error(), grace_period);
    }
  });
}

Task<Result<void>> ImportConnection::disconnect(Duration timeout) {
  assert(is_closing());
  // Unlike a Timer, a sleep also completes when the node stops.
  const std::stop_token control_token = control_stop_source_.get_token();
  worker_.sleep(timeout, &control_token,
                [source = control_stop_source_](const Result<void>& /*ignored*/) mutable {
                  source.request_stop();
                });
  if (is_in_transition()) {
    std::ignore = co_await pending<void>(
        [this](Completion<void> on_complete) { on_transition_finished_ = std::move(on_complete); });
  }
  co_await queue_.wait_until_idle();

  Result<void> result;
  if (parameters_.handle != 0) {
    result = co_await send_disconnect(timeout);
    co_await queue_.wait_until_idle();
  }
  control_stop_source_.request_stop();
  peer_watch_ = {};
  set_state(ImportState::closed);
  co_return result;
}

Task<Result<void>> ImportConnection::send_disconnect(Duration timeout) {
  ControlRequest request{.connection = parameters_,
                         .method = make_disconnect_method(options_.protocol),
                         .timeout = std::max<Duration>(timeout, 10s) + 1s};
  request.connection.connection_count = connection_count_;
  const auto reply = co_await send_control_request<Nothing>(request, Nothing{});
  if (reply || reply.error().remote_errno == ENOTCONN) co_return Result<void>{};
  if (reply.error().code != Errc::cancelled) co_return fail(reply.error());
  co_return fail(Errc::timed_out,
                 std::format("no reply to DISCONNECT in {:.3g} s", base::to_seconds(timeout)),
                 parameters_.nid);
}

}  // namespace ulnet::rpc
