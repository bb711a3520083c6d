// Bounds the memory of one dispatcher's replies, without dropping one that its client may lack.
//
// A small reply is sent at once, and cached until `last_xid` acknowledges it. A large one, or any
// reply once the cache is full, is pending until an LNet ACK confirms its delivery, and only then
// may it be evicted. While a client has too many pending replies, its requests wait.
#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "base/list.hpp"
#include "rpc/server/export_table.hpp"
#include "rpc/server/server_request.hpp"

namespace ulnet::rpc {

class ReplyMemory {
 public:
  /// The cache and the pending replies may each use `limit_bytes`.
  explicit ReplyMemory(std::size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  /// Returns true if the reply of `request` must be pending until its delivery is confirmed.
  [[nodiscard]] bool needs_confirmation(const ServerRequest& request) const {
    return request.get_reply_size() >= large_message_bytes ||
           request.get_export().unsent_bytes > limit_bytes_ / 2 ||
           (get_bytes(ReplyState::cached) >= limit_bytes_ && !request.get_method().repeatable);
  }

  /// A client may hold no more than remains free, so stopped clients cannot exhaust the memory.
  [[nodiscard]] bool has_space_for(const Export& client) const {
    return client.pending_reply_bytes == 0 ||
           client.pending_reply_bytes + get_bytes(ReplyState::pending) < limit_bytes_;
  }

  /// Accounts for the reply of `request` in `state`, and evicts delivered replies if necessary.
  void add(ServerRequest& request, ReplyState state) {
    bytes_[std::to_underlying(state)] += request.get_memory_size();
    if (state == ReplyState::pending) {
      request.get_export().pending_reply_bytes += request.get_memory_size();
      return;
    }
    if (state == ReplyState::delivered) delivered_replies_.push_back(request);
    while (!delivered_replies_.empty() &&
           get_bytes(ReplyState::cached) + get_bytes(ReplyState::delivered) > limit_bytes_) {
      ServerRequest& oldest = delivered_replies_.front();
      oldest.get_export().finished_xids.insert(oldest.get_xid());
      oldest.abandon();
    }
  }

  void remove(ServerRequest& request, ReplyState state) {
    bytes_[std::to_underlying(state)] -= request.get_memory_size();
    if (state == ReplyState::pending) {
      request.get_export().pending_reply_bytes -= request.get_memory_size();
    } else if (state == ReplyState::delivered) {
      request.base::Hook<ReplyAgeTag>::unlink();
    }
  }

 private:
  [[nodiscard]] std::size_t get_bytes(ReplyState state) const {
    return bytes_[std::to_underlying(state)];
  }

  const std::size_t limit_bytes_;
  /// By ReplyState.
  std::array<std::size_t, 4> bytes_{};
  /// Oldest first.
  base::List<ServerRequest, ReplyAgeTag> delivered_replies_;
};

}  // namespace ulnet::rpc
