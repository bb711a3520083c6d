// Decides when the retained requests of one dispatcher run, so that no client can use up the
// handler slots, reply memory or pool threads that the others need.
//
// A request that cannot run yet waits in a backlog of its export, and gets early replies. Belongs
// to the dispatcher's worker.
#pragma once

#include <cstddef>
#include <memory>
#include <ulnet/worker.hpp>

#include "rpc/server/export_table.hpp"
#include "rpc/server/reply_memory.hpp"
#include "rpc/server/server.hpp"

namespace ulnet::rpc {

class RequestScheduler {
 public:
  RequestScheduler(Server& server, Worker& worker, const ReplyMemory& reply_memory)
      : server_(server), worker_(worker), reply_memory_(reply_memory) {}

  /// Returns true if a new request must wait until `client` has received more of its replies.
  [[nodiscard]] bool must_wait(const Export& client, const Method<>& method) const {
    return (!client.reply_backlog.empty() || !reply_memory_.has_space_for(client)) &&
           !method.urgent;
  }
  /// Returns true if `client` may take one more of the `max_running` slots.
  [[nodiscard]] bool has_slot_for(const Export& client, const Method<>& method) const;

  /// Takes a slot, and runs `request` or adds it to a backlog.
  void submit(ServerRequest& request);
  /// Frees the slot of a request that has finished, or was abandoned before it ran.
  void release(ServerRequest& request);
  /// Posts a job that runs as much of the backlogs of `client` as the limits allow.
  void resume(Export& client);

  /// Keeps `token` for as long as a request is on the thread pool.
  void hold_while_pool_is_busy(std::shared_ptr<void> token);

 private:
  [[nodiscard]] bool has_pool_thread_for(const Export& client) const;
  void start_or_wait_for_pool(ServerRequest& request);
  void submit_to_pool(ServerRequest& request);

  Server& server_;
  Worker& worker_;
  const ReplyMemory& reply_memory_;
  std::size_t slot_count_ = 0;
  /// The requests of one loop iteration.
  ThreadPool::Batch pool_batch_;
  bool is_batch_posted_ = false;
  std::size_t pool_request_count_ = 0;
  std::shared_ptr<void> pool_token_;
};

}  // namespace ulnet::rpc
