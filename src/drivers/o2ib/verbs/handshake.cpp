// Connection setup: resolve the address, resolve the route, post the receives, and exchange
// `connect_request` and `connect_ack`.
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "drivers/o2ib/verbs/connection.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::o2ib {
namespace {

constexpr int resolve_timeout_ms = 5000;
constexpr std::size_t highest_source_port = 1023;
/// Ports 1023 to 989, because kernel LNet needs 987 and 988 if it is loaded later.
constexpr std::size_t source_port_count = 35;
/// A connection waits about 2 s in total for transfers to release lockable memory.
constexpr Duration handshake_retry_period = std::chrono::milliseconds(10);
constexpr unsigned max_handshake_attempts = 200;
/// Reject reasons of the InfiniBand CM, which RoCE also uses.
constexpr int cm_reject_invalid_service_id = 8;
constexpr int cm_reject_stale_connection = 10;
constexpr int cm_reject_consumer_defined = 28;

Error make_unreachable_error(std::string_view description, int status) {
  return {.code = Errc::unreachable,
          .message = std::format("{} ({}); check the address, that the host is up, and `rdma link`",
                                 description, runtime::describe_errno(std::abs(status)))};
}

}  // namespace

void reject_request(CmId request_id, const Rejection& rejection) {
  const auto bytes = encode(rejection);
  rdma_reject(request_id.get(), bytes.data(), static_cast<std::uint8_t>(bytes.size()));
}

void Connection::connect(std::size_t connection_index) {
  is_active_side_ = true;
  if (auto result = bind_source(connection_index); !result) return close(std::move(result.error()));
  wire::SocketAddress peer(context_.peer, config_.port);
  if (rdma_resolve_addr(id_.get(), nullptr, peer.get(), resolve_timeout_ms) != 0) {
    close(make_unreachable_error("cannot start RDMA address resolution", errno));
  }
}

/// Binds a privileged port if possible, as o2iblnd does. iWARP needs a separate port for each
/// connection.
Result<void> Connection::bind_source(std::size_t connection_index) {
  Result<CmId> id = fail(Errc::nid_in_use, {});
  for (std::size_t attempt = 0; attempt < source_port_count; ++attempt) {
    const std::size_t port =
        highest_source_port - ((connection_index + attempt) % source_port_count);
    id = manager_.bind(context_.local_nid, static_cast<std::uint16_t>(port), true, this);
    if (id || id.error().code != Errc::nid_in_use) break;
  }
  has_privileged_port_ = id.has_value();
  if (!id && id.error().code != Errc::system) {
    id = manager_.bind(context_.local_nid, 0, false, this);
  }
  if (!id) return fail(std::move(id.error()));
  id_ = std::move(*id);
  return {};
}

void Connection::accept(CmId request_id) {
  id_ = std::move(request_id);
  if (auto result = manager_.attach_id(*id_, *this); !result) {
    return abort_handshake(std::move(result.error()));
  }
  start_handshake();
}

void Connection::start_handshake() {
  auto result = send_handshake();
  if (result) return memlock_priority_.reset();
  if (result.error().code != Errc::busy || ++handshake_attempt_count_ == max_handshake_attempts) {
    return abort_handshake({.code = Errc::system, .message = std::move(result.error().message)});
  }
  if (!memlock_priority_) memlock_priority_.emplace();
  loop_.arm(handshake_retry_timer_, handshake_retry_period);
}

void Connection::abort_handshake(Error error) {
  if (!is_active_side_) {
    queue_pair_.reset();
    reject_request(std::move(id_),
                   {.reason = RejectReason::no_resources, .incarnation = setup_.local.incarnation});
  }
  close(std::move(error));
}

Result<void> Connection::send_handshake() {
  auto queue_pair =
      manager_.get_domain(*id_->verbs).and_then([this](std::shared_ptr<Domain> domain) {
        return QueuePair::create(*id_, std::move(domain), setup_.parameters.queue_depth, *this,
                                 context_.device_counters);
      });
  if (!queue_pair) return fail(std::move(queue_pair.error()));
  queue_pair_ = std::move(*queue_pair);
  queue_pair_->request_notification();
  armed_ = true;
  state_ = State::handshaking;

  const auto bytes =
      encode_private_data(is_active_side_ ? Type::connect_request : Type::connect_ack, setup_);
  // o2iblnd's values. The protocol has no RDMA reads, so no responder resources are reserved.
  rdma_conn_param parameters{.private_data = bytes.data(),
                             .private_data_len = static_cast<std::uint8_t>(bytes.size()),
                             .flow_control = 1,
                             .retry_count = 5,
                             .rnr_retry_count = 6};
  if ((is_active_side_ ? rdma_connect : rdma_accept)(id_.get(), &parameters) == 0) return {};
  return fail(make_rdma_error(is_active_side_ ? "send an RDMA connection request"
                                              : "accept an RDMA connection"));
}

void Connection::on_event(CmEvent event) {
  if (state_ == State::closed) return;
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
    case RDMA_CM_EVENT_ESTABLISHED:
      if (auto result = advance_handshake(event); !result) close(std::move(result.error()));
      owner_.on_state_change();
      break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      break;
    default:
      close(classify_event(event));
  }
}

Result<void> Connection::advance_handshake(const CmEvent& event) {
  if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED && state_ == State::resolving_address) {
    // rdma_resolve_route() crashes on an ID without a device.
    auto result = require_device(*id_, context_.local_nid, "rdma_resolve_addr");
    if (!result) return result;
    state_ = State::resolving_route;
    if (rdma_resolve_route(id_.get(), resolve_timeout_ms) == 0) return {};
    return fail(make_unreachable_error("cannot start RDMA route resolution", errno));
  }
  if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED && state_ == State::resolving_route) {
    start_handshake();
  }
  const bool is_expected = event.type == RDMA_CM_EVENT_ESTABLISHED && state_ == State::handshaking;
  return is_expected ? on_established(event) : Result<void>();
}

Result<void> Connection::on_established(const CmEvent& event) {
  // On iWARP the active side must send the first message.
  const bool is_iwarp = id_->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
  connect_timer_.cancel();
  if (is_active_side_) {
    auto setup = validate_connect_ack(setup_, event.private_data);
    if (!setup) return fail(std::move(setup.error()));
    setup_ = *setup;
    open_session();
    if (is_iwarp) get_session().send_noop();
  } else if (!is_iwarp) {
    open_session();
  }
  return {};
}

void Connection::open_session() {
  state_ = State::open;
  connect_timer_.cancel();
  session_.emplace(static_cast<Session::Owner&>(*this), *queue_pair_, setup_);
  last_busy_ = loop_.now();
  loop_.add_poller(*this);
  check_health();
  owner_.on_state_change();
}

ConnectionFailure Connection::classify_event(const CmEvent& event) {
  const auto make_lost_failure = [](std::string message, bool is_transient = false) {
    return ConnectionFailure{
        .error = {.code = Errc::connection_lost, .message = std::move(message)},
        .is_transient = is_transient};
  };
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
      return {.error = make_unreachable_error("RDMA address resolution failed", event.status)};
    case RDMA_CM_EVENT_ROUTE_ERROR:
      return {.error = make_unreachable_error("RDMA route resolution failed", event.status)};
    case RDMA_CM_EVENT_UNREACHABLE:
      return {.error = make_unreachable_error(
                  "the peer's host did not respond to the RDMA connection request", event.status)};
    case RDMA_CM_EVENT_DISCONNECTED:
      return make_lost_failure("the peer closed the connection");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return make_lost_failure("the local RDMA device was removed");
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return make_lost_failure("the local address moved to another RDMA device");
    case RDMA_CM_EVENT_REJECTED:
      break;
    default:
      return make_lost_failure(std::format("the RDMA connection manager reported {} ({})",
                                           rdma_event_str(event.type), event.status));
  }
  // An o2iblnd rejection is recognized by its magic, because the event status differs on iWARP.
  if (const auto rejection = decode_rejection(event.private_data)) {
    return handle_rejection(*rejection, has_privileged_port_, setup_.parameters);
  }
  // Linux reports a consumer reject without private data if the port has a listener only on another
  // address.
  if (event.status == cm_reject_invalid_service_id || event.status == cm_reject_consumer_defined ||
      event.status == -ECONNREFUSED) {
    return {
        .error = {.code = Errc::no_listener,
                  .message = std::format(
                      "the peer's host is up, but nothing listens on RDMA port {}", config_.port)}};
  }
  return make_lost_failure(
      std::format("the peer's RDMA connection manager rejected the request with status {}",
                  event.status),
      event.status == cm_reject_stale_connection);
}

void Connection::on_connect_timeout() {
  close(Error{.code = Errc::unreachable,
              .message = std::format("the RDMA connection was not established within {:.3g} s",
                                     base::to_seconds(connect_timeout_))});
}

}  // namespace ulnet::o2ib
