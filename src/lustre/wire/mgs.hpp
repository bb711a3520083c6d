// The methods of the MGS: configuration logs and the imperative recovery NID table.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <ulnet/rpc/method.hpp>
#include <vector>

#include "lustre/wire/connect.hpp"

namespace ulnet::lustre::mgs {

inline constexpr std::uint32_t log_block_bytes = 8192;

/// `llogd_body`: a log ID and a position in that log.
struct LogCursor {
  static constexpr std::uint32_t plain_log = 4;

  /// Opaque, but declared as integers because a server of the other byte order swaps them.
  std::array<std::uint64_t, 2> object{};
  std::uint32_t object_generation = 0;
  std::uint32_t flags = 0;
  std::uint32_t requested_index = 0;
  std::uint32_t saved_index = 0;
  std::uint32_t size_bytes = 0;
  std::uint64_t offset = 0;

  auto fields() {
    return std::tie(object, object_generation, padding<4>, flags, requested_index, saved_index,
                    size_bytes, offset);
  }
};

struct OpenLog {
  LogCursor cursor;
  std::string name;
  /// The last buffer is an `mdt_body`.
  auto buffers() { return std::tie(cursor, name, padding<216>); }
};

struct LogBlock {
  LogCursor cursor;
  std::vector<std::byte> records;
  auto buffers() { return std::tie(cursor, records); }
};

/// `llog_log_hdr`.
struct LogHeader {
  static constexpr std::uint32_t magic = 0x10645539;

  std::uint32_t size_bytes = log_block_bytes;
  std::uint32_t type = magic;
  /// One bit per record, clear if the record is cancelled. Independent of the host's byte order.
  std::array<std::uint8_t, 8096> bitmap{};
  std::uint32_t last_index = 0;
  /// The live records, and the header itself.
  std::uint32_t record_count = 1;
  std::uint32_t bitmap_offset = 88;
  std::uint32_t flags = LogCursor::plain_log;
  std::uint32_t repeated_size_bytes = log_block_bytes;

  [[nodiscard]] bool is_live(std::uint32_t index) const {
    return index / 8 < bitmap.size() && (bitmap[index / 8] & (1U << (index % 8))) != 0;
  }
  auto fields() {
    return std::tie(size_bytes, padding<4>, type, padding<12>, record_count, bitmap_offset,
                    padding<4>, flags, padding<48>, bitmap, repeated_size_bytes, last_index);
  }
};
static_assert(packed_bytes<LogHeader> == log_block_bytes);

/// `mgs_config_body`, for reading the imperative recovery NID table.
struct NidTableRequest {
  Text<64> name{};
  std::uint64_t first_version = 1;
  std::uint16_t type = 2;
  /// 0 selects 8-byte NIDs.
  std::uint8_t nid_bytes = 0;
  std::uint8_t unit_bits = 12;
  std::uint32_t unit_count = 0;
  auto fields() { return std::tie(name, first_version, type, nid_bytes, unit_bits, unit_count); }
};

/// `mgs_config_res`.
struct NidTableReply {
  std::uint64_t end_version = 0;
  std::uint64_t last_version = 0;
  auto fields() { return std::tie(end_version, last_version); }
};

inline constexpr rpc::Method<OpenLog, LogCursor> open_log{
    .opcode = 501, .repeatable = true, .version = 5};
inline constexpr rpc::Method<LogCursor, LogBlock> read_log_block{
    .opcode = 502, .repeatable = true, .reply_bytes = log_block_bytes, .version = 5};
inline constexpr rpc::Method<LogCursor, LogHeader> read_log_header{
    .opcode = 503, .repeatable = true, .version = 5};
inline constexpr rpc::Method<NidTableRequest, NidTableReply> read_nid_table{
    .opcode = 256, .bulk = rpc::Bulk::to_client, .repeatable = true, .version = 6};

}  // namespace ulnet::lustre::mgs
