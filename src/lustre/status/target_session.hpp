// A short-lived connection to a target, which leaves no export on the server.
#pragma once

#include <ulnet/rpc/client.hpp>
#include <ulnet/task.hpp>

#include "lustre/status/deadline.hpp"
#include "lustre/wire/target.hpp"

namespace ulnet::lustre {

/// Returns the options for a read-only client of `target`. A standby server logs an error for each
/// connect request, so the NIDs of `current_host` come first.
rpc::ClientOptions make_client_options(const Target& target);

/// Use only on `worker`, and always co_await disconnect().
class TargetSession {
 public:
  TargetSession(Worker& worker, const Target& target, Deadline deadline);

  /// Returns options whose timeout leaves time to disconnect before the deadline.
  [[nodiscard]] rpc::CallOptions get_call_options() const;
  Task<Result<rpc::Connection>> connect();
  Task<> disconnect();

  [[nodiscard]] rpc::Client& get_client() { return client_; }

 private:
  Worker& worker_;
  Deadline deadline_;
  Instant call_deadline_;
  rpc::Client client_;
};

}  // namespace ulnet::lustre
