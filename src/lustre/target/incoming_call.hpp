// A request that a target sends to its client, such as a lock callback.
#pragma once

#include <cstdint>
#include <ulnet/worker.hpp>

#include "rpc/wire/message.hpp"

namespace ulnet::lustre {

/// Valid, like views of its buffers, only until its handler returns. The handler must call reply()
/// exactly once before that. Targets resend callbacks, so expect duplicates.
class IncomingCall {
 public:
  IncomingCall(Worker& worker, const Remote& reply_address, const rpc::Message& request)
      : worker_(worker), reply_address_(reply_address), request_(request) {}

  [[nodiscard]] std::uint32_t get_opcode() const { return request_.body.opcode; }
  template <class Request>
  [[nodiscard]] Result<Request> decode() const {
    return rpc::detail::decode<Request>(request_.contents);
  }

  /// `status` is 0 or a negative errno.
  template <class Reply = rpc::Nothing>
  void reply(int status, const Reply& contents = {}) {
    send_reply(status, rpc::Contents(contents));
  }

 private:
  void send_reply(int status, const rpc::Contents& contents);

  Worker& worker_;
  Remote reply_address_;
  const rpc::Message& request_;
};

}  // namespace ulnet::lustre
