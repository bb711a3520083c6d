// The options of a call that only the file system client uses, and that the public API omits.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ulnet/buffers.hpp>

#include "rpc/client/replay_list.hpp"
#include "rpc/wire/message.hpp"

namespace ulnet::rpc {

/// An MDT saves the reply to each modifying request under its tag, and limits their number.
enum class Slot : std::uint8_t {
  none,
  modifying,
  /// Like `modifying`, but one close may exceed the limit, because other requests may wait for it.
  close,
};

/// `pb_uid` and `pb_gid`.
struct UserIds {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
};

/// Must stay valid until its call completes. The completion of such a call also succeeds for a
/// negative status, and takes the reply with ClientRequest::take_reply().
struct CallExtension {
  Slot slot = Slot::none;
  /// Once an attempt has started, neither the stop token nor the deadline ends the call.
  bool must_finish = false;
  bool survives_eviction = false;
  std::optional<UserIds> user{};
  JobId job_id{};
  /// Replaces `bulk_in` or `bulk_out`, and is writable for Bulk::to_client.
  ConstBuffers bulk{};
  std::uint32_t bulk_page_offset = 0;
  std::shared_ptr<const void> bulk_owner{};
  /// The entry to use if the reply has a transno. If it is null, one is created.
  std::shared_ptr<ReplayEntry> entry{};
};

}  // namespace ulnet::rpc
