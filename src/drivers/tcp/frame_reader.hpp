// Parses one connection's byte stream into messages.
//
// Small frames are read in batches through a scratch buffer that a worker's connections share. They
// are passed to the fabric only when complete, so a peer that stalls inside one holds no resources.
// Large payloads are read directly into their destination. After a large payload only the next
// header is read, because another large payload is likely to follow.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <ulnet/callback.hpp>
#include <utility>
#include <vector>

#include "drivers/tcp/protocol.hpp"
#include "fabric/driver.hpp"

namespace ulnet::tcp {

/// The size of each worker's scratch buffer.
inline constexpr std::size_t scratch_bytes = std::size_t{256} << 10U;

class FrameReader final : public fabric::Receiver {
 public:
  struct Callbacks {
    /// The peer requested a zero-copy ACK for a frame that has now been read, even if its message
    /// was dropped.
    Callback<void(std::uint64_t cookie)> on_ack_requested;
    /// The delayed message can proceed. The callee must defer a call of resume_parsing().
    Callback<void()> on_resumable;
    /// Part of a long batch has been handled, so the responses to it can be written early.
    Callback<void()> on_partial_batch;
  };

  FrameReader(int socket, const Hello& peer_hello, fabric::LinkContext& context,
              std::span<std::byte> scratch, Callbacks callbacks);

  /// Reads up to one loop iteration's limit. Returns the number of bytes read.
  Result<std::size_t> read();
  Result<void> resume_parsing();
  /// Fails the message in progress, if any, with `error`.
  void abort(const Error& error);
  /// Frees unused buffer capacity.
  void release_memory() { unparsed_.shrink_to_fit(); }
  /// Returns true if an LNet message (not a keepalive) was received since the previous call.
  bool take_received_flag() { return std::exchange(message_received_, false); }

  /// Returns true while the fabric delays the current message, which suspends reading.
  [[nodiscard]] bool is_paused() const { return paused_; }
  [[nodiscard]] bool has_partial_frame() const { return in_payload_ || !unparsed_.empty(); }

 private:
  struct ReceiveResult {
    std::size_t bytes;
    /// True if the read filled all of its buffers, so that more input is likely.
    bool buffer_filled;
  };

  void resume(const fabric::ReceiveAction& action) override;
  Result<ReceiveResult> receive();
  Result<void> parse(std::span<const std::byte> bytes);
  bool consume_payload(std::span<const std::byte>& bytes);

  int socket_;
  std::endian order_;
  wire::NidForm form_;
  fabric::LinkContext& context_;
  std::span<std::byte> scratch_;
  Callbacks callbacks_;

  /// Bytes that were read but not consumed. They are prepended to the next read.
  std::vector<std::byte> unparsed_;
  /// True if the next payload is likely to be read directly, so that only its header is read ahead.
  bool expect_large_;
  bool paused_ = false;
  bool message_received_ = false;

  // The frame in progress.
  fabric::ReceivedHeader received_header_{.header = {}, .receiver = this};
  bool in_payload_ = false;
  fabric::IncomingMessage* incoming_ = nullptr;
  std::size_t payload_bytes_ = 0;
  std::size_t payload_read_ = 0;
  std::uint64_t cookie_ = 0;
};

}  // namespace ulnet::tcp
