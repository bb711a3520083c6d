// Receives the requests of one portal on one worker.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <ulnet/callback.hpp>
#include <ulnet/worker.hpp>
#include <utility>

#include "base/request_buffer_pool.hpp"
#include "selftest/codec.hpp"
#include "selftest/resources.hpp"

namespace ulnet::selftest {

/// The source and destination of a request. A kernel accepts replies and bulk only between this
/// pair of NIDs.
struct ReplyAddress {
  [[nodiscard]] Remote make_remote(std::uint64_t id) const {
    return {.peer = peer, .portal = reply_portal, .match_bits = id, .source = local_nid};
  }

  ProcessId peer;
  Nid local_nid;
};

/// An undecoded request. `bytes` is valid until the handler returns.
struct ReceivedRequest {
  /// Returns nullopt unless this is a well-formed `Request` sent to `Request::service`.
  template <class Request>
  [[nodiscard]] std::optional<Received<Request>> decode_as() const {
    if (service != std::to_underlying(Request::service)) return std::nullopt;
    return decode<Request>(bytes, Request::type);
  }

  ReplyAddress reply_address;
  std::uint64_t service = 0;
  std::span<const std::byte> bytes;
};

/// Counts the requests that arrive on a portal and passes them to a handler. Must be constructed,
/// used and destroyed on its worker.
class RequestReceiver {
 public:
  /// Returns false if the request is dropped without a reply.
  using Handler = Callback<bool(const ReceivedRequest&)>;

  RequestReceiver(Worker& worker, Portal portal, WorkerState& worker_state, Handler handler);

  void close() { buffer_pool_.close(); }

 private:
  void on_request_received(const Event& event, std::span<const std::byte> bytes);

  WorkerState& worker_state_;
  Handler handler_;
  base::RequestBufferPool buffer_pool_;
};

}  // namespace ulnet::selftest
