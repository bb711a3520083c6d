// The records of an MDT, and its methods other than lock intents.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <ulnet/fs/fid.hpp>
#include <ulnet/fs/layout.hpp>
#include <ulnet/rpc/method.hpp>
#include <vector>

#include "lustre/wire/connect.hpp"
#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

inline constexpr std::size_t max_name_bytes = 255;
inline constexpr std::uint32_t no_group = 0xffffffff;
inline constexpr std::uint32_t nobody = 65534;
/// `LUSTRE_ENCRYPT_FL`, in MdtBody::flags.
inline constexpr std::uint32_t encrypted_inode_flag = 0x800000;

/// The caller, as a request states it. The MDT believes it, so the default has no rights.
struct Identity {
  std::uint32_t uid = nobody;
  std::uint32_t gid = nobody;
  /// The low 32 bits of the effective set.
  std::uint32_t capabilities = 0;
  /// The caller's supplementary groups that matter to the request. An MdtBody has only the first.
  std::array<std::uint32_t, 2> groups{no_group, no_group};
};

/// `mdt_body`. In a reply, `valid` says which attributes are set.
struct MdtBody {
  fs::Fid fid{};
  /// `mbo_fid2`: the child, in a getattr intent by FID.
  fs::Fid child_fid{};
  Handle open_handle = 0;
  std::uint64_t valid = 0;
  std::uint64_t size_bytes = 0;
  std::int64_t modification_time = 0;
  std::int64_t access_time = 0;
  std::int64_t change_time = 0;
  std::uint64_t block_count = 0;
  std::uint64_t version = 0;
  /// Bit 0: an HSM restore is running.
  std::uint64_t transient_state = 0;
  /// Only in requests.
  Identity caller{};
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t flags = 0;
  /// In the kernel's 16-bit encoding (`old_encode_dev`).
  std::uint32_t device = 0;
  std::uint32_t link_count = 0;
  std::uint32_t layout_generation = 0;
  /// `mbo_eadatasize`: the room for a layout, xattr or link target, or its size in a reply.
  std::uint32_t xattr_bytes = 0;
  std::uint32_t acl_bytes = 0;
  std::uint32_t max_layout_bytes = 0;
  std::uint32_t project_id = 0;
  std::uint64_t dom_size_bytes = 0;
  std::uint64_t dom_block_count = 0;
  std::int64_t birth_time = 0;

  /// Returns whether all of the `valid::` bits in `mask` are set.
  [[nodiscard]] bool has(std::uint64_t mask) const { return (valid & mask) == mask; }
  auto fields() {
    return std::tie(fid, child_fid, open_handle, valid, size_bytes, modification_time, access_time,
                    change_time, block_count, version, transient_state, caller.uid, caller.gid,
                    caller.capabilities, mode, uid, gid, flags, device, link_count,
                    layout_generation, caller.groups[0], xattr_bytes, acl_bytes, max_layout_bytes,
                    padding<12>, project_id, dom_size_bytes, dom_block_count, birth_time,
                    padding<16>);
  }
};
static_assert(packed_bytes<MdtBody> == 216);

/// Returns the body of a request for the `valid::` bits in `requested`.
constexpr MdtBody make_request_body(const Identity& caller, const fs::Fid& fid,
                                    std::uint64_t requested = 0, std::uint32_t xattr_bytes = 0) {
  return {.fid = fid,
          .valid = requested | (fid == fs::Fid{} ? 0 : valid::id),
          .caller = caller,
          .uid = caller.uid,
          .gid = caller.gid,
          .xattr_bytes = xattr_bytes};
}

/// Returns the body of a request for up to `size_bytes` of directory pages, from `start_hash` on.
constexpr MdtBody make_read_pages_body(const Identity& caller, const fs::Fid& directory,
                                       std::uint64_t start_hash, std::uint32_t size_bytes) {
  constexpr std::uint32_t fid_and_type = 0x3;  // LUDA_FID | LUDA_TYPE
  MdtBody body = make_request_body(caller, directory);
  body.size_bytes = start_hash;
  body.link_count = size_bytes;
  body.mode = fid_and_type;
  return body;
}

/// `mds_open_flags`. Those that switch off permission checks are left out on purpose.
namespace open_flag {
inline constexpr std::uint32_t read = 01;
inline constexpr std::uint32_t write = 02;
inline constexpr std::uint32_t execute = 04;
inline constexpr std::uint32_t create = 0100;
inline constexpr std::uint32_t truncate = 01000;
inline constexpr std::uint32_t directory = 0200000;
inline constexpr std::uint32_t by_fid = 040000000;
}  // namespace open_flag

/// `mds_op_bias`.
namespace bias {
inline constexpr std::uint32_t cross_reference = 0x2;
}

/// `mds_reint_op`.
enum class RecordOperation : std::uint32_t { setattr = 1, open = 6 };  // NOLINT(*-enum-size)

/// `mdt_rec_create`.
struct OpenRecord {
  RecordOperation operation = RecordOperation::open;
  Identity caller{};
  /// The layout version of the parent; 0 skips the check.
  std::uint32_t parent_layout_version = 0;
  fs::Fid parent_fid{};
  /// With open_flag::by_fid, and in a replay, the file.
  fs::Fid fid{};
  /// In a replay, the handle that the first reply gave.
  Handle old_handle = 0;
  std::int64_t time = 0;
  std::uint32_t mode = 0;
  std::uint32_t bias = 0;
  std::uint32_t flags = 0;
  std::uint32_t high_flags = 0;
  std::uint32_t umask = 0;

  auto fields() {
    return std::tie(operation, caller.capabilities, caller.uid, parent_layout_version, caller.gid,
                    padding<4>, caller.groups[0], padding<4>, caller.groups[1], padding<4>,
                    parent_fid, fid, old_handle, time, padding<24>, mode, bias, flags, high_flags,
                    umask, padding<4>);
  }
};
static_assert(packed_bytes<OpenRecord> == 136);

/// `mdt_rec_setattr`.
struct SetattrRecord {
  RecordOperation operation = RecordOperation::setattr;
  Identity caller{};
  fs::Fid fid{};
  /// `mds_attr_flags`. A close that changes nothing has none.
  std::uint64_t valid = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint64_t size_bytes = 0;
  std::uint64_t block_count = 0;
  std::int64_t modification_time = 0;
  std::int64_t access_time = 0;
  std::int64_t change_time = 0;
  std::uint32_t flags = 0;
  std::uint32_t mode = 0;
  std::uint32_t bias = 0;
  std::uint32_t project_id = 0;

  auto fields() {
    return std::tie(operation, caller.capabilities, caller.uid, padding<4>, caller.gid, padding<4>,
                    caller.groups[0], padding<12>, fid, valid, uid, gid, size_bytes, block_count,
                    modification_time, access_time, change_time, flags, mode, bias, project_id,
                    padding<8>);
  }
};
static_assert(packed_bytes<SetattrRecord> == 136);

/// `mdt_ioepoch`.
struct IoEpoch {
  Handle open_handle = 0;
  auto fields() { return std::tie(open_handle, padding<16>); }
};

/// `lu_seq_range`: the FID sequences [start, end) are on the target `target_index`.
struct SequenceRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint32_t target_index = 0;
  /// 0 for an MDT, 1 for an OST.
  std::uint32_t flags = 0;
  auto fields() { return std::tie(start, end, target_index, flags); }
};
static_assert(packed_bytes<SequenceRange> == 24);

namespace mdt {

inline constexpr Portal io_portal = 13;
inline constexpr Portal read_page_portal = 23;

struct BodyRequest {
  MdtBody body;
  auto buffers() { return std::tie(body, empty_buffer); }
};

struct LookupRequest {
  /// Has the parent. With only valid::id, the reply has only the FID, and the MDT takes no lock.
  MdtBody body;
  std::string_view name;
  auto buffers() { return std::tie(body, empty_buffer, name); }
};

struct GetRootRequest {
  MdtBody body;
  /// Empty, or a path that starts with a slash.
  std::string_view subdirectory;
  auto buffers() { return std::tie(body, subdirectory); }
};

struct GetRootReply {
  MdtBody body;
  auto buffers() { return std::tie(body, empty_buffer); }
};

struct GetattrReply {
  MdtBody body;
  /// Its first `body.xattr_bytes` are a layout, or a link target with its NUL.
  Bytes layout{};
  Bytes acl{};
  auto buffers() { return std::tie(body, layout, acl, empty_buffer, empty_buffer, empty_buffer); }
};

/// `body.valid` has valid::xattr or valid::xattr_list. `body.xattr_bytes` 0 asks only for the size.
struct GetXattrRequest {
  MdtBody body;
  std::string_view name;
  auto buffers() { return std::tie(body, empty_buffer, name, empty_buffer, empty_buffer); }
};

struct GetXattrReply {
  MdtBody body;
  /// Its first `body.xattr_bytes` are valid.
  Bytes value{};
  auto buffers() { return std::tie(body, value); }
};

struct CloseRequest {
  IoEpoch epoch;
  SetattrRecord record;
  auto buffers() { return std::tie(epoch, record, empty_buffer); }
};

struct CloseReply {
  std::optional<MdtBody> body;
  auto buffers() { return std::tie(body, empty_buffer, empty_buffer, empty_buffer, empty_buffer); }
};

/// A request to restore one released file.
struct RestoreRequest {
  /// `hsm_request`.
  struct Header {
    std::uint32_t action = 11;  // HUA_RESTORE
    std::uint32_t item_count = 1;
    auto fields() { return std::tie(action, padding<12>, item_count, padding<4>); }
  };
  /// `hsm_user_item`.
  struct Item {
    fs::Fid fid;
    std::uint64_t offset = 0;
    std::uint64_t size_bytes = fs::end_of_file;
    auto fields() { return std::tie(fid, offset, size_bytes); }
  };

  /// Has the caller, and no FID.
  MdtBody body;
  Header header{};
  Item item;
  auto buffers() { return std::tie(body, header, item, empty_buffer); }
};

struct SequenceRequest {
  static constexpr std::uint32_t allocate = 1;  ///< SEQ_ALLOC_META
  static constexpr std::uint32_t look_up = 2;   ///< FLD_LOOKUP

  std::uint32_t operation = look_up;
  /// To look up a sequence, set `start`.
  SequenceRange range{};
  auto buffers() { return std::tie(operation, range); }
};

inline constexpr rpc::Method<BodyRequest, GetattrReply> getattr{
    .opcode = 33, .repeatable = true, .version = method_version::mdt};
/// MDS_GETATTR_NAME.
inline constexpr rpc::Method<LookupRequest, GetattrReply> look_up_name{
    .opcode = 34, .repeatable = true, .version = method_version::mdt};
inline constexpr rpc::Method<CloseRequest, CloseReply> close{
    .opcode = 35, .reply_bytes = 256, .portal = read_page_portal, .version = method_version::mdt};
/// MDS_READPAGE; see make_read_pages_body().
inline constexpr rpc::Method<BodyRequest, MdtBody> read_pages{.opcode = 37,
                                                              .bulk = rpc::Bulk::to_client,
                                                              .repeatable = true,
                                                              .portal = read_page_portal,
                                                              .version = method_version::mdt};
inline constexpr rpc::Method<GetRootRequest, GetRootReply> get_root{
    .opcode = 40, .repeatable = true, .version = method_version::mdt};
inline constexpr rpc::Method<GetXattrRequest, GetXattrReply> get_xattr{
    .opcode = 49, .repeatable = true, .portal = read_page_portal, .version = method_version::mdt};
/// MDS_HSM_REQUEST.
inline constexpr rpc::Method<RestoreRequest, rpc::Nothing> restore{.opcode = 58,
                                                                   .version = method_version::mdt};
/// SEQ_QUERY. Never replay it.
inline constexpr rpc::Method<SequenceRequest, SequenceRange> allocate_sequence{
    .opcode = 700, .repeatable = true, .portal = 30, .version = method_version::mdt};
/// FLD_QUERY, to MDT 0.
inline constexpr rpc::Method<SequenceRequest, SequenceRange> look_up_sequence{
    .opcode = 900, .repeatable = true, .portal = 29, .version = method_version::mdt};

}  // namespace mdt
}  // namespace ulnet::lustre
