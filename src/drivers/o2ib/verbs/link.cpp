#include "drivers/o2ib/verbs/link.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <utility>

#include "base/backoff.hpp"

namespace ulnet::o2ib {
namespace {

using namespace std::chrono_literals;
using fabric::OutgoingMessage;

/// Each side may open 127 connections.
constexpr std::size_t max_connections = 256;
/// A rejection is normal after a restart or a connection race. This many consecutive failures, over
/// about 4 s, are reported as an error.
constexpr unsigned max_transient_failures = 12;
constexpr Duration initial_reconnect_delay = 1ms;
constexpr Duration max_reconnect_delay = 1s;

}  // namespace

Link::Link(fabric::LinkContext& context, ConnectionManager& manager, std::uint64_t incarnation)
    : context_(context),
      manager_(manager),
      config_(context.config.o2ib),
      offer_{.local = {.packed_nid = wire::pack_nid(context.local_nid), .incarnation = incarnation},
             .peer = {.packed_nid = wire::pack_nid(context.peer)},
             .parameters = {.queue_depth = static_cast<std::uint16_t>(config_.queue_depth),
                            .max_fragment_count = offered_fragment_count}} {}

// Sending.

void Link::send(OutgoingMessage& message) {
  if (message.header.source.nid.is_large() || message.header.destination.nid.is_large()) {
    const Error error{.code = Errc::no_route, .message = "o2ib cannot carry an IPv6 NID"};
    context_.on_send_complete(message, &error);
  } else if (Connection* const connection = select_connection(message)) {
    connection->get_session().send(message);
  } else if (message.token != 0) {
    const Error error{.code = Errc::connection_lost,
                      .message = "the connection on which the GET arrived was lost"};
    context_.on_send_complete(message, &error);
  } else {
    queue_message(message);
    on_state_change();
  }
}

/// Small requests share one connection to keep their order. Large messages use round-robin. Small
/// responses use the newest connection, because a peer that lost a connection can send a request on
/// a new one before this side detects the loss.
Connection* Link::select_connection(const OutgoingMessage& message) {
  if (message.token == 0 && !queued_messages_.empty()) return nullptr;
  const wire::Header& header = message.header;
  const bool is_large = std::max(header.payload_bytes, message.whole_reply ? header.length : 0) >
                        max_immediate_payload;
  const bool is_response =
      header.type == wire::MessageType::ack || header.type == wire::MessageType::reply;
  const std::size_t count = connections_.size();
  std::size_t first = 0;
  if (count > 1 && (is_large || is_response)) {
    first = is_large ? round_robin_index_++ % count : count - 1;
  }
  for (std::size_t index = first; index < first + count; ++index) {
    Connection& connection = *connections_[index < count ? index : index - count];
    if (connection.is_open() &&
        (message.token == 0 || connection.get_session().has_pending_get(message.token))) {
      return &connection;
    }
  }
  return nullptr;
}

void Link::queue_message(OutgoingMessage& message) {
  const char* reason = "the message was waiting for a reconnect after a connection failure";
  for (const auto& connection : connections_) {
    if (!connection->is_connecting()) continue;
    reason = connection->is_resolving()
                 ? "RDMA address or route resolution had not finished; check the address, and that "
                   "the host is up"
                 : "the host did not respond to the RDMA connection request; check that it has an "
                   "RDMA device at that address, and that the node is not stalled";
  }
  message.blocked_reason.store(reason, std::memory_order_relaxed);
  message.blocked_cause.store(Cause::no_connect_response, std::memory_order_relaxed);
  queued_messages_.push_back(message);
}

void Link::fail_queued_messages(const Error& error) {
  context_.on_link_failure(error);
  while (OutgoingMessage* message = base::pop(queued_messages_)) {
    context_.on_send_complete(*message, &error);
  }
}

// Connection setup.

Connection& Link::add_connection(const ConnectionSetup& setup) {
  return *connections_.emplace_back(
      std::make_unique<Connection>(static_cast<Owner&>(*this), context_, manager_, setup));
}

void Link::connect() {
  if (!connections_.empty() || reconnect_timer_.is_armed() || context_.is_stopped()) return;
  for (std::size_t connection_index = 0; connection_index < config_.connections_per_peer;
       ++connection_index) {
    add_connection(offer_).connect(connection_index);
  }
}

void Link::accept(CmId request_id, const ConnectionSetup& setup) {
  close_stale_connections(setup.peer);
  if (connections_.size() < max_connections) {
    return add_connection(setup).accept(std::move(request_id));
  }
  reject_request(std::move(request_id),
                 {.reason = RejectReason::no_resources, .incarnation = setup.local.incarnation});
}

void Link::close_stale_connections(const EndpointId& peer) {
  for (const auto& connection : connections_) {
    const std::uint64_t incarnation = connection->get_setup().peer.incarnation;
    if (incarnation != 0 && incarnation != peer.incarnation) {
      connection->close(Error{.code = Errc::connection_lost, .message = "the peer has restarted"});
    }
  }
}

/// Removes closed connections, reconnects and sends the queued messages. Never runs inside a
/// Connection's call.
void Link::update_connections() {
  const auto newest =
      std::ranges::find_if(connections_.rbegin(), connections_.rend(), &Connection::is_open);
  const bool has_open = newest != connections_.rend();
  if (has_open) close_stale_connections((*newest)->get_setup().peer);

  const auto is_closed = [](const auto& connection) {
    return connection->get_failure().has_value();
  };
  for (auto closed = std::ranges::find_if(connections_, is_closed); closed != connections_.end();
       closed = std::ranges::find_if(connections_, is_closed)) {
    auto connection = std::move(*closed);
    connections_.erase(closed);
    destroy_connection(std::move(connection));
  }

  if (has_open) failure_count_ = 0;
  if (has_open && !connected_) context_.log.info(std::format("{}: connected", context_.peer));
  connected_ = has_open;
  if (!queued_messages_.empty()) connect();
  fabric::OutgoingList pending_messages;
  pending_messages.swap(queued_messages_);
  while (OutgoingMessage* message = base::pop(pending_messages)) {
    Connection* const connection = select_connection(*message);
    if (connection != nullptr) {
      connection->get_session().send(*message);
    } else {
      queue_message(*message);
    }
  }
}

// Connection teardown.

void Link::destroy_connection(std::unique_ptr<Connection> connection) {
  if (!connection->has_session()) {
    return on_connect_failure(*connection, connection->get_failure().value());
  }
  connection->drain();
  const Error& error = connection->get_failure().value().error;
  if (error.code == Errc::connection_lost) {
    context_.log.info(std::format("{}: disconnected: {}", context_.peer, error.message));
  } else if (error.code != Errc::stopped) {
    context_.log.warning(std::format("{}: dropped: {}", context_.peer, error.message));
  }
  context_.on_link_failure(error);
  connection->get_session().fail_all(error);
}

void Link::on_connect_failure(const Connection& connection, const ConnectionFailure& failure) {
  const Error& error = failure.error;
  if (connection.is_active_side()) offer_.parameters = connection.get_setup().parameters;
  const bool was_last_connection = connection.is_active_side() && connections_.empty();
  if (was_last_connection) {
    context_.loop.arm(
        reconnect_timer_,
        base::get_backoff_delay(failure_count_++, initial_reconnect_delay, max_reconnect_delay));
  }
  if (error.code == Errc::stopped ||
      (failure.is_transient && failure_count_ < max_transient_failures)) {
    return;
  }
  context_.log.warning(std::format("{}: {}", context_.peer, error.message));
  if (was_last_connection) fail_queued_messages(error);
}

void Link::close(const Error& error) {
  for (const auto& connection : connections_) connection->close(error);
  for (auto& connection : std::exchange(connections_, {})) {
    if (connection->has_session()) destroy_connection(std::move(connection));
  }
  fail_queued_messages(error);
  connected_ = false;
  failure_count_ = 0;
  reconnect_timer_.cancel();
}

bool Link::is_lingering() const {
  // count_if(), unlike any_of(), requests a confirmation on every connection. A kernel logs an
  // error if a connection closes while it is being accepted.
  return std::ranges::count_if(connections_, [this](const auto& connection) {
           return connection->request_delivery_confirmation() ||
                  (connected_ && connection->is_connecting());
         }) > 0;
}

}  // namespace ulnet::o2ib
