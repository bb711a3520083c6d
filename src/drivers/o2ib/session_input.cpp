// The receive path of a session. Each handler fails on a protocol violation.

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <ulnet/format.hpp>
#include <utility>

#include "drivers/o2ib/session.hpp"

namespace ulnet::o2ib {
namespace {

using fabric::ReceiveAction;
using wire::MessageType;

constexpr int max_errno = 4095;

int status_to_errno(std::int32_t status) { return status < 0 ? -std::max(status, -max_errno) : 0; }

std::unexpected<Error> make_cookie_violation(const Message& message) {
  return make_violation("{} with cookie {:#x}, which matches no transfer",
                        get_type_name(message.type), message.cookie);
}

/// Stores `sink` in `transfer`, and returns its total size in bytes.
std::size_t set_sink(Transfer& transfer, std::span<const Fragment> sink) {
  transfer.sink.assign(sink.rbegin(), sink.rend());
  std::size_t total = 0;
  for (const Fragment& fragment : sink) total += fragment.size;
  return total;
}

}  // namespace

Result<void> Session::receive(std::span<const std::byte> bytes) {
  if (auto result = decode(bytes, rx_message_); !result) return result;
  if (auto result = dispatch_message(); !result) return result;
  owner_.schedule_flush();
  return {};
}

Result<void> Session::dispatch_message() {
  if (rx_message_.source != tx_message_.destination ||
      rx_message_.destination != tx_message_.source) {
    return make_violation(
        "{} with the NIDs or incarnations of another connection: {} ({}) to {} ({})",
        get_type_name(rx_message_.type), wire::unpack_nid(rx_message_.source.packed_nid),
        rx_message_.source.incarnation, wire::unpack_nid(rx_message_.destination.packed_nid),
        rx_message_.destination.incarnation);
  }
  if (!credits_.add_send_credits(rx_message_.credits)) {
    return make_violation("a credit count of {}, which exceeds the credits consumed",
                          rx_message_.credits);
  }
  if (credit_probe_.is_needed()) credit_probe_.on_receive(rx_message_.type, owner_.now());
  switch (rx_message_.type) {
    case Type::noop:
      return {};
    case Type::immediate:
    case Type::put_request:
    case Type::get_request:
      return on_request();
    case Type::put_ack:
      return on_put_ack();
    case Type::put_nak:
      return on_put_nak();
    case Type::put_done:
      return on_done(WaitState::put_done);
    case Type::get_done:
      if (!credit_probe_.is_response(rx_message_)) return on_done(WaitState::get_done);
      credits_.on_response();
      credit_probe_.on_response(rx_message_.credits);
      return {};
    default:
      return make_violation("{} on an established connection", get_type_name(rx_message_.type));
  }
}

Result<void> Session::on_request() {
  const wire::Header& header = rx_message_.header;
  if (!credits_.consume_peer_credit()) {
    return make_violation("{} without a credit", get_type_name(rx_message_.type));
  }
  if (rx_message_.type == Type::put_request && header.type != MessageType::put &&
      header.type != MessageType::reply) {
    return make_violation("PUT_REQ for LNet message type {}, expected PUT or REPLY",
                          std::to_underlying(header.type));
  }
  std::uint64_t token = 0;
  if (rx_message_.type == Type::get_request) {
    if (header.type != MessageType::get ||
        wire::pack_nid(header.destination.nid) != tx_message_.source.packed_nid) {
      return make_violation("GET_REQ for LNet message type {} to {}, expected a GET to {}",
                            std::to_underlying(header.type), header.destination.nid,
                            wire::unpack_nid(tx_message_.source.packed_nid));
    }
    Transfer& get = transfers_.allocate(owner_.now());
    get.peer_cookie = rx_message_.cookie;
    if (CreditProbe::is_request(rx_message_)) {
      queue_empty_response(get, Type::get_done, 0);  // The fabric would count it as a ping.
      return {};
    }
    get.wait_state = WaitState::local_reply;
    get.final_message_type = Type::get_done;
    get.size = set_sink(get, rx_message_.sink);
    token = get.cookie;
  }

  Request& request = requests_.make(*this);
  request.type = rx_message_.type;
  request.cookie = token != 0 ? token : rx_message_.cookie;
  request.size = header.payload_bytes;
  const ReceiveAction action =
      owner_.on_header({.header = header, .receiver = &request, .token = token});
  if (action.kind != ReceiveAction::Kind::delay) {
    apply_action(request, action, rx_message_.payload);
    if (action.violation != nullptr) return make_violation("{}", action.violation);
    return {};
  }
  if (!rx_message_.payload.empty()) {
    request.payload = PooledBuffer(rx_message_.payload.size());
    std::ranges::copy(rx_message_.payload, request.payload.begin());
  }
  request.delayed_message = action.incoming;
  delayed_requests_.push_back(request);
  return {};
}

void Session::Request::resume(const ReceiveAction& action) {
  delayed_message = action.incoming;
  if (action.kind == ReceiveAction::Kind::delay) return;
  unlink();
  session_.owner_.schedule_flush();
  session_.apply_action(*this, action, payload.bytes());
}

/// A request that needs a response holds its credit until the last message of the transfer.
void Session::apply_action(Request& request, const ReceiveAction& action,
                           std::span<const std::byte> payload) {
  fabric::IncomingMessage* incoming =
      action.kind == ReceiveAction::Kind::receive ? action.incoming : nullptr;
  if (request.type == Type::immediate) {
    credits_.release_peer_credit();
    if (incoming != nullptr) {
      const std::lock_guard lock(incoming->payload);
      incoming->payload.write(0, payload);
    }
  } else if (request.type == Type::put_request) {
    Transfer& put = transfers_.allocate(owner_.now());
    put.peer_cookie = request.cookie;
    if (incoming != nullptr) put.size = std::min(request.size, incoming->payload.size());
    if (put.size == 0) {
      queue_empty_response(put, Type::put_nak, 0);
    } else {
      put.incoming = std::exchange(incoming, nullptr);
      pending_put_acks_.push_back(put);
    }
  } else if (action.kind == ReceiveAction::Kind::drop) {
    Transfer* const get = transfers_.find(request.cookie, WaitState::local_reply);
    if (get != nullptr) queue_empty_response(*get, Type::get_done, ENODATA);
  }
  requests_.recycle(request);
  if (incoming != nullptr) incoming->on_received(nullptr);
}

/// Queues a response without data. It needs no RDMA, so it precedes the pending writes.
void Session::queue_empty_response(Transfer& transfer, Type final_message_type, int error_number) {
  transfer.unlink();
  transfer.wait_state = WaitState::none;
  transfer.last_progress = owner_.now();
  transfer.size = 0;
  transfer.final_message_type = final_message_type;
  transfer.error_number = error_number;
  pending_writes_.push_front(transfer);
}

Result<void> Session::on_put_ack() {
  Transfer* const put = transfers_.find(rx_message_.cookie, WaitState::put_ack);
  if (put == nullptr) return make_cookie_violation(rx_message_);
  credits_.on_response();
  put->wait_state = WaitState::none;
  put->last_progress = owner_.now();
  put->peer_cookie = rx_message_.sink_cookie;
  put->final_message_type = Type::put_done;
  put->outgoing->blocked_reason.store(nullptr, std::memory_order_relaxed);
  // The sink may be smaller than the payload.
  const std::size_t sink_bytes = set_sink(*put, rx_message_.sink);
  if (sink_bytes > put->size) {
    return make_violation("PUT_ACK with a sink of {} bytes for a payload of {} bytes", sink_bytes,
                          put->size);
  }
  put->size = sink_bytes;
  pending_writes_.push_back(*put);
  return {};
}

/// A PUT_NAK with status 0 means that the peer discarded the payload. The send succeeds.
Result<void> Session::on_put_nak() {
  Transfer* const put = transfers_.find(rx_message_.cookie, WaitState::put_ack);
  if (put == nullptr) return make_cookie_violation(rx_message_);
  credits_.on_response();
  put->error_number = status_to_errno(rx_message_.status);
  finish_transfer(*put);
  return {};
}

Result<void> Session::on_done(WaitState expected_state) {
  Transfer* const sink = transfers_.find(rx_message_.cookie, expected_state);
  if (sink == nullptr) return make_cookie_violation(rx_message_);
  if (expected_state == WaitState::put_done) {
    credits_.release_peer_credit();
  } else {
    credits_.on_response();
  }
  sink->wait_state = WaitState::none;
  sink->last_progress = owner_.now();
  sink->error_number = status_to_errno(rx_message_.status);
  sink->written_bytes = static_cast<std::size_t>(std::max(rx_message_.status, 0));
  // A kernel can omit the last bytes of a short reply and still count them in the status.
  if (sink->error_number == 0 && sink->written_bytes != sink->size) sink->error_number = ERANGE;
  pending_invalidations_.push_back(*sink);
  invalidate_sinks();
  return {};
}

}  // namespace ulnet::o2ib
