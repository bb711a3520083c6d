// Lock intents: enqueues that make an MDT perform an operation. Each needs lock_flag::has_intent.
// A reply's body is absent after some errors.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <ulnet/rpc/method.hpp>
#include <vector>

#include "lustre/wire/lock.hpp"
#include "lustre/wire/mdt.hpp"

namespace ulnet::lustre {

/// `ldlm_intent_flags`.
enum class Intent : std::uint64_t {  // NOLINT(performance-enum-size)
  open = 0x1,
  open_or_create = 0x3,
  getattr = 0x8,
  lookup = 0x10,
  get_xattrs = 0x80,
  layout = 0x400,
  glimpse = 0x4000,
};

/// `DISP_*`, in LockReply::disposition.
namespace disposition {
inline constexpr std::uint64_t intent_executed = 0x1;
inline constexpr std::uint64_t lookup_executed = 0x2;
inline constexpr std::uint64_t name_absent = 0x4;
inline constexpr std::uint64_t name_found = 0x8;
inline constexpr std::uint64_t created = 0x10;
inline constexpr std::uint64_t opened = 0x20;
}  // namespace disposition

/// `layout_intent`.
struct LayoutIntent {
  /// 0 (LAYOUT_INTENT_ACCESS) only fetches the layout.
  std::uint32_t operation = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  auto fields() { return std::tie(operation, padding<4>, start, end); }
};
static_assert(packed_bytes<LayoutIntent> == 24);

/// The part of a file on the MDT that the reply to an open carries.
struct InlineData {
  std::uint64_t offset = 0;
  ByteView bytes{};
};
/// The result points into `buffer`. An empty `buffer` gives no bytes.
Result<InlineData> decode_inline_data(ByteView buffer);
Bytes encode_inline_data(const InlineData& data);

namespace mdt {

/// The `valid::` bits that a kernel client requests with a getattr or lookup intent.
inline constexpr std::uint64_t getattr_intent_mask =
    valid::attributes | valid::layout | valid::max_layout_size | valid::directory_xattr |
    valid::directory_layout | valid::acl | valid::default_directory_layout;

/// The start of every enqueue, from which a server learns how to decode the rest.
struct EnqueuePrefix {
  LockRequest lock;
  std::optional<Intent> intent;
  auto buffers() { return std::tie(lock, intent); }
};

struct GetattrIntentRequest {
  LockRequest lock;
  /// Or Intent::lookup.
  Intent intent = Intent::getattr;
  /// Has the parent; or, with an empty `name`, the inode as both `fid` and `child_fid`.
  MdtBody body;
  std::string_view name{};
  auto buffers() { return std::tie(lock, intent, body, empty_buffer, name, empty_buffer); }
};

struct GetattrIntentReply {
  LockReply lock;
  std::optional<MdtBody> body{};
  /// Its first `body->xattr_bytes` are a file's or a directory's layout.
  Bytes layout{};
  /// Its first `body->acl_bytes` are the access ACL.
  Bytes acl{};
  /// Set with valid::default_directory_layout.
  Bytes default_directory_layout{};
  auto buffers() {
    return std::tie(lock, body, layout, acl, empty_buffer, empty_buffer, default_directory_layout,
                    empty_buffer);
  }
};

struct OpenIntentRequest {
  LockRequest lock;
  Intent intent = Intent::open;
  OpenRecord record;
  std::string_view name{};
  /// In a replay, the layout that the first reply gave.
  ByteView layout{};
  auto buffers() {
    return std::tie(lock, intent, record, empty_buffer, empty_buffer, name, layout, empty_buffer,
                    empty_buffer, empty_buffer, empty_buffer);
  }
};

struct OpenIntentReply {
  LockReply lock;
  std::optional<MdtBody> body{};
  Bytes layout{};
  Bytes acl{};
  /// See decode_inline_data().
  Bytes inline_data{};
  Bytes default_directory_layout{};
  auto buffers() {
    return std::tie(lock, body, layout, acl, empty_buffer, empty_buffer, inline_data, empty_buffer,
                    empty_buffer, default_directory_layout);
  }
};

struct LayoutIntentRequest {
  LockRequest lock;
  Intent intent = Intent::layout;
  LayoutIntent layout_intent{};
  auto buffers() { return std::tie(lock, intent, layout_intent, empty_buffer); }
};

struct LayoutIntentReply {
  LockReply lock;
  /// Valid only if the lock is granted at once.
  Bytes layout{};
  auto buffers() { return std::tie(lock, layout); }
};

/// `body.valid` has valid::xattr and valid::xattr_list. `body.xattr_bytes` limits the names, and
/// also the values; the intent fails with ERANGE if either is larger.
struct XattrsIntentRequest {
  LockRequest lock;
  Intent intent = Intent::get_xattrs;
  MdtBody body;
  auto buffers() { return std::tie(lock, intent, body, empty_buffer, empty_buffer); }
};

/// See decode_xattrs(). The body has the size of `names` as `xattr_bytes`, that of `values` as
/// `acl_bytes`, and the count as `max_layout_bytes`.
struct XattrsIntentReply {
  LockReply lock;
  std::optional<MdtBody> body{};
  Bytes names{};
  Bytes values{};
  std::vector<std::uint32_t> value_sizes{};
  auto buffers() {
    return std::tie(lock, body, empty_buffer, empty_buffer, names, values, value_sizes);
  }
};

/// A glimpse of data on the MDT, without feature2::dom_lvb. The lock has only inode_bit::dom.
struct GlimpseIntentRequest {
  LockRequest lock;
  Intent intent = Intent::glimpse;
  auto buffers() { return std::tie(lock, intent, padding<packed_bytes<OpenRecord>>); }
};

/// The body has valid::dom_size and the times.
struct GlimpseIntentReply {
  LockReply lock;
  std::optional<MdtBody> body{};
  auto buffers() { return std::tie(lock, body, empty_buffer, empty_buffer); }
};

template <class Request, class Reply>
inline constexpr rpc::Method<Request, Reply> intent_method{.opcode = ldlm::enqueue_opcode,
                                                           .version = method_version::lock};

inline constexpr auto getattr_intent = intent_method<GetattrIntentRequest, GetattrIntentReply>;
inline constexpr auto open_intent = intent_method<OpenIntentRequest, OpenIntentReply>;
inline constexpr auto layout_intent = intent_method<LayoutIntentRequest, LayoutIntentReply>;
inline constexpr auto xattrs_intent = intent_method<XattrsIntentRequest, XattrsIntentReply>;
inline constexpr auto glimpse_intent = intent_method<GlimpseIntentRequest, GlimpseIntentReply>;

}  // namespace mdt
}  // namespace ulnet::lustre
