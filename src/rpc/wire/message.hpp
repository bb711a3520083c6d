// A PtlRPC message: a header, the buffer lengths, a body and the contents.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <ulnet/buffers.hpp>
#include <ulnet/rpc/contents.hpp>
#include <ulnet/worker.hpp>
#include <utility>
#include <vector>

namespace ulnet::rpc {

using detail::Bytes;
using detail::Contents;
using detail::Received;

/// The match bits of a request and of its replies.
using Xid = std::uint64_t;
/// The gap between XIDs, which holds the match bits of a call's bulk parts.
inline constexpr Xid xid_step = 128;

/// A target's transaction number.
using Transno = std::uint64_t;
/// `pb_jobid`.
using JobId = Text<32>;

/// Returns part `part_index` of `data`. Parts are 1 MiB; those past the end of `data` are empty.
template <class Byte>
std::span<Byte> get_bulk_part(std::span<Byte> data, std::size_t part_index) {
  const auto remainder = data.subspan(std::min(data.size(), part_index * max_payload_bytes));
  return remainder.first(std::min(remainder.size(), max_payload_bytes));
}

inline constexpr std::uint32_t message_magic = 0x0bd00bd3;

/// `lustre_msg_v2`, after `lm_bufcount`.
struct Header {
  /// AT_SUPPORT | CKSUM_INCOMPAT18: the client accepts early replies with Lustre 2's checksum.
  static constexpr std::uint32_t adaptive_timeout_flags = 0x3;

  /// The top byte is the sender's role, and the rest is 0 unless the message is signed or sealed.
  std::uint32_t flavor = 0;
  std::uint32_t magic = message_magic;
  std::uint32_t max_reply_bytes = 0;
  std::uint32_t checksum = 0;
  std::uint32_t flags = 0;

  [[nodiscard]] bool has_adaptive_timeouts() const { return (flags & 1U) != 0; }
  auto fields() { return std::tie(flavor, magic, max_reply_bytes, checksum, flags, padding<8>); }
};

// NOLINTNEXTLINE(performance-enum-size): the wire format has 32 bits.
enum class MessageType : std::uint32_t { request = 4711, error = 4712, reply = 4713 };

/// `ptlrpc_body` without the trailing job ID, which Lustre 2.12 omits from replies.
struct Body {
  static constexpr std::uint32_t format_version = 3;
  // In `flags`.
  static constexpr std::uint32_t resent = 0x2;
  static constexpr std::uint32_t replay = 0x4;
  static constexpr std::uint32_t request_replay_done = 0x40;
  static constexpr std::uint32_t lock_replay_done = 0x80;
  static constexpr std::uint32_t replay_done = request_replay_done | lock_replay_done;
  /// MSG_PACK_UID_GID: `uid` and `gid` are valid.
  static constexpr std::uint32_t has_ids = 0x200;
  // In `op_flags`.
  static constexpr std::uint32_t recovering = 0x1;
  static constexpr std::uint32_t reconnect = 0x2;
  static constexpr std::uint32_t replayable = 0x4;
  static constexpr std::uint32_t initial = 0x20;
  /// MSG_CONNECT_TRANSNO: Features::transno is the first transno that the client will replay.
  static constexpr std::uint32_t has_transno = 0x100;

  /// Identifies the client's export on the service.
  std::uint64_t handle = 0;
  MessageType type = MessageType::request;
  /// The method's version in the upper 16 bits, and `format_version` in the lower.
  std::uint32_t version = format_version;
  std::uint32_t opcode = 0;
  /// In a reply, a negative errno on failure.
  std::int32_t status = 0;
  /// The client expects no more replies for XIDs up to and including this one.
  Xid last_xid = 0;
  /// The slot of a modifying request, from 1, under which an MDT saves the reply. Otherwise 0.
  std::uint16_t tag = 0;
  /// In a reply, the highest transno that is on disk.
  Transno last_committed = 0;
  /// In a reply, the transaction of the request, or 0. In a request, 0 except in a replay.
  Transno transno = 0;
  std::uint32_t flags = 0;
  std::uint32_t op_flags = 0;
  /// The number of connect attempts that the client has made.
  std::uint32_t connection_count = 0;
  /// In a request, the client's timeout. In a reply, the service time estimate.
  std::uint32_t timeout_seconds = 0;
  std::uint32_t service_seconds = 0;
  /// In a reply, `pb_limit` and `pb_slv` of the target's lock pool.
  std::uint32_t lock_limit = 0;
  std::uint64_t server_lock_volume = 0;
  /// The versions that the modified objects had before the request. A replay returns them.
  std::array<std::uint64_t, 4> pre_versions{};
  /// The match bits of the last bulk part.
  std::uint64_t bulk_match_bits = 0;
  /// For statistics and scheduling only; they grant no permission.
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;

  auto fields() {
    return std::tie(handle, type, version, opcode, status, last_xid, tag, padding<6>,
                    last_committed, transno, flags, op_flags, connection_count, timeout_seconds,
                    service_seconds, lock_limit, server_lock_volume, pre_versions, bulk_match_bits,
                    padding<16>, uid, gid);
  }
};

constexpr std::uint32_t encode_version(std::uint16_t version) {
  return (std::uint32_t{version} << 16U) | Body::format_version;
}

inline constexpr std::size_t header_bytes = 32;
inline constexpr std::size_t body_bytes = 184;

constexpr std::size_t get_body_offset(std::size_t buffer_count) {
  return detail::align_to_8(header_bytes + (4 * (buffer_count + 1)));
}

/// The size of a message with no contents, such as an early reply. It is also the offset of the
/// final reply.
inline constexpr std::size_t empty_message_bytes = get_body_offset(0) + body_bytes;

/// LNet queues a message of at least this size with bulk data.
inline constexpr std::size_t large_message_bytes = 4096;

inline std::size_t get_message_size(const Contents& contents) {
  return get_body_offset(contents.count) + body_bytes + contents.size_bytes;
}

/// A larger buffer is freed after use, so that cached objects stay small.
inline constexpr std::size_t max_cached_buffer_bytes = std::size_t{64} << 10U;

inline void release_excess_capacity(std::vector<std::byte>& buffer) {
  if (buffer.capacity() > max_cached_buffer_bytes) buffer = std::vector<std::byte>();
}

/// A reusable buffer for an outgoing message.
class MessageBuffer {
 public:
  void write(const Contents& contents);
  /// Call after write(), and again for each resend.
  void write_headers(const Header& header, const Body& body);
  /// Call after write_headers(), which clears the job ID.
  void write_job_id(const JobId& job_id);
  /// Adds the checksum of an early reply. Call after write_headers().
  void write_checksum();

  [[nodiscard]] Bytes get_bytes() const { return bytes_; }
  void release_excess_capacity() { rpc::release_excess_capacity(bytes_); }

 private:
  std::vector<std::byte> bytes_;
  std::size_t body_offset_ = 0;
};

/// Sends a message that is never resent. Calls `on_failure`, if it is set, when the PUT fails.
void send_message(Worker& worker, const Remote& remote, const Body& body, const Contents& contents,
                  std::uint64_t header_data = 0, Callback<void(const Error&)> on_failure = {});
inline void send_empty_message(Worker& worker, const Remote& remote, const Body& body,
                               std::uint64_t header_data,
                               Callback<void(const Error&)> on_failure = {}) {
  send_message(worker, remote, body, Contents(Nothing{}), header_data, std::move(on_failure));
}

/// A parsed view of a received message.
struct Message {
  Header header;
  Body body;
  Bytes raw_body;
  Received contents;
  /// The bytes end inside a buffer, so `contents` is empty.
  bool is_truncated = false;

  /// Returns null on success, or a description of the format violation.
  [[nodiscard]] const char* parse(Bytes bytes);
  [[nodiscard]] bool has_valid_checksum() const;
  [[nodiscard]] std::string_view get_job_id() const;
};

}  // namespace ulnet::rpc
