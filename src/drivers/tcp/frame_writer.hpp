// Serializes messages into one connection's byte stream.
//
// A small message is copied into a bounded buffer and completed immediately, which returns its
// credit, so one write can carry thousands of messages. A large message is queued behind the buffer
// and written directly from the sender's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "drivers/tcp/protocol.hpp"
#include "fabric/driver.hpp"

namespace ulnet::tcp {

class FrameWriter : base::Immovable {
 public:
  FrameWriter(int socket, wire::NidForm form, fabric::LinkContext& context)
      : socket_(socket), form_(form), context_(context) {}

  void add(fabric::OutgoingMessage& message);
  /// Returns false if more than `max_queued_noops` are queued, which means that the peer is not
  /// reading.
  bool add(const Noop& noop);

  struct WriteResult {
    std::size_t bytes = 0;
    /// True if the socket's send buffer is full.
    bool blocked = false;
  };
  /// Writes up to one loop iteration's limit.
  Result<WriteResult> write();
  /// Fails every queued message with `error`.
  void abort(const Error& error);
  /// Frees the copy buffer if it is empty.
  void release_memory();

  [[nodiscard]] bool has_pending_output() const {
    return buffered_bytes_ > 0 || !queue_.empty() || !noops_.empty();
  }
  [[nodiscard]] std::size_t get_queued_bytes() const { return buffered_bytes_ + queued_bytes_; }

 private:
  class Batch;

  std::byte* extend_buffer(std::size_t bytes);
  fabric::OutgoingList::iterator find_queue_position(const fabric::OutgoingMessage& message);
  void copy_to_buffer(fabric::OutgoingMessage& message);
  Result<WriteResult> write_once();
  fabric::OutgoingMessage& dequeue(fabric::OutgoingMessage& message);
  [[nodiscard]] std::size_t get_frame_bytes(const fabric::OutgoingMessage& message) const {
    return get_frame_prefix_bytes(form_) + message.header.payload_bytes;
  }

  int socket_;
  wire::NidForm form_;
  fabric::LinkContext& context_;

  std::vector<std::byte> buffer_;
  std::size_t buffered_bytes_ = 0;
  /// The part of `buffered_bytes_` that has been written.
  std::size_t buffer_written_ = 0;
  fabric::OutgoingList queue_;
  std::size_t queued_bytes_ = 0;
  /// Bytes of the first queued frame that have been written. `buffer_` is empty while this is
  /// nonzero.
  std::size_t front_written_ = 0;
  std::vector<Noop> noops_;
};

}  // namespace ulnet::tcp
