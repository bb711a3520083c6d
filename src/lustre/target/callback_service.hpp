// Receives the requests that targets send to their clients, on portal 15.
//
// Each worker that has a client posts request buffers. A node delivers a request to the buffers of
// any of its workers, so a table for the whole process finds the client by its cookie, and the
// request moves to that client's worker.
#pragma once

#include <cstdint>
#include <memory>
#include <ulnet/callback.hpp>
#include <ulnet/worker.hpp>

#include "base/immovable.hpp"
#include "base/request_buffer_pool.hpp"
#include "lustre/target/incoming_call.hpp"

namespace ulnet::lustre {

/// While it exists, the requests for `cookie` go to `handler`. Construct and destroy it on
/// `worker`, but not from a handler.
class CallbackRegistration : base::Immovable {
 public:
  using Handler = Callback<void(IncomingCall&)>;

  /// `cookie` is the one that the client sends in CONNECT. `handler` must outlive this object;
  /// while it is empty, requests are answered with EINVAL, as for an unknown lock.
  CallbackRegistration(Worker& worker, std::uint64_t cookie, Handler& handler);
  ~CallbackRegistration();

 private:
  std::uint64_t cookie_;
  std::shared_ptr<base::RequestBufferPool> buffers_;
};

}  // namespace ulnet::lustre
