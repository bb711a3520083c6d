// o2iblnd's flow control for one endpoint of a connection.
//
// Each endpoint posts `depth` receive buffers for the peer's requests, and `depth` more for
// responses to its own requests. A request consumes a credit, which any later message returns. A
// response consumes no credit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace ulnet::o2ib {

class Credits {
 public:
  explicit Credits(std::size_t depth) : depth_(depth), send_credits_(depth), peer_credits_(depth) {}

  // Outgoing requests.

  /// Returns true if a receive buffer is available for the response to another request.
  [[nodiscard]] bool has_response_buffer() const { return pending_response_count_ < depth_; }
  [[nodiscard]] bool has_pending_responses() const { return pending_response_count_ > 0; }
  /// Returns true if the peer has a credit that no request with a pending response accounts for.
  [[nodiscard]] bool may_peer_owe_credits() const {
    return send_credits_ + pending_response_count_ < depth_;
  }
  void consume_credit() { --send_credits_; }
  void consume_request_credit() {
    consume_credit();
    ++pending_response_count_;
  }
  void on_response() { --pending_response_count_; }
  /// Returns false if the peer returns more credits than were consumed.
  [[nodiscard]] bool add_send_credits(std::size_t count) {
    return (send_credits_ += count) <= depth_;
  }

  // Incoming requests.

  /// Returns false if the peer had no credit for the request.
  [[nodiscard]] bool consume_peer_credit() { return peer_credits_-- > 0; }
  /// Called when a request has been processed, so that its credit can be returned.
  void release_peer_credit() { ++outstanding_credits_; }
  /// Returns the credit count for the next outgoing message.
  std::uint8_t take_outstanding_credits() {
    peer_credits_ += outstanding_credits_;
    return static_cast<std::uint8_t>(std::exchange(outstanding_credits_, 0));
  }
  /// Returns true if a NOOP should return the outstanding credits: they are at least half of
  /// `depth_`, or the peer has none left because unfinished requests hold the rest. At most two
  /// such NOOPs can be unread, and the peer posts receive buffers for two.
  [[nodiscard]] bool needs_noop() const {
    return 2 * outstanding_credits_ >= depth_ || (outstanding_credits_ > 0 && peer_credits_ == 0);
  }

  /// On an idle connection, the local send credits plus the peer's outstanding credits equal the
  /// queue depth.
  [[nodiscard]] std::size_t get_send_credits() const { return send_credits_; }
  [[nodiscard]] std::size_t get_outstanding_credits() const { return outstanding_credits_; }

 private:
  std::size_t depth_;
  std::size_t send_credits_;
  std::size_t peer_credits_;
  std::size_t outstanding_credits_ = 0;
  std::size_t pending_response_count_ = 0;
};

}  // namespace ulnet::o2ib
