// One worker's part of a service: its request buffers, and the exports that were created on it.
//
// All members belong to that worker, so serving a request takes no lock. A handle encodes the index
// of its worker, and the rare request that arrives on another worker is forwarded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <stop_token>

#include "base/object_cache.hpp"
#include "base/request_buffer_pool.hpp"
#include "rpc/server/export_table.hpp"
#include "rpc/server/reply_memory.hpp"
#include "rpc/server/request_scheduler.hpp"
#include "rpc/server/server.hpp"
#include "rpc/server/server_request.hpp"

namespace ulnet::rpc {

class Dispatcher {
 public:
  Dispatcher(Server& shared_server, Worker& owner);

  void open();
  /// Posts `on_closed` once no handler is running and no reply is being sent. Keeps
  /// `shutdown_token` while a pool thread may use the worker.
  void close(std::shared_ptr<void> shutdown_token, Callback<void()> on_closed);

  /// Removes the export. Its running requests fail with ENOTCONN.
  void evict(Export& client);

  // For ServerRequest.

  void recycle(ServerRequest& request);

  Server& server;
  Worker& worker;
  std::stop_source stop_source;
  const std::stop_token stop_token = stop_source.get_token();
  AdaptiveTimeout service_time{Seconds{1}};
  ReplyMemory reply_memory{server.options.reply_memory_bytes};
  RequestScheduler scheduler{server, worker, reply_memory};
  /// Like Export::unsent_bytes, for the replies to peers that have no export.
  std::size_t unsent_bytes = 0;

 private:
  void on_request_received(const Origin& origin, Bytes bytes);
  void forward_request(Dispatcher& owner, const Origin& origin, const Message& message,
                       Bytes bytes);
  void handle_connect(const Origin& origin, const Message& message);
  /// Returns further `op_flags` for the reply.
  [[nodiscard]] Result<std::uint32_t> admit_client(Export& client, const Origin& origin,
                                                   Features& features) const;
  void handle_request(Export& client, const Origin& origin, const Message& message, Bytes bytes);
  void handle_builtin_request(Export& client, const Origin& origin, const Message& message);
  ServerRequest& create_request(const Origin& origin, const Message& message,
                                Export* client = nullptr);
  /// Replies to a request that has not been matched with its handler.
  void refuse_request(const Origin& origin, const Message& message, int error_number);

  /// One for each request portal.
  std::list<base::RequestBufferPool> buffer_pools_;
  /// Reused, because zeroing a Message costs more than parsing into it.
  Message received_message_;
  base::ObjectCache<ServerRequest> requests_;
  ExportTable exports_;
  Callback<void()> on_closed_;
};

}  // namespace ulnet::rpc
