// The bulk data of brw tests: parameter validation, the check pattern and buffer sizes.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <ulnet/selftest.hpp>

#include "selftest/messages.hpp"

namespace ulnet::selftest {

inline constexpr std::size_t word_bytes = 8;

/// A kernel node asserts this condition instead of returning an error.
constexpr bool is_valid_size(std::uint64_t bytes) {
  return bytes > 0 && bytes <= max_payload_bytes && bytes % word_bytes == 0;
}

std::size_t get_page_size();

/// Converts brw parameters from a peer to a Workload. Returns nullopt if they are invalid.
std::optional<Workload> parse_transfer(std::uint32_t direction, std::uint64_t bytes,
                                       std::uint32_t check);

constexpr std::uint16_t get_brw_direction(Kind kind) {
  return kind == Kind::read ? brw_read : brw_write;
}

/// Returns the data sent for every check type. All transfers share it, so it stays in the cache.
std::span<const std::byte> get_pattern(std::size_t bytes);

/// Overwrites the words that find_mismatch() checks, so that stale data cannot pass.
void poison_buffer(std::span<std::byte> data, Check check);

/// Returns the offset of the first incorrect word, if any. Check::simple tests only the first and
/// last words: the others that a kernel fills depend on its page size and offset, which are
/// unknown.
std::optional<std::size_t> find_mismatch(std::span<const std::byte> data, Check check,
                                         std::endian sender_order);

/// Rounds `transfer_bytes` up to one of three sizes. The pool caches freed buffers per size, so
/// arbitrary sizes from a console would grow it without limit.
constexpr std::size_t get_buffer_size(std::size_t transfer_bytes) {
  if (transfer_bytes <= 4096) return 4096;
  return transfer_bytes <= 65536 ? 65536 : max_payload_bytes;
}

}  // namespace ulnet::selftest
