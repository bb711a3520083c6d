// Recovers send credits from a peer that does not return them unprompted.
//
// Lustre 2.10 to 2.12.2 sends a NOOP only when it owes at least half of its own `peer_credits`,
// even if the connection's queue depth is lower. With one-way traffic it then never returns a
// credit. So the last credit is reserved for a probe: an empty GET of the peer's ping buffer, whose
// GET_DONE returns all that the peer owes. The reservation ends once the peer proves unaffected.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ulnet/time.hpp>

#include "drivers/o2ib/protocol.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::o2ib {

class CreditProbe {
 public:
  /// Larger than the cookie of any Transfer.
  static constexpr std::uint64_t cookie = ~std::uint64_t{0};

  /// Sets the fields of a `get_request` in `message`, which has the connection's endpoints.
  static void fill_request(Message& message) {
    message.header = {.destination = wire::unpack_nid(message.destination.packed_nid),
                      .source = wire::unpack_nid(message.source.packed_nid),
                      .type = wire::MessageType::get,
                      .match_bits = wire::ping_match_bits,
                      .portal = wire::ping_portal};
    message.cookie = cookie;
    message.sink.assign(1, {});  // A kernel rejects a sink without fragments.
  }
  static bool is_request(const Message& message) {
    return message.cookie == cookie && message.header.length == 0;
  }
  [[nodiscard]] bool is_response(const Message& message) const {
    return is_pending_ && message.cookie == cookie;
  }

  /// Returns true while the last send credit must be kept for a probe.
  [[nodiscard]] bool is_needed() const { return is_needed_; }
  [[nodiscard]] bool is_pending() const { return is_pending_; }
  /// Returns how long to wait for a NOOP or a response from the peer before a probe.
  [[nodiscard]] Duration get_delay(bool has_pending_responses) const {
    return is_peer_withholding_ && !has_pending_responses ? Duration::zero() : delay;
  }

  /// Called for each received message while is_needed(). A keepalive follows at least 1 s without
  /// a message, so a NOOP that arrives sooner was sent to return credits.
  void on_receive(Type type, Instant now) {
    is_needed_ = type != Type::noop || !last_received_ || now - *last_received_ >= max_noop_gap;
    last_received_ = now;
  }
  void on_request_sent() { is_pending_ = true; }
  /// If the response returns only a probe's own credit, the peer is busy, not withholding credits.
  void on_response(std::size_t returned_credits) {
    is_pending_ = false;
    is_peer_withholding_ = returned_credits > 1;
  }

 private:
  static constexpr Duration delay = std::chrono::milliseconds(100);
  static constexpr Duration max_noop_gap = std::chrono::milliseconds(500);

  std::optional<Instant> last_received_;
  bool is_needed_ = true;
  bool is_pending_ = false;
  bool is_peer_withholding_ = false;
};

}  // namespace ulnet::o2ib
