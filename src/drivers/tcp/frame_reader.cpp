#include "drivers/tcp/frame_reader.hpp"

#include <algorithm>
#include <format>
#include <mutex>
#include <utility>

#include "drivers/tcp/scatter_list.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::tcp {
namespace {

using fabric::ReceiveAction;

/// A frame with a payload up to this size is passed to the fabric only when it is complete.
constexpr std::size_t max_buffered_payload_bytes = std::size_t{8} << 10U;
/// From this payload size, one system call per frame is cheaper than a copy.
constexpr std::size_t min_direct_payload_bytes = std::size_t{32} << 10U;
constexpr std::size_t max_read_bytes_per_iteration = scratch_bytes;
/// If responses were written only at the end of each batch, the two endpoints of a full window
/// would alternate, each idle half of the time. One early write per batch lets them run
/// concurrently.
constexpr std::size_t frames_before_early_write = 32;

}  // namespace

FrameReader::FrameReader(int socket, const Hello& peer_hello, fabric::LinkContext& context,
                         std::span<std::byte> scratch, Callbacks callbacks)
    : socket_(socket),
      order_(peer_hello.order),
      form_(get_nid_form(peer_hello.version)),
      context_(context),
      scratch_(scratch),
      callbacks_(std::move(callbacks)),
      expect_large_(peer_hello.type == ConnectionType::bulk_out) {}

Result<std::size_t> FrameReader::read() {
  std::size_t total_bytes = 0;
  while (!paused_ && total_bytes < max_read_bytes_per_iteration) {
    auto received = receive();
    if (!received) return fail(std::move(received.error()));
    total_bytes += received->bytes;
    if (!received->buffer_filled) break;
  }
  return total_bytes;
}

Result<FrameReader::ReceiveResult> FrameReader::receive() {
  ScatterList list;
  std::unique_lock<portals::TransferBuffer> lock;
  // The payload may be shorter or longer than the destination buffer.
  const std::size_t stored_bytes =
      incoming_ != nullptr ? std::min(incoming_->payload.size(), payload_bytes_) : 0;
  if (payload_read_ < stored_bytes) {
    lock = std::unique_lock(incoming_->payload);
    if (!incoming_->payload.is_revoked()) list.add(incoming_->payload, payload_read_, stored_bytes);
  }
  const std::size_t direct_bytes = list.get_total_bytes();
  const std::size_t unparsed_bytes = unparsed_.size();
  const bool payload_covered = !in_payload_ || payload_read_ + direct_bytes == payload_bytes_;
  if (payload_covered && expect_large_) {
    list.add(scratch_.subspan(unparsed_bytes, get_frame_prefix_bytes(form_) - unparsed_bytes));
  } else if (payload_covered || direct_bytes == 0) {
    list.add(scratch_.subspan(unparsed_bytes));
  }

  const ssize_t result = list.receive(socket_);
  if (lock) lock.unlock();
  if (result < 0 && errno == EAGAIN) return ReceiveResult{.bytes = 0, .buffer_filled = false};
  if (result < 0) {
    return fail(Errc::connection_lost, "connection lost: " + runtime::describe_errno());
  }
  if (result == 0) {
    return fail(Errc::connection_lost, has_partial_frame()
                                           ? "peer closed the connection inside a frame"
                                           : "peer closed the connection");
  }

  const auto bytes_read = static_cast<std::size_t>(result);
  payload_read_ += std::min(bytes_read, direct_bytes);
  std::ranges::copy(unparsed_, scratch_.begin());
  auto parse_result =
      parse(scratch_.first(unparsed_bytes + bytes_read - std::min(bytes_read, direct_bytes)));
  if (!parse_result) return fail(std::move(parse_result.error()));
  return ReceiveResult{.bytes = bytes_read, .buffer_filled = bytes_read == list.get_total_bytes()};
}

Result<void> FrameReader::parse(std::span<const std::byte> bytes) {
  const std::size_t prefix_bytes = get_frame_prefix_bytes(form_);
  std::size_t frame_count = 0;
  while ((!in_payload_ || consume_payload(bytes)) && bytes.size() >= frame_header_bytes) {
    wire::Reader reader(bytes.data(), order_);
    const std::uint32_t type = reader.read_u32();
    if (type == noop_frame) {  // A keepalive, because this driver requests no zero-copy ACKs.
      bytes = bytes.subspan(frame_header_bytes);
      continue;
    }
    if (type != lnet_frame) {
      return fail(Errc::protocol, std::format("peer sent a frame of unknown type {:#x}", type));
    }
    if (bytes.size() < prefix_bytes) break;
    if (frame_count++ == frames_before_early_write) callbacks_.on_partial_batch();

    wire::decode(bytes.data() + frame_header_bytes, form_, received_header_.header);
    payload_bytes_ = received_header_.header.payload_bytes;
    expect_large_ = payload_bytes_ >= min_direct_payload_bytes;
    if (payload_bytes_ <= max_buffered_payload_bytes &&
        bytes.size() < prefix_bytes + payload_bytes_) {
      break;
    }

    const ReceiveAction action = context_.on_header(received_header_);
    if (action.kind == ReceiveAction::Kind::reject) {
      return fail(Errc::protocol, std::format("peer sent {}", action.violation));
    }
    reader.skip(4);  // The checksum, which only version 2 sends.
    cookie_ = reader.read_u64();
    in_payload_ = message_received_ = true;
    payload_read_ = 0;
    incoming_ = action.incoming;
    paused_ = action.kind == ReceiveAction::Kind::delay;
    bytes = bytes.subspan(prefix_bytes);
  }
  unparsed_.assign(bytes.begin(), bytes.end());
  return {};
}

/// Consumes the current frame's payload from `bytes`. Returns true if the frame is complete.
bool FrameReader::consume_payload(std::span<const std::byte>& bytes) {
  if (paused_) return false;
  const std::size_t chunk_bytes = std::min(bytes.size(), payload_bytes_ - payload_read_);
  if (incoming_ != nullptr && chunk_bytes > 0) {
    const std::lock_guard lock(incoming_->payload);
    incoming_->payload.write(payload_read_, bytes.first(chunk_bytes));
  }
  bytes = bytes.subspan(chunk_bytes);
  payload_read_ += chunk_bytes;
  if (payload_read_ < payload_bytes_) return false;

  in_payload_ = false;
  if (cookie_ != 0) callbacks_.on_ack_requested(cookie_);
  if (incoming_ != nullptr) std::exchange(incoming_, nullptr)->on_received(nullptr);
  return true;
}

void FrameReader::resume(const ReceiveAction& action) {
  incoming_ = action.incoming;
  if (action.kind != ReceiveAction::Kind::delay) callbacks_.on_resumable();
}

Result<void> FrameReader::resume_parsing() {
  paused_ = false;
  std::ranges::copy(unparsed_, scratch_.begin());
  return parse(scratch_.first(unparsed_.size()));
}

void FrameReader::abort(const Error& error) {
  if (incoming_ != nullptr) std::exchange(incoming_, nullptr)->on_received(&error);
}

}  // namespace ulnet::tcp
