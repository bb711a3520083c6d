#include "base/request_buffer_pool.hpp"

#include <cstdint>
#include <tuple>
#include <utility>

namespace ulnet::base {

RequestBufferPool::RequestBufferPool(Worker& worker, const Options& options, Handler handler)
    : worker_(worker),
      options_(options),
      handler_(std::move(handler)),
      buffers_(options.buffer_count) {
  for (Buffer& buffer : buffers_) buffer.memory.resize(options.buffer_bytes);
}

Result<void> RequestBufferPool::open() {
  is_open_ = true;
  for (Buffer& buffer : buffers_) {
    if (auto posted = post_buffer(buffer); !posted) return posted;
  }
  return {};
}

void RequestBufferPool::close() {
  is_open_ = false;
  for (Buffer& buffer : buffers_) buffer.region.unlink();
}

Result<void> RequestBufferPool::post_buffer(Buffer& buffer) {
  const Exposure exposure{.portal = options_.portal,
                          .ignore_bits = ~std::uint64_t{0},
                          .placement = Placement::append,
                          .max_size = options_.max_request_bytes,
                          .truncate = options_.truncate};
  const auto on_event = [this, &buffer](const Event& event) {
    handler_(event, std::span(buffer.memory).subspan(event.offset, event.size_bytes));
    // Posting again fails only if the node is stopping.
    if (event.unlinked && is_open_) std::ignore = post_buffer(buffer);
  };
  auto region = worker_.expose(buffer.memory, exposure, on_event);
  if (!region) return fail(std::move(region.error()));
  buffer.region = std::move(*region);
  return {};
}

}  // namespace ulnet::base
