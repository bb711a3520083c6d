// Polling and health checks of an open connection. handshake.cpp has the connection setup.
#include "drivers/o2ib/verbs/connection.hpp"

#include <algorithm>
#include <format>
#include <utility>

namespace ulnet::o2ib {
namespace {

using namespace std::chrono_literals;

/// A busy worker stops polling a connection that has been idle for this long, so that the cost of a
/// loop iteration does not grow with the peer count.
constexpr Duration max_idle_poll_time = 1ms;
/// Applies to the handshake. Once connected, the device's retry limit detects an unresponsive peer
/// within seconds.
constexpr Duration failover_connect_timeout = 5s;
/// The retry limit applies only while sending, so probes detect a rail that fails while a response
/// is pending.
constexpr Duration initial_probe_interval = 1s;

Error make_completion_error(const ibv_wc& completion) {
  const auto make_lost_error = [](std::string message) {
    return Error{.code = Errc::connection_lost, .message = std::move(message)};
  };
  switch (completion.status) {
    case IBV_WC_WR_FLUSH_ERR:
      return make_lost_error("the RDMA connection was closed");
    case IBV_WC_RETRY_EXC_ERR:
      return {.code = Errc::unreachable,
              .message = "the peer's RDMA device stopped responding (retry count exceeded)"};
    case IBV_WC_REM_ACCESS_ERR:
      return make_lost_error("the peer revoked the target of an RDMA write (remote access error)");
    default:
      return make_lost_error(
          std::format("an RDMA work request failed: {}", ibv_wc_status_str(completion.status)));
  }
}

}  // namespace

Connection::Connection(Connection::Owner& owner, fabric::LinkContext& context,
                       ConnectionManager& manager, const ConnectionSetup& setup)
    : owner_(owner),
      context_(context),
      manager_(manager),
      loop_(context.loop),
      config_(context.config.o2ib),
      setup_(setup),
      connect_timeout_(context.has_alternative()
                           ? std::min(config_.timeout, failover_connect_timeout)
                           : config_.timeout) {
  loop_.arm(connect_timer_, connect_timeout_);
}

Connection::~Connection() {
  // Destroying an accepted ID before it is established sends a rejection. The peer may already be
  // connected, and Lustre 2.15 panics on a rejection in that state.
  const bool is_half_accepted = !is_active_side_ && queue_pair_ && !session_;
  if (is_half_accepted) rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
  if (is_half_accepted || session_) rdma_disconnect(id_.get());
}

void Connection::on_completion_event() {
  armed_ = false;
  last_busy_ = loop_.now();
  // A message can arrive before the CM's ESTABLISHED event. That is sufficient on the passive side;
  // the active side must still read the `connect_ack` from the event.
  if (state_ == State::handshaking && !is_active_side_) {
    rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
    open_session();
  }
  if (state_ != State::open) return;
  loop_.add_poller(*this);
  process_completions();
}

bool Connection::poll() {
  if (process_completions()) return true;
  return loop_.now() - last_busy_ > max_idle_poll_time && prepare_to_sleep();
}

bool Connection::prepare_to_sleep() {
  Poller::unlink();
  if (!std::exchange(armed_, true)) queue_pair_->request_notification();
  // A completion that arrived just before the queue was armed raises no event.
  if (!process_completions()) return false;
  if (state_ == State::open) loop_.add_poller(*this);
  return true;
}

/// Processes one batch, so that a flood cannot starve other connections, timers and the CM.
bool Connection::process_completions() {
  const auto batch = queue_pair_->poll();
  if (batch.empty() && !queue_pair_->is_halted()) return false;
  last_busy_ = loop_.now();
  // Transfers finish first; otherwise a response could complete an operation whose buffer is still
  // marked as in use by the device.
  get_session().finish_completed_transfers();
  const ibv_wc* failed_completion = nullptr;
  for (const ibv_wc& completion : batch) {
    queue_pair_->read_message(completion, [this](auto message) { receive(message); });
    const bool should_replace =
        failed_completion == nullptr || failed_completion->status == IBV_WC_WR_FLUSH_ERR;
    if (completion.status != IBV_WC_SUCCESS && should_replace) failed_completion = &completion;
  }
  check_halted(failed_completion);
  schedule_flush();
  return !batch.empty() || state_ == State::closed;
}

void Connection::receive(std::span<const std::byte> message) {
  if (failure_ && failure_->error.code == Errc::protocol) return;
  if (auto result = get_session().receive(message); !result) {
    failure_.reset();
    close(std::move(result.error()));
  }
}

void Connection::check_halted(const ibv_wc* failed_completion) {
  if (!queue_pair_->is_halted() || failure_) return;
  if (queue_pair_->get_device_errno() != 0) {
    close(make_rdma_error("post to or poll the RDMA queue pair", queue_pair_->get_device_errno()));
  } else if (queue_pair_->is_halted_for_revocation() || failed_completion == nullptr) {
    close(Error{
        .code = Errc::connection_lost,
        .message = "the RDMA connection was closed to abort a transfer whose buffer was revoked"});
  } else {
    close(make_completion_error(*failed_completion));
  }
}

void Connection::flush() {
  if (state_ != State::open) return;
  // Staging a message returns its LNet credit, so one post can carry more than `peer_credits`.
  while (!queue_pair_->is_halted()) {
    get_session().flush();
    if (!context_.pull_queued_messages()) break;
  }
  queue_pair_->post();
  if (const auto delay = get_session().get_flush_delay()) loop_.arm(flush_timer_, *delay);
  last_busy_ = loop_.now();
  loop_.add_poller(*this);
}

void Connection::on_send_complete(fabric::OutgoingMessage& message, const Error* error) {
  last_message_ = loop_.now();
  if (probe_interval_ > initial_probe_interval && state_ == State::open) {
    probe_interval_ = initial_probe_interval;
    schedule_check();
  }
  context_.on_send_complete(message, error);
}

void Connection::check_health() {
  const bool is_silent = loop_.now() - last_message_ >= initial_probe_interval;
  const bool is_probing =
      is_silent && probe_interval_ < config_.keepalive && context_.has_alternative();
  auto result = get_session().check_timeouts(config_.timeout,
                                             is_probing ? probe_interval_ : config_.keepalive);
  if (!result) return close(std::move(result.error()));
  if (is_silent) probe_interval_ = is_probing ? 2 * probe_interval_ : config_.keepalive;
  schedule_check();
}

void Connection::schedule_check() {
  loop_.arm(health_timer_, std::min({probe_interval_, config_.timeout / 4, config_.keepalive / 4}));
}

bool Connection::request_delivery_confirmation() {
  if (!is_open()) return false;
  if (!queue_pair_->is_last_signalled()) get_session().send_noop();
  return !queue_pair_->is_drained();
}

void Connection::close(ConnectionFailure failure) {
  if (failure_) return;
  failure_ = std::move(failure);
  state_ = State::closed;
  if (queue_pair_) queue_pair_->halt();
  Poller::unlink();
  memlock_priority_.reset();
  handshake_retry_timer_.cancel();
  connect_timer_.cancel();
  health_timer_.cancel();
  owner_.on_state_change();
}

void Connection::drain() {
  for (auto batch = queue_pair_->poll(); !batch.empty(); batch = queue_pair_->poll()) {
    for (const ibv_wc& completion : batch) {
      queue_pair_->read_message(completion, [this](auto message) { receive(message); });
    }
  }
  get_session().finish_completed_transfers();
}

}  // namespace ulnet::o2ib
