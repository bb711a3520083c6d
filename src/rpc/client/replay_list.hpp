// The requests that a target would lose in a crash, which the client then sends again.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <ulnet/callback.hpp>
#include <ulnet/rpc/method.hpp>

#include "base/immovable.hpp"
#include "rpc/client/reply_message.hpp"
#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

class ReplayList;

/// A request that has been answered with a transno. It may be created before its call, so that the
/// caller can refer to it.
struct ReplayEntry {
  MessageBuffer message;
  /// The owner has written `message`, which replaces the call's own from the next attempt on.
  bool is_rewritten = false;
  /// Stays in the list after the target has committed it.
  bool is_pinned = false;
  Callback<void(const ReplyMessage&)> on_replayed;

  Method<> method;
  Xid xid = 0;
  std::uint16_t tag = 0;
  Transno transno = 0;
  decltype(Body::pre_versions) pre_versions{};
  ConstBuffers bulk;
  std::uint32_t bulk_page_offset = 0;
  std::shared_ptr<const void> bulk_owner;
  /// Null unless the entry is in a list.
  ReplayList* list = nullptr;
};

class ReplayList : base::Immovable {
 public:
  ~ReplayList() { clear(); }

  /// Does nothing if `entry` is committed and not pinned.
  void insert(const std::shared_ptr<ReplayEntry>& entry);
  void erase(ReplayEntry& entry);
  /// Does nothing if `entry` is pinned.
  void erase_if_committed(ReplayEntry& entry);
  /// Removes the entries up to `last_committed` that are not pinned.
  void record_commit(Transno last_committed) {
    if (last_committed > last_committed_) set_last_committed(last_committed);
  }
  /// Like record_commit(), but for a new export, whose value may be lower than the old one's.
  void set_last_committed(Transno last_committed);
  void clear();

  [[nodiscard]] bool is_empty() const { return entries_.empty(); }
  /// Returns the entry with the lowest transno above `transno`, or null.
  [[nodiscard]] std::shared_ptr<ReplayEntry> find_next(Transno transno) const;

 private:
  std::map<Transno, std::shared_ptr<ReplayEntry>> entries_;
  Transno last_committed_ = 0;
};

}  // namespace ulnet::rpc
