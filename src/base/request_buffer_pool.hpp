#pragma once

#include <cstddef>
#include <span>
#include <ulnet/callback.hpp>
#include <ulnet/region.hpp>
#include <ulnet/worker.hpp>
#include <vector>

#include "base/immovable.hpp"

namespace ulnet::base {

/// Keeps request buffers posted on one portal, like the request buffer descriptors of a PtlRPC
/// service. A buffer accepts PUTs with any match bits from any peer, appends them, and is posted
/// again when it is full and its last request has been handled.
///
/// Construct, use and destroy the pool on its worker.
class RequestBufferPool : Immovable {
 public:
  struct Options {
    Portal portal = 0;
    /// Use several, because a sender that stalls in mid-message delays the reuse of its buffer.
    std::size_t buffer_count = 0;
    /// At least `max_request_bytes`.
    std::size_t buffer_bytes = 0;
    std::size_t max_request_bytes = 0;
    /// Whether a request larger than `max_request_bytes` is truncated instead of dropped.
    bool truncate = false;
  };

  /// Called for each request, including failed ones (`event.error`). `request` is valid until it
  /// returns. It may call close(), but must not destroy the pool.
  using Handler = Callback<void(const Event& event, std::span<const std::byte> request)>;

  RequestBufferPool(Worker& worker, const Options& options, Handler handler);

  /// Posts the buffers. Fails if the options are invalid or the node is stopping.
  Result<void> open();
  /// Unlinks the buffers, as the destructor does. The handler is not called again.
  void close();

 private:
  struct Buffer {
    std::vector<std::byte> memory;
    Region region;
  };

  Result<void> post_buffer(Buffer& buffer);

  Worker& worker_;
  Options options_;
  Handler handler_;
  bool is_open_ = false;
  std::vector<Buffer> buffers_;
};

}  // namespace ulnet::base
