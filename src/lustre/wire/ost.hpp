// The records and methods for objects, which are on an OST or, with DoM, on an MDT.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <ulnet/fs/layout.hpp>
#include <ulnet/rpc/method.hpp>
#include <vector>

#include "lustre/wire/checksum.hpp"
#include "lustre/wire/connect.hpp"
#include "lustre/wire/mdt.hpp"
#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

/// `OBD_FL_*`.
namespace obdo_flag {
/// For getattr and seek: the server takes the lock.
inline constexpr std::uint32_t server_lock = 0x800;
/// RECOV_RESEND: a repeat after a checksum error.
inline constexpr std::uint32_t resend = 0x80000;
/// With `server_lock` in a getattr: other clients flush their dirty data first.
inline constexpr std::uint32_t flush = 0x200000;
inline constexpr std::uint32_t short_io = 0x400000;
}  // namespace obdo_flag

/// `obdo`.
struct Obdo {
  std::uint64_t valid = 0;
  fs::ObjectId object{};
  /// `o_parent_*`, with valid::file_fid. The version is the stripe index.
  fs::Fid file_fid{};
  /// In a seek, the offset.
  std::uint64_t size_bytes = 0;
  std::int64_t modification_time = 0;
  std::int64_t access_time = 0;
  std::int64_t change_time = 0;
  std::uint64_t block_count = 0;
  std::uint64_t grant_bytes = 0;
  std::uint32_t block_bytes = 0;
  /// In a seek, SEEK_DATA or SEEK_HOLE.
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t flags = 0;
  std::uint32_t checksum = 0;
  std::uint32_t stripe_index = 0;
  /// With valid::lock_handle, the server's handle of a lock of this same connection.
  Handle lock_handle = 0;
  std::uint32_t project_id = 0;

  /// Returns whether all of the `valid::` bits in `mask` are set.
  [[nodiscard]] bool has(std::uint64_t mask) const { return (valid & mask) == mask; }
  [[nodiscard]] bool has_flag(std::uint32_t flag) const {
    return has(valid::flags) && (flags & flag) != 0;
  }
  void add_flags(std::uint32_t added_flags) {
    valid |= valid::flags;
    flags |= added_flags;
  }
  /// A read request asks for a checksum by setting its type.
  void set_checksum(ChecksumType type, std::uint32_t value = 0);
  /// Empty if there is no checksum, or if its type is not supported.
  [[nodiscard]] std::optional<ChecksumType> get_checksum_type() const;

  auto fields() {
    return std::tie(valid, object, file_fid.sequence, size_bytes, modification_time, access_time,
                    change_time, block_count, grant_bytes, block_bytes, mode, uid, gid, flags,
                    checksum, file_fid.object_id, padding<12>, stripe_index, file_fid.version,
                    lock_handle, padding<48>, project_id, padding<20>);
  }
};
static_assert(packed_bytes<Obdo> == 208);

/// For DoM, `object` is fs::to_object_id() of the file's FID.
constexpr Obdo make_obdo(const fs::ObjectId& object) {
  return {.valid = valid::id | valid::sequence, .object = object};
}

/// `OBD_BRW_*`.
namespace niobuf_flag {
inline constexpr std::uint32_t read = 0x1;
inline constexpr std::uint32_t server_lock = 0x200;
}  // namespace niobuf_flag

/// `niobuf_remote`: one range of an object.
struct Niobuf {
  std::uint64_t offset = 0;
  std::uint32_t size_bytes = 0;
  std::uint32_t flags = 0;
  auto fields() { return std::tie(offset, size_bytes, flags); }
};
static_assert(packed_bytes<Niobuf> == 16);

/// `obd_ioobj`.
struct IoObject {
  fs::ObjectId object{};
  /// Bits 16 and up: a power of two that bounds the count of bulk MDs, minus 1.
  std::uint32_t max_bulk_count = 0;
  std::uint32_t niobuf_count = 0;
  auto fields() { return std::tie(object, max_bulk_count, niobuf_count); }
};
static_assert(packed_bytes<IoObject> == 24);

namespace ost {

inline constexpr Portal io_portal = 6;
/// The most that a kernel client reads or writes with obdo_flag::short_io by default.
inline constexpr std::uint32_t max_short_io_bytes = 16384;

/// A server asserts on an empty niobuf, so a request comes only from create().
class ReadRequest {
 public:
  /// Only to decode into; then call validate().
  ReadRequest() = default;

  /// Fails as validate() does. With obdo_flag::short_io, use `read_inline`.
  static Result<ReadRequest> create(const Obdo& obdo, std::span<const Niobuf> niobufs);

  /// Checks that the object is valid, and that the niobufs are counted correctly, not empty,
  /// ascending, and meet only at page boundaries.
  [[nodiscard]] Result<void> validate() const;

  [[nodiscard]] const Obdo& get_obdo() const { return obdo_; }
  [[nodiscard]] std::span<const Niobuf> get_niobufs() const { return niobufs_; }
  [[nodiscard]] std::uint64_t get_total_bytes() const;
  [[nodiscard]] std::uint32_t get_max_bulk_count() const {
    return (io_object_.max_bulk_count >> 16U) + 1;
  }

  auto buffers() { return std::tie(obdo_, io_object_, niobufs_, empty_buffer, empty_buffer); }

 private:
  Obdo obdo_;
  IoObject io_object_;
  std::vector<Niobuf> niobufs_;
};

/// The status of the reply is the count of bytes read.
struct ReadReply {
  Obdo obdo;
  /// With obdo_flag::short_io. It may be longer than the count.
  Bytes inline_data{};
  auto buffers() { return std::tie(obdo, inline_data); }
};

struct GetattrRequest {
  Obdo obdo;
  auto buffers() { return std::tie(obdo, empty_buffer); }
};

inline constexpr rpc::Method<GetattrRequest, Obdo> getattr{
    .opcode = 1, .repeatable = true, .version = method_version::ost};
inline constexpr rpc::Method<ReadRequest, ReadReply> read{.opcode = 3,
                                                          .bulk = rpc::Bulk::to_client,
                                                          .repeatable = true,
                                                          .reply_bytes = 0,
                                                          .portal = io_portal,
                                                          .version = method_version::ost};
inline constexpr rpc::Method<ReadRequest, ReadReply> read_inline{.opcode = read.opcode,
                                                                 .repeatable = true,
                                                                 .reply_bytes = max_short_io_bytes,
                                                                 .portal = io_portal,
                                                                 .version = method_version::ost};
/// The reply's `size_bytes` is an offset or a negative errno: ENXIO if there is no more data.
inline constexpr rpc::Method<Obdo, Obdo> seek{
    .opcode = 23, .repeatable = true, .version = method_version::ost};

/// Returns `read` or `read_inline` for data on an MDT. `seek` needs no change.
template <class Request, class Reply>
constexpr rpc::Method<Request, Reply> for_mdt(rpc::Method<Request, Reply> method) {
  method.portal = mdt::io_portal;
  method.bulk_portal = protocol.bulk_portal;
  return method;
}

}  // namespace ost
}  // namespace ulnet::lustre
