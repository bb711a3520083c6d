// A request to a target, and the handlers that serve requests.
#pragma once

#include <cstdint>
#include <format>
#include <string_view>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/intent.hpp"
#include "lustre/wire/statfs.hpp"
#include "memfs/cluster_state.hpp"

namespace ulnet::memfs {

struct Request {
  /// Records a trap if the request is malformed.
  template <class Contents>
  [[nodiscard]] Result<Contents> decode() const {
    Result<Contents> contents = rpc::detail::decode<Contents>(call.get_contents());
    if (!contents) return trap(std::format("a malformed request: {}", contents.error().message));
    return contents;
  }

  /// For `co_return request.reply(...)`. `status` is a count, or a negative errno.
  template <class Contents>
  Result<void> reply(const Contents& contents, std::int32_t status = 0) {
    call.write_reply(rpc::Contents(contents),
                     {.status = status, .transno = transno, .last_committed = target.last_transno});
    return {};
  }

  /// Records that the request would harm a real server, and returns EPROTO.
  [[nodiscard]] std::unexpected<Error> trap(std::string_view description) const;
  [[nodiscard]] bool is_replay() const { return (call.get_body().flags & rpc::Body::replay) != 0; }
  /// For an open or close: checks the tag, and assigns `transno`.
  void start_transaction();

  /// Waits for a lock of the server. Fails if the client has been removed meanwhile.
  [[nodiscard]] Task<Result<LocalLock>> acquire_lock(Result<lustre::LockScope> scope,
                                                     LockMode mode) const;
  /// Sends bulk data.
  [[nodiscard]] Task<Result<void>> push(rpc::TransferMemory memory) const;

  ClusterState& cluster;
  rpc::ServerRequest& call;
  Client& client;
  TargetServer& target;
  bool should_corrupt_bulk = false;
  rpc::Transno transno = 0;
};

/// A handler replies, or returns an error whose errno becomes the status of an empty reply.
using RequestHandler = Task<Result<void>>(Request& request);

void add_request_handlers(ClusterState& cluster, rpc::Server& server);

// mgs_requests.cpp
RequestHandler handle_open_log, handle_read_log_header, handle_read_log_block,
    handle_read_nid_table;
// lock_requests.cpp
RequestHandler handle_enqueue, handle_cancel;
// mdt_requests.cpp
RequestHandler handle_get_root, handle_getattr, handle_getattr_by_name, handle_get_xattr,
    handle_read_pages, handle_close, handle_sync_inode, handle_restore, handle_modification,
    handle_allocate_sequence, handle_look_up_sequence;
// object_requests.cpp
RequestHandler handle_statfs, handle_object_getattr, handle_read, handle_seek, handle_sync_object;

/// intent_requests.cpp. Serves the enqueue of `lock`, which is valid for an MDT.
Task<Result<void>> handle_intent(Request& request, lustre::Intent intent, lustre::LockScope scope,
                                 const lustre::LockRequest& lock);

// Parts of replies.

/// Describes `lock` as the result of an enqueue for `requested`.
void set_reply_lock(lustre::LockReply& reply, const Lock& lock,
                    const lustre::LockDescriptor& requested);
/// Returns a lock if one is available, or if the request is no glimpse and so may wait.
const Lock* enqueue_lock(Request& request, lustre::LockScope scope, const lustre::LockRequest& lock,
                         bool is_glimpse);

}  // namespace ulnet::memfs
