// The send path of a session.
#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "drivers/o2ib/session.hpp"

namespace ulnet::o2ib {
namespace {

using fabric::OutgoingMessage;

/// No event reports that lockable memory is available.
constexpr Duration memlock_retry_period = std::chrono::milliseconds(1);

}  // namespace

void Session::flush() {
  const std::uint64_t previous_sent_count = sent_count_;
  flush_delay_.reset();
  invalidate_sinks();
  advertise_sinks(pending_put_acks_, Type::put_ack);
  // Writes and queued messages alternate in priority, because either could starve the other.
  if (writes_first_) write_sources();
  send_queued_messages();
  write_sources();
  if (sent_count_ != previous_sent_count) writes_first_ = !writes_first_;

  if (noop_requested_ || credits_.needs_noop()) {
    if (std::byte* const send_buffer = channel_.reserve(max_control_bytes)) {
      emit_message(Type::noop, send_buffer);
      if (std::exchange(noop_requested_, false)) channel_.request_completion();
    }
  }
  if (sent_count_ != previous_sent_count) last_sent_ = owner_.now();
  if (credit_probe_.is_needed()) probe_for_credits();
}

/// Sends a probe if only the reserved credit remains, and the probe can recover another. The peer
/// releases a transfer's credit at PUT_DONE, so the probe must follow the pending writes.
void Session::probe_for_credits() {
  if (credits_.get_send_credits() != 1 || (send_queue_.empty() && pending_gets_.empty()) ||
      credit_probe_.is_pending() || !credits_.may_peer_owe_credits() || !pending_writes_.empty()) {
    return;
  }
  const Duration remaining =
      last_sent_ + credit_probe_.get_delay(credits_.has_pending_responses()) - owner_.now();
  if (remaining > Duration::zero()) {
    flush_delay_ = std::min(flush_delay_.value_or(remaining), remaining);
  } else if (std::byte* const send_buffer = channel_.reserve(max_control_bytes)) {
    CreditProbe::fill_request(tx_message_);
    credits_.consume_request_credit();
    credit_probe_.on_request_sent();
    emit_message(Type::get_request, send_buffer);
    last_sent_ = owner_.now();
  }
}

/// Sends `tx_message_`. Its payload must already be in `send_buffer`.
void Session::emit_message(Type type, std::byte* send_buffer, std::size_t payload_bytes) {
  tx_message_.type = type;
  tx_message_.credits = credits_.take_outstanding_credits();
  channel_.send(encode(tx_message_, send_buffer) + payload_bytes);
  ++sent_count_;
}

// Sinks.

void Session::invalidate_sinks() {
  while (!pending_invalidations_.empty()) {
    Transfer& sink = pending_invalidations_.front();
    const auto wr_id = sink.buffer->disable_remote_write();
    if (!wr_id) return;
    finish_after(*wr_id, sink);
  }
}

void Session::advertise_sinks(base::List<Transfer>& sinks, Type message_type) {
  const bool is_get = message_type == Type::get_request;
  while (!sinks.empty() && (!is_get || can_send_request())) {
    std::byte* const send_buffer = channel_.reserve(max_control_bytes);
    if (send_buffer == nullptr) return;
    Transfer& sink = sinks.front();
    if (sink.buffer == nullptr) sink.buffer = &channel_.map_buffer(sink.incoming->payload);
    const auto remote = sink.buffer->enable_remote_write(sink.size, sink.cookie);
    if (!remote && remote.error().code == Errc::busy) {
      flush_delay_ = memlock_retry_period;
      return;
    }
    sink.unlink();
    if (!remote) {
      fail_sink(sink, message_type, remote.error());
      continue;
    }

    sink.last_progress = owner_.now();
    tx_message_.sink.assign(1, {.remote = *remote, .size = static_cast<std::uint32_t>(sink.size)});
    if (is_get) {
      sink.wait_state = WaitState::get_done;
      tx_message_.header = sink.outgoing->header;
      tx_message_.cookie = sink.cookie;
      credits_.consume_request_credit();
      emit_message(message_type, send_buffer);
      owner_.on_send_complete(*std::exchange(sink.outgoing, nullptr), nullptr);
    } else {
      sink.wait_state = WaitState::put_done;
      tx_message_.cookie = sink.peer_cookie;
      tx_message_.sink_cookie = sink.cookie;
      emit_message(message_type, send_buffer);
    }
  }
}

void Session::fail_sink(Transfer& sink, Type message_type, const Error& error) {
  if (message_type == Type::put_ack) {
    Transfer& nak = transfers_.allocate(owner_.now());
    nak.peer_cookie = sink.peer_cookie;
    // The sender sees a revoked region as no match.
    queue_empty_response(nak, Type::put_nak, error.code == Errc::cancelled ? 0 : ENOMEM);
  }
  finish_transfer(sink, &error);
}

// Requests.

void Session::send_queued_messages() {
  advertise_sinks(pending_gets_, Type::get_request);
  while (!send_queue_.empty() && can_send()) {
    OutgoingMessage& message = send_queue_.front();
    if (is_direct_get(message)) {
      if (!can_send_request() || channel_.reserve(max_control_bytes) == nullptr) return;
      prepare_get(message);
    } else if (message.header.payload_bytes <= max_immediate_payload) {
      if (!send_immediate(message)) return;
    } else if (!can_send_request() || !send_put_request(message)) {
      return;
    }
    last_queue_progress_ = owner_.now();
  }
}

/// Marks the payload as started, and copies it if `copy_destination` is not null. Returns false if
/// the payload is revoked.
bool Session::begin_send(OutgoingMessage& message, std::byte* copy_destination) {
  const std::lock_guard lock(message.payload);
  if (message.payload.is_revoked()) return false;
  message.payload.start();
  if (copy_destination != nullptr) {
    message.payload.read(copy_destination);
    message.payload.finish();
  }
  return true;
}

bool Session::send_immediate(OutgoingMessage& message) {
  constexpr std::size_t header_bytes = max_message_bytes - max_immediate_payload;
  const std::size_t size = message.header.payload_bytes;
  std::byte* const send_buffer = channel_.reserve(header_bytes + size);
  if (send_buffer == nullptr) return false;
  message.unlink();
  if (!begin_send(message, send_buffer + header_bytes)) {
    owner_.on_send_skipped(message);
    return true;
  }
  tx_message_.header = message.header;
  credits_.consume_credit();
  emit_message(Type::immediate, send_buffer, size);
  owner_.on_send_complete(message, nullptr);
  return true;
}

bool Session::send_put_request(OutgoingMessage& message) {
  std::byte* const send_buffer = channel_.reserve(max_control_bytes);
  if (send_buffer == nullptr) return false;
  message.unlink();
  if (!begin_send(message, nullptr)) {
    owner_.on_send_skipped(message);
    return true;
  }
  message.blocked_reason.store(
      "the peer had not sent PUT_ACK; it may be waiting for a matching region",
      std::memory_order_relaxed);
  Transfer& put = transfers_.allocate(owner_.now());
  put.outgoing = &message;
  put.size = message.header.payload_bytes;
  put.wait_state = WaitState::put_ack;
  tx_message_.header = message.header;
  tx_message_.cookie = put.cookie;
  credits_.consume_request_credit();
  emit_message(Type::put_request, send_buffer);
  return true;
}

/// Any other GET is sent as an immediate message, and gets a separate REPLY.
bool Session::is_direct_get(const OutgoingMessage& message) const {
  const wire::Header& header = message.header;
  return message.whole_reply && header.length > max_immediate_payload &&
         wire::pack_nid(header.source.nid) == tx_message_.source.packed_nid &&
         wire::pack_nid(header.destination.nid) == tx_message_.destination.packed_nid;
}

/// An RDMA GET has no REPLY message, so this passes a synthetic REPLY header to the fabric to
/// obtain the sink.
void Session::prepare_get(OutgoingMessage& message) {
  message.unlink();
  const wire::Header& get = message.header;
  fabric::ReceiveAction action;
  if (begin_send(message, nullptr)) {
    action = owner_.on_header({.header = {.destination = get.source,
                                          .source = get.destination,
                                          .type = wire::MessageType::reply,
                                          .payload_bytes = get.length,
                                          .handle = get.handle}});
  }
  if (action.kind != fabric::ReceiveAction::Kind::receive) {
    owner_.on_send_skipped(message);
    return;
  }
  Transfer& sink = transfers_.allocate(owner_.now());
  sink.outgoing = &message;
  sink.incoming = action.incoming;
  sink.size = get.length;
  pending_gets_.push_back(sink);
  advertise_sinks(pending_gets_, Type::get_request);
}

// Sources.

void Session::write_sources() {
  while (!pending_writes_.empty()) {
    Transfer& source = pending_writes_.front();
    std::byte* const send_buffer =
        write_source(source) ? channel_.reserve(max_control_bytes) : nullptr;
    if (send_buffer == nullptr) return;
    if (source.final_message_type != Type::put_done) credits_.release_peer_credit();
    tx_message_.cookie = source.peer_cookie;
    tx_message_.status =
        source.error_number != 0 ? -source.error_number : static_cast<std::int32_t>(source.size);
    emit_message(source.final_message_type, send_buffer);
    finish_after(source.buffer != nullptr && source.buffer->is_zero_copy()
                     ? channel_.request_completion()
                     : 0,
                 source);
  }
}

bool Session::write_source(Transfer& source) {
  while (source.written_bytes < source.size && source.error_number == 0) {
    if (source.buffer == nullptr) source.buffer = &channel_.map_buffer(source.outgoing->payload);
    Fragment& fragment = source.sink.back();
    const std::size_t write_size =
        std::min<std::size_t>(fragment.size, source.size - source.written_bytes);
    const auto written = source.buffer->write(source.written_bytes, write_size, fragment.remote);
    if (!written) {
      source.error_number = ECANCELED;
      break;
    }
    source.written_bytes += *written;
    fragment.remote.address += *written;
    fragment.size -= static_cast<std::uint32_t>(*written);
    if (*written < write_size) return false;
    source.sink.pop_back();
  }
  return true;
}

}  // namespace ulnet::o2ib
