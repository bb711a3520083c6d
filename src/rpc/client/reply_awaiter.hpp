#pragma once

#include <coroutine>
#include <utility>

#include "base/immovable.hpp"
#include "rpc/client/client_request.hpp"

namespace ulnet::rpc {

/// Awaits a request that has a CallExtension. Pass make_handler() to the request, and then await
/// this object before the next suspension.
class ReplyAwaiter : base::Immovable {
 public:
  detail::ReplyHandler make_handler(ClientRequest& request) {
    return [this, &request](const Result<Received>& reply) {
      result_ = reply.transform([&](const Received& /*buffers*/) { return request.take_reply(); });
      continuation_.resume();
    };
  }

  [[nodiscard]] bool await_ready() const { return false; }
  void await_suspend(std::coroutine_handle<> continuation) { continuation_ = continuation; }
  Result<ReplyMessage> await_resume() { return std::move(result_); }

 private:
  std::coroutine_handle<> continuation_;
  Result<ReplyMessage> result_;
};

}  // namespace ulnet::rpc
