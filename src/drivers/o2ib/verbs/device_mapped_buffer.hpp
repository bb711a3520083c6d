// A transfer buffer mapped for an RDMA device.
//
// A sink is exposed to the peer through a type 2 memory window, which is valid for one queue pair
// only, or else through its own registration. Both cover exactly the bytes of the sink. A sink that
// one key cannot cover, or that is cheaper to copy than to register, uses a pooled bounce buffer.
//
// A source grants no remote access. Its large segments are sent zero-copy. Small segments, and
// those that cannot be registered, are copied through the connection's send ring. A source
// therefore never waits for lockable memory, and two nodes whose sinks use all of their lockable
// memory cannot deadlock.
#pragma once

#include <cstddef>
#include <span>
#include <ulnet/buffer_pool.hpp>
#include <vector>

#include "drivers/o2ib/channel.hpp"
#include "drivers/o2ib/verbs/registration_cache.hpp"

namespace ulnet::o2ib {

class QueuePair;

class DeviceMappedBuffer final : public MappedBuffer {
 public:
  DeviceMappedBuffer(QueuePair& queue_pair, portals::TransferBuffer& transfer_buffer)
      : queue_pair_(queue_pair), transfer_buffer_(transfer_buffer) {}

  Result<RemoteAddress> enable_remote_write(std::size_t size, std::uint64_t cookie) override;
  std::optional<WorkRequestId> disable_remote_write() override;
  std::optional<std::size_t> write(std::size_t offset, std::size_t size,
                                   RemoteAddress destination) override;
  [[nodiscard]] bool is_zero_copy() const override { return last_wr_id_ != 0; }
  void unmap(bool is_filled) override;

 private:
  [[nodiscard]] std::span<std::byte> get_contiguous_sink(std::size_t size) const;
  [[nodiscard]] Registration register_sink(std::span<std::byte> bytes) const;
  const ibv_mr* register_source(std::span<std::byte> segment);
  Result<RemoteAddress> bind_sink(std::span<std::byte> bytes);
  void fence_device_access();

  QueuePair& queue_pair_;
  portals::TransferBuffer& transfer_buffer_;

  // Guarded by the lock of `transfer_buffer_`, because fence_device_access() may run on any thread.
  Registration registration_;
  /// The registrations of a scattered source's earlier segments.
  std::vector<Registration> previous_registrations_;
  Window window_;
  std::uint32_t key_ = 0;
  WorkRequestId bind_id_ = 0;
  /// The last work request that accesses the memory. Zero for a sink that is still writable.
  WorkRequestId last_wr_id_ = 0;
  /// A sink's cookie, until the session has read the DONE message.
  std::optional<std::uint64_t> awaited_cookie_;

  PooledBuffer bounce_buffer_;
};

}  // namespace ulnet::o2ib
