#include "drivers/o2ib/verbs/device_mapped_buffer.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "drivers/o2ib/verbs/queue_pair.hpp"
#include "runtime/slabs.hpp"

namespace ulnet::o2ib {
namespace {

using Coverage = RegistrationCache::Coverage;

/// Below this size, copying costs less than registering.
constexpr std::size_t min_registration_bytes = std::size_t{64} << 10U;
/// Below these sizes, copying pooled memory costs less than holding the buffer until a completion,
/// or than one work request per segment.
constexpr std::size_t min_zero_copy_source_bytes = std::size_t{16} << 10U;
constexpr std::size_t min_zero_copy_segment_bytes = 2048;

bool contains_range(const Registration& registration, std::span<const std::byte> bytes) {
  if (!registration) return false;
  const auto* const start = static_cast<const std::byte*>(registration->addr);
  return std::less_equal()(start, bytes.data()) &&
         std::less_equal()(bytes.data() + bytes.size(), start + registration->length);
}

}  // namespace

// Sinks.

Result<RemoteAddress> DeviceMappedBuffer::enable_remote_write(std::size_t size,
                                                              std::uint64_t cookie) {
  const std::lock_guard lock(transfer_buffer_);
  if (transfer_buffer_.is_revoked()) {
    return fail(Errc::cancelled, "the sink buffer was revoked before the transfer");
  }
  if (MemlockPriority::is_active()) return fail(Errc::busy, {});

  awaited_cookie_ = cookie;
  std::span<std::byte> bytes = get_contiguous_sink(size);
  const bool should_copy = queue_pair_.domain_->capabilities.has_memory_windows &&
                           size < min_registration_bytes && runtime::find_slab(bytes).empty();
  errno = 0;
  if (!bytes.empty() && !should_copy) registration_ = register_sink(bytes);
  // Some memory cannot be registered at all, such as a mapped file.
  if (!registration_ && errno != ENOMEM) {
    bounce_buffer_ = PooledBuffer(size);
    bytes = bounce_buffer_.bytes();
    registration_ = register_sink(bytes);
    // Prevents a leak of stale pool data if the peer reports completion without writing.
    if (registration_) std::ranges::fill(bytes, std::byte{});
  }
  if (registration_) return bind_sink(bytes);

  const int error_number = errno;
  bounce_buffer_ = {};
  Error error = make_registration_error(size, error_number);
  const bool fits_memlock_limit =
      size + queue_pair_.memory_registration_->length < get_memlock_limit();
  if (error_number == ENOMEM && fits_memlock_limit) error.code = Errc::busy;
  return fail(std::move(error));
}

/// Returns an empty span if the sink is not contiguous.
std::span<std::byte> DeviceMappedBuffer::get_contiguous_sink(std::size_t size) const {
  std::span<std::byte> contiguous;
  transfer_buffer_.for_each_segment(0, size, [&contiguous](std::span<std::byte> segment) {
    if (!contiguous.empty() && contiguous.data() + contiguous.size() != segment.data()) {
      return false;
    }
    contiguous = {segment.data() - contiguous.size(), contiguous.size() + segment.size()};
    return true;
  });
  return contiguous.size() == size ? contiguous : std::span<std::byte>();
}

Registration DeviceMappedBuffer::register_sink(std::span<std::byte> bytes) const {
  RegistrationCache& cache = queue_pair_.domain_->get_registration_cache();
  base::Counter& registration_count = queue_pair_.counters_.registrations;
  const Capabilities& device = queue_pair_.domain_->capabilities;
  if (!device.has_memory_windows) {
    return cache.register_memory(bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
                                 registration_count);
  }
  Registration registration = cache.get_or_register(
      bytes, device.checks_window_bounds ? Coverage::at_least : Coverage::exact,
      registration_count);
  return registration ? registration
                      : cache.register_memory(bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
                                              registration_count);
}

Result<RemoteAddress> DeviceMappedBuffer::bind_sink(std::span<std::byte> bytes) {
  key_ = registration_->rkey;
  if (queue_pair_.domain_->capabilities.has_memory_windows) {
    std::vector<Window>& free_windows = queue_pair_.free_windows_;
    if (free_windows.empty()) {
      window_.reset(ibv_alloc_mw(&queue_pair_.domain_->get_protection_domain(), IBV_MW_TYPE_2));
      if (!window_) return fail(make_rdma_error("allocate an RDMA memory window"));
    } else {
      window_ = std::move(free_windows.back());
      free_windows.pop_back();
    }
    key_ = ibv_inc_rkey(window_->rkey);
    queue_pair_.bind_window(*window_, key_, *registration_, bytes);
    bind_id_ = queue_pair_.issued_id_;
  }
  if (bounce_buffer_.size() == 0) {
    transfer_buffer_.start_on_device(
        runtime::Delegate::bind<&DeviceMappedBuffer::fence_device_access>(this));
  }
  return RemoteAddress{.key = key_, .address = reinterpret_cast<std::uintptr_t>(bytes.data())};
}

std::optional<WorkRequestId> DeviceMappedBuffer::disable_remote_write() {
  const std::lock_guard lock(transfer_buffer_);
  awaited_cookie_.reset();
  if (!window_) return 0;  // unmap() deregisters the memory.
  if (!queue_pair_.has_free_entries()) return std::nullopt;
  // Not updated earlier, because the provider library reads the old key when the bind is posted.
  window_->rkey = key_;
  queue_pair_.invalidate_key(key_);
  return last_wr_id_ = queue_pair_.request_completion();
}

// Sources.

std::optional<std::size_t> DeviceMappedBuffer::write(std::size_t offset, std::size_t size,
                                                     RemoteAddress destination) {
  const std::lock_guard lock(transfer_buffer_);
  if (transfer_buffer_.is_revoked()) return std::nullopt;
  std::size_t total_queued = 0;
  transfer_buffer_.for_each_segment(offset, size, [&](std::span<std::byte> segment) {
    if (!queue_pair_.has_free_entries()) return false;
    const RemoteAddress remote{.key = destination.key,
                               .address = destination.address + total_queued};
    std::size_t queued = 0;
    if (const ibv_mr* const region = register_source(segment)) {
      queued = queue_pair_.write(segment, *region, remote);
      last_wr_id_ = queue_pair_.issued_id_;
      transfer_buffer_.start_on_device(
          runtime::Delegate::bind<&DeviceMappedBuffer::fence_device_access>(this));
    } else {
      queued = queue_pair_.write_copy(segment, remote);
    }
    total_queued += queued;
    return queued == segment.size();
  });
  return total_queued;
}

/// Returns null if `segment` must be copied.
const ibv_mr* DeviceMappedBuffer::register_source(std::span<std::byte> segment) {
  if (transfer_buffer_.size() < min_zero_copy_source_bytes ||
      segment.size() < min_zero_copy_segment_bytes) {
    return nullptr;
  }
  if (contains_range(registration_, segment)) return registration_.get();
  if (MemlockPriority::is_active()) return nullptr;
  RegistrationCache& cache = queue_pair_.domain_->get_registration_cache();
  Registration registration =
      cache.get_or_register(segment, Coverage::at_least, queue_pair_.counters_.registrations);
  if (!registration && segment.size() >= min_registration_bytes) {
    registration = cache.register_memory(segment, 0, queue_pair_.counters_.registrations);
  }
  if (!registration) return nullptr;
  if (registration_) previous_registrations_.push_back(std::move(registration_));
  registration_ = std::move(registration);
  return registration_.get();
}

// Teardown.

/// Called when the application revokes the buffer. A transfer can be aborted only by halting the
/// queue pair, which fails the connection's other transfers, so this first waits for it to end.
void DeviceMappedBuffer::fence_device_access() {
  if (last_wr_id_ != 0) {
    queue_pair_.wait_for_completion(last_wr_id_);
    if (!queue_pair_.is_halted()) return;
  } else if (awaited_cookie_) {
    queue_pair_.wait_for_done_message(*awaited_cookie_, bind_id_);
  }
  // Destroying the window or the registration invalidates the peer's key.
  window_.reset();
  registration_.reset();
  previous_registrations_.clear();
}

void DeviceMappedBuffer::unmap(bool is_filled) {
  {
    const std::lock_guard lock(transfer_buffer_);
    if (window_ && last_wr_id_ != 0 && last_wr_id_ <= queue_pair_.get_completed_id()) {
      queue_pair_.free_windows_.push_back(std::move(window_));
    }
    window_.reset();
    registration_.reset();
    previous_registrations_.clear();
    if (is_filled) transfer_buffer_.write(0, bounce_buffer_.bytes());
    transfer_buffer_.finish();
  }
  queue_pair_.mapped_buffers_.recycle(*this);
}

}  // namespace ulnet::o2ib
