// The protocol's interface to a device: one ordered send queue to the peer. QueuePair implements it
// with verbs, and the protocol tests implement it with a model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ulnet/error.hpp>

#include "base/immovable.hpp"
#include "drivers/o2ib/protocol.hpp"
#include "portals/transfer_buffer.hpp"

namespace ulnet::o2ib {

/// A sequence number in the send queue. Work requests complete in order; 0 is always complete.
using WorkRequestId = std::uint64_t;

/// The buffer of one transfer, mapped for the device.
class MappedBuffer : public base::Polymorphic {
 public:
  /// Grants the peer write access to exactly the first `size` bytes of a sink. Call it between
  /// Channel::reserve() and the Channel::send() that advertises the address. Errc::busy means that
  /// a retry may succeed after other transfers finish. Errc::cancelled means that the buffer is
  /// revoked. `cookie` identifies the PUT_DONE or GET_DONE that follows the peer's writes.
  virtual Result<RemoteAddress> enable_remote_write(std::size_t size, std::uint64_t cookie) = 0;
  /// Revokes the peer's access, effective when the returned work request completes. Returns nullopt
  /// if the send queue is full.
  virtual std::optional<WorkRequestId> disable_remote_write() = 0;

  /// Queues RDMA writes of up to `size` source bytes from `offset`, and returns the number of bytes
  /// queued. Returns nullopt if the buffer is revoked.
  virtual std::optional<std::size_t> write(std::size_t offset, std::size_t size,
                                           RemoteAddress destination) = 0;
  /// Returns true if the writes read the application's memory instead of a copy.
  [[nodiscard]] virtual bool is_zero_copy() const = 0;

  /// Destroys this object. Its work requests must have completed, or its channel must have halted.
  /// If `is_filled`, a sink then contains the data that the peer wrote.
  virtual void unmap(bool is_filled) = 0;
};

class Channel : public base::Polymorphic {
 public:
  /// Returns a send buffer of `size` bytes, or null until more work requests have completed.
  virtual std::byte* reserve(std::size_t size) = 0;
  /// Queues the first `size` bytes of the last reserved buffer.
  virtual void send(std::size_t size) = 0;
  /// Marks the last queued work request as signalled, and returns its ID. Its completion means that
  /// the peer has received it.
  virtual WorkRequestId request_completion() = 0;
  [[nodiscard]] virtual WorkRequestId get_completed_id() const = 0;

  virtual MappedBuffer& map_buffer(portals::TransferBuffer& transfer_buffer) = 0;
};

}  // namespace ulnet::o2ib
