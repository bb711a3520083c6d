// The client side of a selftest RPC (srpc_client_rpc).
#pragma once

#include <coroutine>
#include <cstdint>
#include <optional>
#include <span>
#include <stop_token>
#include <ulnet/error.hpp>
#include <ulnet/timer.hpp>
#include <ulnet/worker.hpp>
#include <utility>

#include "selftest/codec.hpp"

namespace ulnet::selftest {

/// The bulk buffer of an RPC: the server GETs `source` or PUTs to `sink`. At most one is set.
struct Bulk {
  std::span<const std::byte> source{};
  std::span<std::byte> sink{};
};

/// Makes RPCs one after another, allocating nothing. It belongs to one worker.
///
///   Result<Received<PingReply>> reply = co_await call.send(peer, Ping{}, features);
class Call {
 public:
  /// `abort_token` cancels the RPC in flight. Its stop must be requested on `worker`. Unless
  /// `pinned_source` is the wildcard, requests use only the rail from that NID to the peer's.
  Call(Worker& worker, Duration timeout, std::stop_token abort_token = {},
       const Nid& pinned_source = {});
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  Call(Call&&) = delete;
  Call& operator=(Call&&) = delete;
  ~Call() = default;

  /// Starts an RPC. The result must be awaited immediately, and holds the reply whatever its
  /// status.
  template <class Request>
  [[nodiscard]] auto send(const ProcessId& peer, Request request, Features features,
                          const Bulk& bulk = {}) {
    request.reply_id = allocate_id();
    if constexpr (requires { request.bulk_id; }) request.bulk_id = request.reply_id + 1;
    encode(request_, Request::type, features, request);
    start(peer, Request::service, request.reply_id, bulk);
    return Awaiter<Request>{this};
  }

 private:
  template <class Request>
  struct Awaiter {
    using Reply = Request::Reply;

    [[nodiscard]] bool await_ready() const { return false; }
    void await_suspend(std::coroutine_handle<> continuation) const {
      call->continuation_ = continuation;
    }
    [[nodiscard]] Result<Received<Reply>> await_resume() const {
      if (call->error_) return fail(std::move(*call->error_));
      if (auto reply = decode<Reply>(call->reply_, Request::type + 1)) return *reply;
      return fail(call->make_malformed_reply_error());
    }

    Call* call;
  };

  struct AbortCallback {
    void operator()() const;
    Call* call;
  };

  std::uint64_t allocate_id();
  void start(const ProcessId& peer, ServiceId service, std::uint64_t id, const Bulk& bulk);
  void on_request_sent(Result<Transferred> result);
  void on_reply_received(const Event& event);
  void on_bulk_transferred(const Event& event);
  void on_deadline();
  void fail_call(Error error);
  void finish_if_done();
  [[nodiscard]] Error make_malformed_reply_error() const;

  Worker& worker_;
  Duration timeout_;
  std::stop_token abort_token_;
  Nid pinned_source_;
  std::uint64_t first_id_;
  std::uint64_t id_offset_ = 0;

  Nid peer_;
  Message request_{};
  Message reply_{};
  std::size_t bulk_bytes_ = 0;
  // The RPC completes when the send has completed and both regions are unlinked, in any order.
  bool is_sending_ = false;
  Region reply_region_;
  Region bulk_region_;
  std::optional<Error> error_;
  std::coroutine_handle<> continuation_;
  Timer deadline_timer_;
  std::stop_callback<AbortCallback> on_abort_;
};

/// Returns a description of `status` for error messages.
std::string to_string(Status status);

}  // namespace ulnet::selftest
