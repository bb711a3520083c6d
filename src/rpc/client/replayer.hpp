// Sends an import's kept requests and its locks to a target that has restarted.
//
// These requests have `last_xid` 0. A new export therefore acknowledges no XID until its recovery
// has ended, and so accepts the old XIDs of replays and resends. Belongs to the import's worker.
#pragma once

#include <optional>
#include <ulnet/task.hpp>

#include "rpc/client/import_listener.hpp"
#include "rpc/client/replay_list.hpp"
#include "rpc/client/request_queue.hpp"

namespace ulnet::rpc {

class Replayer {
 public:
  /// `connection` is the import's current one.
  Replayer(RequestQueue& queue, const ReplayList& list, const ConnectionParameters& connection)
      : queue_(queue), list_(list), connection_(connection) {}

  /// Makes replay_requests() start from the first request.
  void rewind();
  /// Sends the requests one at a time, in transno order. After a failure, the next call continues
  /// with the request that got no reply.
  Task<Result<void>> replay_requests();
  /// Fails if any of the listener's requests got no reply.
  Task<Result<void>> replay_locks(ImportListener& listener);
  /// Fails without sending anything, except during replay_locks(): a server asserts on a lock
  /// replay that follows the final ping.
  Task<Result<ReplyMessage>> send_lock_replay(Method<> method, Contents contents,
                                              const CallExtension& extension);
  /// Makes further replays fail with `error`.
  void close(Error error) { close_error_ = std::move(error); }

 private:
  Task<Result<ReplyMessage>> send(ClientRequest& request, Method<> method,
                                  const CallExtension& extension, std::uint32_t flags);

  RequestQueue& queue_;
  const ReplayList& list_;
  const ConnectionParameters& connection_;

  Transno last_replayed_ = 0;
  /// The request after `last_replayed_` has been sent to this export before.
  bool is_resend_ = false;
  bool is_replaying_locks_ = false;
  std::optional<Error> lock_replay_error_;
  std::optional<Error> close_error_;
};

}  // namespace ulnet::rpc
