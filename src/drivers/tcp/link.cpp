#include "drivers/tcp/link.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <utility>

#include "base/backoff.hpp"
#include "base/check.hpp"
#include "drivers/tcp/socket.hpp"

namespace ulnet::tcp {
namespace {

using namespace std::chrono_literals;
using fabric::OutgoingMessage;

constexpr Duration bulk_connect_delay = 200ms;
/// A peer that is refused a second connection of one type within this window retries.
constexpr Duration race_window = 2s;
/// socklnd can be configured to open 127 connections of each bulk type.
constexpr std::size_t max_connections = 256;
/// A refusal is normal after a restart or a race. This many in a row (about 3 s) is an error.
constexpr unsigned max_refusals = 10;
/// A peer may allow fewer connections than `connections_per_peer`.
constexpr unsigned max_bulk_connect_attempts = 3;

constexpr Duration initial_backoff_delay = 2ms;
constexpr Duration max_backoff_delay = 2s;

std::uint64_t compute_incarnation(const Identity& identity) {
  const std::uint64_t abort_count =
      identity.abort_count != nullptr ? identity.abort_count->load() : 0;
  return identity.incarnation + (abort_count << 32U);
}

}  // namespace

Link::Link(fabric::LinkContext& context, Identity identity, std::span<std::byte> scratch)
    : context_(context),
      loop_(context.loop),
      config_(context.config.tcp),
      identity_(identity),
      incarnation_(compute_incarnation(identity)),
      scratch_(scratch),
      version_(get_hello_version(context.peer)) {}

// Sending.

void Link::send(OutgoingMessage& message) {
  if (connections_.empty() || failure_ || paused_) {
    if (context_.peer_pid != lustre_pid) {
      const Error error = fabric::make_disconnected_client_error(context_.peer_pid);
      context_.on_send_complete(message, &error);
      return;
    }
    send_queue_.push_back(message);
    start_connect();
    update_blocked_reason();
    return;
  }
  base::debug_check(send_queue_.empty(), "add_connection() has drained the send queue");
  transmit(message);
}

void Link::pause_sending() {
  paused_ = true;
  update_blocked_reason();
}

void Link::resume_sending() {
  paused_ = false;
  while (!send_queue_.empty() && !connections_.empty() && !failure_) {
    transmit(*base::pop(send_queue_));
  }
}

void Link::transmit(OutgoingMessage& message) {
  const wire::Header& header = message.header;
  if (!is_version_supported(version_, header.source.nid) ||
      !is_version_supported(version_, header.destination.nid)) {
    const Error error{
        .code = Errc::no_route,
        .message = std::format(
            "a socklnd version {} connection cannot carry an IPv6 NID (source {}, destination {})",
            version_, header.source.nid, header.destination.nid)};
    context_.on_send_complete(message, &error);
    return;
  }
  if (activity_ != Activity::sending) mark_sending();
  const bool is_bulk = header.payload_bytes >= fabric::min_bulk_bytes;
  if (is_bulk && bulk_state_ == BulkState::deferred) request_bulk_connections();
  select_connection(is_bulk ? ConnectionType::bulk_out : ConnectionType::control).send(message);
}

void Link::send_zero_copy_ack(std::uint64_t cookie) {
  // An ACK for a closed connection would be a protocol error on a new one.
  if (!failure_) {
    select_connection(ConnectionType::bulk_in).send(Noop{.first = cookie, .last = cookie});
  }
}

/// Returns the connection of type `preferred` with the fewest queued bytes, or else the best
/// fallback. Peers accept any frame on any connection.
Connection& Link::select_connection(ConnectionType preferred) const {
  const auto get_rank = [preferred](const std::unique_ptr<Connection>& connection) {
    const int fallback_rank = connection->type == ConnectionType::control ? 1 : 2;
    return std::pair(connection->type == preferred ? 0 : fallback_rank,
                     connection->get_queued_bytes());
  };
  return **std::ranges::min_element(connections_, {}, get_rank);
}

// Connection setup.

Hello Link::make_hello(ConnectionType type) const {
  return {.version = version_,
          .source = {context_.local_nid, identity_.pid},
          .destination = {context_.peer, 0},
          .incarnation = incarnation_,
          .type = type};
}

void Link::accept_connection(Handshake handshake) {
  detect_restart(handshake.peer_hello);
  // If both sides connect simultaneously, the connection from the higher NID wins.
  const bool local_wins = context_.peer < context_.local_nid;
  // The exception is a first local attempt that has not sent its hello, because it may never
  // succeed.
  if (local_wins && connections_.empty() && connector_ && !connector_->is_hello_sent()) {
    connector_.reset();
  }
  const bool should_refuse = (local_wins && is_racing(invert_type(handshake.peer_hello.type))) ||
                             connections_.size() >= max_connections;

  Hello local_hello =
      make_hello(should_refuse ? ConnectionType::refusal : invert_type(handshake.peer_hello.type));
  // Tells an unprivileged initiator that it may open bulk connections. See handle_connect_result().
  if (!handshake.privileged) local_hello.destination.pid = handshake.peer_hello.source.pid;
  if (send_handshake(handshake.socket, encode_hello(local_hello)) && !should_refuse) {
    add_connection(std::move(handshake), local_hello.type, /*keeps_pid=*/true);
  }
}

/// An incoming connection can race with an outgoing one that has just succeeded. If it were
/// accepted, socklnd would close it as a duplicate, and with it the other connections and their
/// messages.
bool Link::is_racing(ConnectionType type) const {
  return connector_ || std::ranges::any_of(connections_, [&](const auto& connection) {
           return connection->type == type && loop_.now() < connection->race_deadline;
         });
}

/// Closes the existing connections if `peer_hello` has a new incarnation or version.
void Link::detect_restart(const Hello& peer_hello) {
  if (peer_hello.incarnation != peer_incarnation_ || peer_hello.version != version_) {
    fail({.code = Errc::connection_lost, .message = "peer restarted"});
  }
  if (failure_) disconnect();
  peer_incarnation_ = peer_hello.incarnation;
  version_ = peer_hello.version;
}

void Link::add_connection(Handshake handshake, ConnectionType type, bool keeps_pid) {
  connections_.push_back(std::make_unique<Connection>(static_cast<Owner&>(*this), context_,
                                                      scratch_, std::move(handshake), type));
  failed_connect_count_ = refusal_count_ = 0;
  backoff_timer_.cancel();
  const bool is_first = connections_.size() == 1;
  if (!is_first) return;
  mark_sending();
  on_connected(keeps_pid);
  if (!paused_) resume_sending();
  // Last, because a log handler may send, and its message must follow the queued ones.
  log(LogLevel::info, "connected");
}

void Link::log(LogLevel level, std::string_view event) {
  // The link of a discovery responder would repeat the events of its client's link.
  if (identity_.pid != context_.local_pid) return;
  const std::string line = std::format("{}: {}",
                                       context_.peer_pid == lustre_pid
                                           ? to_string(context_.peer)
                                           : to_string(ProcessId(context_.peer, context_.peer_pid)),
                                       event);
  if (level == LogLevel::info) {
    context_.log.info(line);
  } else {
    context_.log.warning(line);
  }
}

std::optional<ConnectionType> Link::get_missing_type() const {
  if (connections_.empty()) {
    return needs_connection() ? std::optional(ConnectionType::control) : std::nullopt;
  }
  if (bulk_state_ != BulkState::requested ||
      failed_connect_count_ + refusal_count_ >= max_bulk_connect_attempts) {
    return std::nullopt;
  }
  const auto count_connections = [this](ConnectionType type) {
    return static_cast<std::size_t>(std::ranges::count(connections_, type, &Connection::type));
  };
  if (count_connections(ConnectionType::control) == 0) return ConnectionType::control;
  const ConnectionType least_used_type =
      count_connections(ConnectionType::bulk_out) < count_connections(ConnectionType::bulk_in)
          ? ConnectionType::bulk_out
          : ConnectionType::bulk_in;
  return count_connections(least_used_type) < config_.connections_per_peer
             ? std::optional(least_used_type)
             : std::nullopt;
}

void Link::request_bulk_connections() {
  bulk_state_ = BulkState::requested;
  bulk_timer_.cancel();
  start_connect();
}

void Link::start_connect() {
  if (connector_ || failure_ || backoff_timer_.is_armed() || context_.is_stopped()) return;
  const auto type = get_missing_type();
  if (!type) return;
  const Duration timeout = select_timeout(config_.failover_timeout / 4 * 3, config_.timeout);
  connector_ =
      std::make_unique<Connector>(loop_, make_hello(*type), config_, timeout,
                                  runtime::Delegate::bind<&Link::update_blocked_reason>(this),
                                  [this, type = *type](Result<Handshake> result) {
                                    handle_connect_result(type, std::move(result));
                                  });
  update_blocked_reason();
}

void Link::update_blocked_reason() {
  const char* reason = refusal_count_ > 0 ? "the peer refused each connection attempt"
                                          : "reconnect backoff after a failed connection attempt";
  if (paused_) {
    reason = "the peer has not accepted this host's connection as PID 12345, for its discovery";
  } else if (connector_) {
    reason = connector_->is_hello_sent()
                 ? "the port is open, but the peer sent no hello; check that the listener is LNet, "
                   "and that the peer is not stalled"
                 : "no response to the TCP connect; check the address, that the host is up, and "
                   "the firewall";
  }
  const bool is_port_open =
      paused_ || (connector_ ? connector_->is_hello_sent() : refusal_count_ > 0);
  const Cause cause = is_port_open ? Cause::no_handshake_response : Cause::no_connect_response;
  for (OutgoingMessage& message : send_queue_) {
    message.blocked_reason.store(reason, std::memory_order_relaxed);
    message.blocked_cause.store(cause, std::memory_order_relaxed);
  }
}

void Link::handle_connect_result(ConnectionType type, Result<Handshake> result) {
  if (result) detect_restart(result->peer_hello);
  connector_.reset();
  if (!result) {
    handle_connect_failure(result.error());
  } else if (result->peer_hello.type != ConnectionType::refusal) {
    // A kernel that accepts unprivileged ports treats each such connection as a separate peer.
    const bool keeps_pid = result->privileged || result->peer_hello.destination.pid != 0;
    if (keeps_pid && bulk_state_ == BulkState::passive) {
      bulk_state_ = BulkState::deferred;
      loop_.arm(bulk_timer_, bulk_connect_delay);
    }
    add_connection(std::move(*result), type, keeps_pid);
    connections_.back()->race_deadline = loop_.now() + race_window;
    start_connect();
  } else if (++refusal_count_ < max_refusals) {
    start_backoff(refusal_count_);
    update_blocked_reason();
    on_refused(refusal_count_);
  } else {
    refusal_count_ = 0;
    handle_connect_failure(
        {.code = Errc::refused,
         .message = std::format(
             "peer refused {} consecutive connections; another program may be using the local NID",
             max_refusals)});
  }
}

void Link::handle_connect_failure(const Error& error) {
  start_backoff(++failed_connect_count_);
  if (!connections_.empty()) return;
  if (failed_connect_count_ == 1) log(LogLevel::warning, error.message);
  on_failure(error);
  fail_queued_messages(error);
}

void Link::start_backoff(unsigned retry_count) {
  loop_.arm(backoff_timer_,
            base::get_backoff_delay(retry_count, initial_backoff_delay, max_backoff_delay));
}

void Link::fail_queued_messages(const Error& error) {
  while (OutgoingMessage* message = base::pop(send_queue_)) {
    context_.on_send_complete(*message, &error);
  }
}

// Health checks and teardown.

/// The shorter `failover_timeout` is useful only if there is an alternate path to the peer.
Duration Link::select_timeout(Duration failover_timeout, Duration default_timeout) const {
  return context_.has_alternative() ? std::min(failover_timeout, default_timeout) : default_timeout;
}

Duration Link::get_check_period() const {
  return std::min({config_.failover_timeout, config_.timeout, config_.back_pressure_timeout,
                   config_.keepalive}) /
         16;
}

void Link::mark_sending() {
  if (activity_ == Activity::idle) loop_.arm(health_timer_, get_check_period());
  activity_ = Activity::sending;
}

void Link::check_health() {
  const Duration ack_timeout = select_timeout(config_.failover_timeout, config_.timeout);
  bool has_traffic = activity_ == Activity::sending;
  for (const auto& connection : connections_) {
    connection->check_progress(config_, ack_timeout);
    if (connection->take_received_flag()) has_traffic = true;
  }

  // A failed path is detected only by sending. A response may be outstanding, so keepalives start
  // soon after the last message and then back off exponentially.
  if (has_traffic) {
    last_activity_time_ = loop_.now();
    keepalive_interval_ = config_.failover_timeout / 4;
  }
  const Duration until_keepalive =
      select_timeout(keepalive_interval_, config_.keepalive) - (loop_.now() - last_activity_time_);
  if (until_keepalive <= Duration::zero()) {
    select_connection(ConnectionType::bulk_in).send(keepalive);
    last_activity_time_ = loop_.now();
    if (keepalive_interval_ < config_.keepalive) keepalive_interval_ *= 2;
  }

  const bool busy = std::ranges::any_of(connections_, &Connection::is_busy);
  activity_ = busy ? Activity::monitoring : Activity::idle;
  loop_.arm(health_timer_,
            busy ? get_check_period() : std::min(until_keepalive, config_.timeout / 4));
}

void Link::fail(Error error) {
  if (failure_ || connections_.empty()) return;
  failure_ = std::move(error);
  loop_.defer(disconnect_job_);
}

void Link::disconnect() {
  if (!failure_) return;
  const Error& error = *failure_;
  if (error.code == Errc::connection_lost) {
    // The close of one connection can arrive before data on another.
    for (const auto& connection : connections_) connection->drain();
    log(LogLevel::info, "disconnected: " + error.message);
  } else if (error.code != Errc::stopped) {
    log(LogLevel::warning, "dropped: " + error.message);
  }
  on_failure(error);
  for (const auto& connection : connections_) connection->abort(error);
  connections_.clear();
  if (Connection::is_abortive(error) && identity_.abort_count != nullptr) {
    ++*identity_.abort_count;
    incarnation_ = compute_incarnation(identity_);
    connector_.reset();  // Its hello has the previous incarnation.
  }
  // Otherwise a peer that accepts and closes each connection would be retried without end.
  if (std::exchange(paused_, false)) fail_queued_messages(error);

  failure_.reset();
  disconnect_job_.unlink();
  health_timer_.cancel();
  activity_ = Activity::idle;
  bulk_timer_.cancel();
  bulk_state_ = BulkState::passive;
  version_ = get_hello_version(context_.peer);
  start_connect();
}

void Link::close(const Error& error) {
  fail(error);
  disconnect();
  connector_.reset();
  backoff_timer_.cancel();
  on_failure(error);
  fail_queued_messages(error);
}

bool Link::is_lingering() const {
  // socklnd logs an error if a connection closes during its handshake.
  return (connector_ && !connections_.empty()) ||
         std::ranges::any_of(connections_, &Connection::has_unacknowledged_output);
}

bool Link::is_idle() const {
  return connections_.empty() && !connector_ && !backoff_timer_.is_armed();
}

}  // namespace ulnet::tcp
