// LDLM's records and methods. A server asserts on some invalid lock requests, so a client can
// describe a lock only through LockScope, which is valid by construction.
#pragma once

#include <array>
#include <bit>
#include <boost/container/small_vector.hpp>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <ulnet/fs/layout.hpp>
#include <ulnet/rpc/method.hpp>

#include "lustre/wire/connect.hpp"
#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

// NOLINTBEGIN(performance-enum-size): the sizes are those on the wire.
enum class LockType : std::uint32_t { plain = 10, extent = 11, flock = 12, inode_bits = 13 };

enum class LockMode : std::uint32_t {
  none = 0,
  exclusive = 1,         ///< EX
  protected_write = 2,   ///< PW
  protected_read = 4,    ///< PR
  concurrent_write = 8,  ///< CW
  concurrent_read = 16,  ///< CR
  null = 32,             ///< NL
  group = 64,
};

/// The second word of an MGS resource.
enum class ConfigResource : std::uint64_t { log = 0, security = 1, nid_table = 2, parameters = 3 };
// NOLINTEND(performance-enum-size)

/// Returns whether `mode` is one of the modes other than `none`.
constexpr bool is_valid(LockMode mode) {
  return std::has_single_bit(std::to_underlying(mode)) && mode <= LockMode::group;
}
/// Returns whether locks of the two modes can be granted together. Group IDs are not considered.
bool are_compatible(LockMode first, LockMode second);

/// `MDS_INODELOCK_*`.
namespace inode_bit {
inline constexpr std::uint64_t lookup = 0x1;
inline constexpr std::uint64_t update = 0x2;
inline constexpr std::uint64_t open = 0x4;
inline constexpr std::uint64_t layout = 0x8;
inline constexpr std::uint64_t permissions = 0x10;
inline constexpr std::uint64_t xattr = 0x20;
inline constexpr std::uint64_t dom = 0x40;
inline constexpr std::uint64_t all = 0x7f;
}  // namespace inode_bit

/// `LDLM_FL_*`.
namespace lock_flag {
/// In a reply: the mode, resource or policy differ from the request's.
inline constexpr std::uint32_t changed = 0x1;
/// In a reply: wait for a completion callback. In a replay: the lock was granted.
inline constexpr std::uint32_t block_granted = 0x2;
/// In a reply: wait for a completion callback. In a replay: the lock was waiting.
inline constexpr std::uint32_t block_wait = 0x8;
inline constexpr std::uint32_t blocked = block_granted | block_wait;
inline constexpr std::uint32_t speculative = 0x10;
/// AST_SENT: someone already waits, so cancel the lock after its first use.
inline constexpr std::uint32_t callback_sent = 0x20;
inline constexpr std::uint32_t replay = 0x100;
/// Performs the intent and grants no lock; for the replay of an open.
inline constexpr std::uint32_t intent_only = 0x200;
/// On an extent lock, a glimpse.
inline constexpr std::uint32_t has_intent = 0x1000;
inline constexpr std::uint32_t no_wait = 0x40000;
inline constexpr std::uint32_t no_expansion = 0x20000000;
}  // namespace lock_flag

/// ELDLM_LOCK_ABORTED, the positive status of an enqueue that grants no lock but has a result.
inline constexpr int lock_aborted_status = 301;
/// ELDLM_NO_LOCK_DATA, the error of a glimpse callback for a client that knows no size.
inline constexpr int no_lock_data_error = 303;

/// `ldlm_res_id`.
struct Resource {
  std::array<std::uint64_t, 4> words{};

  auto fields() { return std::tie(words); }
  friend auto operator<=>(const Resource&, const Resource&) = default;
};

constexpr std::size_t hash_value(const Resource& resource) {
  return (resource.words[0] * 0x9e3779b97f4a7c15U) ^ resource.words[1] ^ resource.words[3];
}
constexpr Resource to_resource(const fs::Fid& fid) {
  return {{fid.sequence, fs::to_object_id(fid).second_word, 0, 0}};
}
Resource to_resource(const fs::ObjectId& object);
Resource to_resource(std::string_view file_system_name, ConfigResource kind);
/// For the resource of an inode.
constexpr fs::Fid to_fid(const Resource& resource) {
  return {.sequence = resource.words[0],
          .object_id = static_cast<std::uint32_t>(resource.words[1]),
          .version = static_cast<std::uint32_t>(resource.words[1] >> 32U)};
}

/// The offsets `first` to `last` of an object, inclusive.
struct Extent {
  std::uint64_t first = 0;
  std::uint64_t last = fs::end_of_file;

  [[nodiscard]] bool contains(const Extent& other) const {
    return first <= other.first && other.last <= last;
  }
  [[nodiscard]] bool overlaps(const Extent& other) const {
    return first <= other.last && other.first <= last;
  }
  friend bool operator==(const Extent&, const Extent&) = default;
};

/// `ldlm_lock_desc`, as a peer sent it.
struct LockDescriptor {
  LockType type{};
  Resource resource{};
  LockMode requested_mode = LockMode::none;
  LockMode granted_mode = LockMode::none;
  /// An extent and a group ID, or inode bits, optional bits and a group ID.
  std::array<std::uint64_t, 4> policy{};

  [[nodiscard]] Extent get_extent() const { return {.first = policy[0], .last = policy[1]}; }
  [[nodiscard]] std::uint64_t get_inode_bits() const { return policy[0]; }
  auto fields() {
    return std::tie(type, padding<4>, resource, requested_mode, granted_mode, policy);
  }
};
static_assert(packed_bytes<LockDescriptor> == 80);

/// What a lock covers: a resource whose first word is not 0, with some inode bits, or with an
/// extent of whole pages.
class LockScope {
 public:
  static Result<LockScope> for_inode(const fs::Fid& fid, std::uint64_t inode_bits);
  /// Widens `extent` to whole pages.
  static Result<LockScope> for_extent(const fs::ObjectId& object, Extent extent);
  static Result<LockScope> for_config(std::string_view file_system_name, ConfigResource kind);
  /// Validates a descriptor from a reply, a completion callback or a client. Errc::protocol says
  /// what is wrong with it.
  static Result<LockScope> from_descriptor(const LockDescriptor& descriptor);

  [[nodiscard]] LockType get_type() const { return type_; }
  [[nodiscard]] const Resource& get_resource() const { return resource_; }
  /// The whole object, unless the type is LockType::extent.
  [[nodiscard]] const Extent& get_extent() const { return extent_; }
  /// 0, unless the type is LockType::inode_bits.
  [[nodiscard]] std::uint64_t get_inode_bits() const { return inode_bits_; }

  [[nodiscard]] LockDescriptor make_descriptor(LockMode requested_mode,
                                               LockMode granted_mode = LockMode::none) const;
  friend bool operator==(const LockScope&, const LockScope&) = default;

 private:
  LockScope(LockType type, const Resource& resource) : type_(type), resource_(resource) {}

  LockType type_;
  Resource resource_;
  Extent extent_;
  std::uint64_t inode_bits_ = 0;
};

/// `ldlm_request`, as a message buffer that always has room for its handles.
class LockRequest {
 public:
  /// The most handles that fit in a request to any lock service.
  static constexpr std::size_t max_handles = 512;

  /// Only to decode into: write() asserts that a request came from one of the functions below.
  LockRequest() = default;

  /// `early_cancels` are the server's handles of locks to cancel first.
  static LockRequest make_enqueue(const LockScope& scope, LockMode mode, std::uint32_t flags,
                                  Handle client_handle, std::span<const Handle> early_cancels = {});
  static LockRequest make_cancel(std::span<const Handle> server_handles);
  /// In a blocking callback, `descriptor` is that of the conflicting lock.
  static LockRequest make_callback(const LockDescriptor& descriptor, std::uint32_t flags,
                                   Handle client_handle, Handle server_handle);

  [[nodiscard]] std::uint32_t get_flags() const { return flags_; }
  [[nodiscard]] const LockDescriptor& get_descriptor() const { return descriptor_; }
  /// Of an enqueue or a callback.
  [[nodiscard]] Handle get_client_handle() const { return handles_[0]; }
  /// Of a blocking or completion callback.
  [[nodiscard]] Handle get_server_handle() const { return handles_[1]; }
  /// Of a cancel.
  [[nodiscard]] std::span<const Handle> get_cancels() const;
  /// Of an enqueue.
  [[nodiscard]] std::span<const Handle> get_early_cancels() const;

  /// Turns the enqueue of an open into its replay.
  void set_intent_only() { flags_ |= lock_flag::intent_only; }

  [[nodiscard]] std::size_t get_size_bytes() const;
  void write(std::byte* output) const;
  /// Fails if `input` has fewer than two handles, or fewer than it counts.
  [[nodiscard]] bool read(ByteView input, std::endian order);

 private:
  void append_handles(std::span<const Handle> handles);

  std::uint32_t flags_ = 0;
  std::uint32_t handle_count_ = 0;
  LockDescriptor descriptor_;
  boost::container::small_vector<Handle, 2> handles_{0, 0};
};

/// `ldlm_reply`.
struct LockReply {
  std::uint32_t flags = 0;
  LockDescriptor descriptor{};
  Handle server_handle = 0;
  /// `lock_policy_res1`: the `disposition::` bits of an intent, or a glimpse's negative errno.
  std::uint64_t disposition = 0;
  /// `lock_policy_res2`: 0, or the negative errno of an intent.
  std::int64_t intent_status = 0;

  /// Returns the positive errno of an intent, or 0. Only the low 32 bits are significant.
  [[nodiscard]] int get_intent_errno() const {
    return static_cast<int>(0U - static_cast<std::uint32_t>(intent_status));
  }
  /// Returns the positive errno of a glimpse that granted no lock, or 0.
  [[nodiscard]] int get_glimpse_errno() const {
    return static_cast<int>(0U - static_cast<std::uint32_t>(disposition));
  }
  auto fields() {
    return std::tie(flags, padding<4>, descriptor, server_handle, disposition, intent_status);
  }
};
static_assert(packed_bytes<LockReply> == 112);

/// `ost_lvb`: the attributes of an object, which come with its locks.
struct Lvb {
  std::uint64_t size_bytes = 0;
  std::int64_t modification_time = 0;
  std::int64_t access_time = 0;
  std::int64_t change_time = 0;
  /// In units of 512 bytes.
  std::uint64_t block_count = 0;

  /// If the OST could not read the object, returns the errno that `block_count` encodes; else 0.
  [[nodiscard]] int get_errno() const;
  auto fields() {
    return std::tie(size_bytes, modification_time, access_time, change_time, block_count,
                    padding<16>);
  }
};
static_assert(packed_bytes<Lvb> == 56);

namespace ldlm {

struct EnqueueReply {
  LockReply lock;
  /// For extent and DOM locks.
  std::optional<Lvb> lvb{};
  auto buffers() { return std::tie(lock, lvb); }
};

struct CompletionRequest {
  LockRequest lock;
  std::optional<Lvb> lvb{};
  auto buffers() { return std::tie(lock, lvb); }
};

inline constexpr std::uint32_t enqueue_opcode = 101;
inline constexpr Portal callback_request_portal = 15;
inline constexpr Portal callback_reply_portal = 16;
inline constexpr Portal cancel_request_portal = 17;
inline constexpr Portal cancel_reply_portal = 18;

/// An enqueue without an intent buffer, to any target. See also intent.hpp.
inline constexpr rpc::Method<LockRequest, EnqueueReply> enqueue{
    .opcode = enqueue_opcode, .reply_bytes = 64, .version = method_version::lock};
inline constexpr rpc::Method<LockRequest, rpc::Nothing> cancel{.opcode = 103,
                                                               .portal = cancel_request_portal,
                                                               .version = method_version::lock,
                                                               .urgent = true,
                                                               .reply_portal = cancel_reply_portal};

template <class Request, class Reply>
constexpr rpc::Method<Request, Reply> make_callback_method(std::uint32_t opcode) {
  return {.opcode = opcode,
          .repeatable = true,
          .portal = callback_request_portal,
          .version = method_version::lock,
          .urgent = true,
          .reply_portal = callback_reply_portal};
}
inline constexpr auto blocking_callback = make_callback_method<LockRequest, rpc::Nothing>(104);
inline constexpr auto completion_callback =
    make_callback_method<CompletionRequest, rpc::Nothing>(105);
inline constexpr auto glimpse_callback = make_callback_method<LockRequest, Lvb>(106);

}  // namespace ldlm
}  // namespace ulnet::lustre
