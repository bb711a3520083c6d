// Calls from a server to a connected client, such as lock callbacks. Lustre's reverse import.
#pragma once

#include <cstdint>
#include <stop_token>
#include <ulnet/task.hpp>

#include "rpc/server/export_table.hpp"

namespace ulnet::rpc {

struct ReverseCall {
  /// Names both portals.
  Method<> method;
  /// The server's role; see Protocol::role.
  std::uint8_t role = 0;
  Xid xid = 0;
  /// Holds the request's contents.
  MessageBuffer message{};
  Instant deadline{};
  std::stop_token stop{};
};

/// Resends the request, to the client's latest address, until it is answered. Returns the status of
/// the reply, or fails with Errc::timed_out or Errc::cancelled.
Task<Result<std::int32_t>> call_client(Worker& worker, boost::intrusive_ptr<Export> client,
                                       ReverseCall call);

}  // namespace ulnet::rpc
