#include "drivers/tcp/frame_writer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "drivers/tcp/scatter_list.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::tcp {
namespace {

using fabric::OutgoingMessage;

/// Larger payloads are written directly from the sender's memory.
constexpr std::size_t max_copied_payload_bytes = std::size_t{32} << 10U;
constexpr std::size_t max_buffer_bytes = std::size_t{256} << 10U;
constexpr std::size_t max_queued_noops = 4096;
constexpr std::size_t max_messages_per_batch = 32;
/// Writing several large messages at once avoids a short final TCP segment and a loop iteration for
/// each.
constexpr std::size_t max_write_bytes_per_iteration = 4 * max_payload_bytes;

}  // namespace

/// The queued messages in one write. Their payloads stay locked from gather() until commit().
class FrameWriter::Batch {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): gather() initializes `prefixes_`.
  explicit Batch(FrameWriter& writer) : writer_(writer) {}

  void gather(ScatterList& list) {
    std::size_t skip_bytes = writer_.front_written_;
    for (auto next = writer_.queue_.begin(); next != writer_.queue_.end();) {
      if (message_count_ == prefixes_.size() || list.is_full() ||
          list.get_total_bytes() >= max_write_bytes_per_iteration) {
        return;
      }
      OutgoingMessage& message = *next++;
      message.payload.lock();
      if (message.payload.is_revoked()) {
        message.payload.unlock();
        skipped_messages.push_back(writer_.dequeue(message));
        continue;
      }
      const auto prefix =
          std::span(prefixes_[message_count_++]).first(get_frame_prefix_bytes(writer_.form_));
      encode_frame_prefix(message.header, writer_.form_, prefix.data());
      list.add(prefix.subspan(std::min(skip_bytes, prefix.size())));
      list.add(message.payload, skip_bytes - std::min(skip_bytes, prefix.size()),
               message.payload.size());
      // ACKs must be sent between frames, so end the batch here if any are queued.
      if (!writer_.noops_.empty()) return;
      skip_bytes = 0;
    }
  }

  /// Advances the messages by `written` bytes, which excludes the bytes written from `buffer_`.
  void commit(std::size_t written) {
    auto next = writer_.queue_.begin();
    for (std::size_t index = 0; index < message_count_; ++index) {
      OutgoingMessage& message = *next++;
      const std::lock_guard lock(message.payload, std::adopt_lock);
      if (written == 0) continue;
      const std::size_t remaining_bytes = writer_.get_frame_bytes(message) - writer_.front_written_;
      if (written < remaining_bytes) {
        message.payload.start();
        writer_.front_written_ += std::exchange(written, 0);
      } else {
        message.payload.finish();
        written -= remaining_bytes;
        writer_.front_written_ = 0;
        sent_messages.push_back(writer_.dequeue(message));
      }
    }
  }

  fabric::OutgoingList sent_messages;
  fabric::OutgoingList skipped_messages;

 private:
  FrameWriter& writer_;
  std::array<std::array<std::byte, get_frame_prefix_bytes(wire::NidForm::large)>,
             max_messages_per_batch>
      prefixes_;
  std::size_t message_count_ = 0;
};

void FrameWriter::add(OutgoingMessage& message) {
  if (queue_.empty() && message.header.payload_bytes <= max_copied_payload_bytes &&
      buffered_bytes_ + get_frame_bytes(message) <= max_buffer_bytes) {
    copy_to_buffer(message);
    return;
  }
  message.blocked_reason.store("queued behind earlier output that the peer has not read",
                               std::memory_order_relaxed);
  queue_.insert(find_queue_position(message), message);
  queued_bytes_ += get_frame_bytes(message);
}

/// Until the bulk connections are open, one connection carries all traffic. A small message then
/// goes ahead of the bulk frames that have not been started.
fabric::OutgoingList::iterator FrameWriter::find_queue_position(const OutgoingMessage& message) {
  const auto is_bulk = [](const OutgoingMessage& queued) {
    return queued.header.payload_bytes >= fabric::min_bulk_bytes;
  };
  if (is_bulk(message)) return queue_.end();
  return std::find_if(std::next(queue_.begin(), front_written_ > 0 ? 1 : 0), queue_.end(), is_bulk);
}

void FrameWriter::copy_to_buffer(OutgoingMessage& message) {
  std::unique_lock lock(message.payload);
  if (message.payload.is_revoked()) {
    lock.unlock();
    context_.on_send_skipped(message);
    return;
  }
  std::byte* const frame = extend_buffer(get_frame_bytes(message));
  encode_frame_prefix(message.header, form_, frame);
  message.payload.read(frame + get_frame_prefix_bytes(form_));
  message.payload.finish();
  lock.unlock();
  context_.on_send_complete(message, nullptr);
}

bool FrameWriter::add(const Noop& noop) {
  // Consecutive cookies are coalesced into a range. A keepalive has `first` 0 and is never
  // extended.
  if (!noops_.empty() && noops_.back().first != 0 && noops_.back().last + 1 == noop.first) {
    noops_.back().last = noop.last;
  } else {
    noops_.push_back(noop);
  }
  return noops_.size() <= max_queued_noops;
}

std::byte* FrameWriter::extend_buffer(std::size_t bytes) {
  if (buffered_bytes_ + bytes > buffer_.size()) {
    buffer_.resize(std::bit_ceil(buffered_bytes_ + bytes));
  }
  return buffer_.data() + std::exchange(buffered_bytes_, buffered_bytes_ + bytes);
}

OutgoingMessage& FrameWriter::dequeue(OutgoingMessage& message) {
  message.unlink();
  queued_bytes_ -= get_frame_bytes(message);
  return message;
}

Result<FrameWriter::WriteResult> FrameWriter::write() {
  WriteResult total;
  while (has_pending_output() && !total.blocked && total.bytes < max_write_bytes_per_iteration) {
    const auto written = write_once();
    if (!written) return written;
    total = {.bytes = total.bytes + written->bytes, .blocked = written->blocked};
  }
  return total;
}

Result<FrameWriter::WriteResult> FrameWriter::write_once() {
  if (front_written_ == 0 && buffered_bytes_ < max_buffer_bytes) {
    for (const Noop& noop : noops_) encode_noop(noop, extend_buffer(frame_header_bytes));
    noops_.clear();
  }
  ScatterList list;
  list.add(std::span(buffer_).subspan(buffer_written_, buffered_bytes_ - buffer_written_));
  Batch batch(*this);
  batch.gather(list);

  const ssize_t result = list.get_total_bytes() > 0 ? list.send(socket_) : 0;
  const int error_number = result < 0 ? errno : 0;
  const auto written = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  const std::size_t buffer_bytes = std::min(written, buffered_bytes_ - buffer_written_);
  buffer_written_ += buffer_bytes;
  if (buffer_written_ == buffered_bytes_) buffer_written_ = buffered_bytes_ = 0;
  batch.commit(written - buffer_bytes);

  // The upcalls may destroy the messages, so they follow commit(), which unlocks the payloads.
  while (OutgoingMessage* message = base::pop(batch.skipped_messages)) {
    context_.on_send_skipped(*message);
  }
  while (OutgoingMessage* message = base::pop(batch.sent_messages)) {
    context_.on_send_complete(*message, nullptr);
  }
  if (error_number != 0 && error_number != EAGAIN) {
    return fail(Errc::connection_lost, "connection lost: " + runtime::describe_errno(error_number));
  }
  return WriteResult{.bytes = written, .blocked = written < list.get_total_bytes()};
}

void FrameWriter::abort(const Error& error) {
  while (!queue_.empty()) context_.on_send_complete(dequeue(queue_.front()), &error);
}

void FrameWriter::release_memory() {
  if (buffered_bytes_ == 0) buffer_ = std::vector<std::byte>();
}

}  // namespace ulnet::tcp
