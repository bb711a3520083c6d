// What the host of Lustre targets needs from a Server, beyond the public Service.
#pragma once

#include <cstdint>
#include <ulnet/rpc/service.hpp>

#include "base/immovable.hpp"
#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

struct Export;
struct Origin;

enum class RemovalCause : std::uint8_t {
  disconnect,
  /// The client has sent no request for ServiceOptions::evict_after.
  silence,
  /// By Dispatcher::evict(), a refused first connection, or the end of the server.
  local,
};

/// A Server that has a host runs on one worker, leaves pings to a handler, and transfers bulk data
/// only if the handler does.
class TargetHost : public base::Polymorphic {
 public:
  /// Replaces ServiceOptions::admit. Export::host_state is null at the first connection. Returns
  /// further `op_flags` for the reply.
  virtual Result<std::uint32_t> connect(Export& client, const Origin& origin,
                                        Features& features) = 0;
  virtual void on_export_removed(Export& client, RemovalCause cause) = 0;
};

/// The fields of a reply's body that a target sets.
struct ReplyFields {
  /// A count, or a negative errno. Unlike an Error, it keeps the reply's buffers.
  std::int32_t status = 0;
  Transno transno = 0;
  Transno last_committed = 0;
};

}  // namespace ulnet::rpc
