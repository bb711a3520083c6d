// The memory that a driver may access for one transfer.
//
// The owner and the driver may be on different workers, and a peer can stall a transfer
// indefinitely, yet the owner must regain its memory immediately when an operation times out or a
// region is unlinked. A driver therefore accesses the bytes only with the buffer locked, for one
// copy or one non-blocking system call, and revoke() needs only that lock.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <ulnet/buffers.hpp>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "runtime/delegate.hpp"
#include "runtime/spin_lock.hpp"

namespace ulnet::portals {

class TransferBuffer : base::Immovable {
 public:
  enum class Role : std::uint8_t { source, sink };

  /// Refers to `size` bytes of `memory` at `offset`. Call it before passing the buffer to a driver.
  void open(Role role, const ConstBuffers& memory, std::size_t offset, std::size_t size) {
    role_ = role;
    memory_ = memory;
    offset_ = offset;
    size_ = size;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Ends access to the memory. Thread-safe. Returns true if the transfer had started. A source in
  /// mid-transfer is replaced by a copy, so that its message is still sent completely.
  bool revoke();

  /// Resets a buffer that a driver has returned, for a resend. Returns true if the transfer had
  /// started.
  bool rewind() { return std::exchange(state_, State::waiting) != State::waiting; }

  // The remaining methods are for drivers, which must hold the lock while calling them.

  void lock() { lock_.lock(); }
  void unlock() { lock_.unlock(); }

  /// If true, the driver must not start sending from this buffer, and must discard data received
  /// for it.
  [[nodiscard]] bool is_revoked() const { return revoked_; }
  /// Records that part of the message has been or will be transmitted.
  void start() { state_ = State::started; }
  /// Records that the driver no longer accesses the memory.
  void finish() {
    state_ = State::finished;
    fence_.reset();
  }
  /// Like start(), for DMA. Until finish(), revoke() calls `fence` under the lock instead of making
  /// a copy, and `fence` must stop the device from accessing the memory.
  void start_on_device(runtime::Delegate fence) {
    start();
    fence_ = fence;
  }

  /// Calls `visit(std::span<std::byte>)` on each contiguous segment of [offset, offset + size),
  /// until it returns false. The bytes of a source must only be read.
  template <class Visit>
  void for_each_segment(std::size_t offset, std::size_t size, Visit visit) const {
    offset += offset_;
    for (std::size_t index = 0; size > 0; ++index) {
      const auto piece = memory_.piece(index);
      if (offset >= piece.size()) {
        offset -= piece.size();
        continue;
      }
      const std::size_t segment_size = std::min(size, piece.size() - offset);
      // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a sink's memory is mutable.
      if (!visit(std::span(const_cast<std::byte*>(piece.data()) + offset, segment_size))) return;
      offset = 0;
      size -= segment_size;
    }
  }

  /// Copies the whole source to `destination`.
  void read(std::byte* destination) const {
    for_each_segment(0, size_, [&destination](std::span<std::byte> segment) {
      std::memcpy(destination, segment.data(), segment.size());
      destination += segment.size();
      return true;
    });
  }

  /// Copies `bytes` to `offset` in a sink, truncated to size(). Does nothing after revoke().
  void write(std::size_t offset, std::span<const std::byte> bytes) {
    if (revoked_ || offset >= size_) return;
    for_each_segment(offset, std::min(bytes.size(), size_ - offset),
                     [&bytes](std::span<std::byte> segment) {
                       std::memmove(segment.data(), bytes.data(), segment.size());
                       bytes = bytes.subspan(segment.size());
                       return true;
                     });
  }

 private:
  enum class State : std::uint8_t { waiting, started, finished };

  ConstBuffers memory_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
  std::vector<std::byte> copy_;
  std::optional<runtime::Delegate> fence_;
  runtime::SpinLock lock_;
  Role role_ = Role::source;
  State state_ = State::waiting;
  bool revoked_ = false;
};

}  // namespace ulnet::portals
