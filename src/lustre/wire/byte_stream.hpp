// Reading and writing of sequences of little-endian records.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/fs/layout.hpp>
#include <ulnet/packed.hpp>

#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

/// The name of an OST pool, in file and directory layouts.
using PoolName = Text<16>;

inline std::string_view get_pool_name(const PoolName& pool) {
  return text_of(pool).substr(0, pool.size() - 1);
}

/// Reads `value` from the start of `bytes`, and advances `bytes`. Returns false if it is too short.
template <Packable T>
[[nodiscard]] bool consume_record(ByteView& bytes, T& value) {
  if (!unpack_front(bytes, value, std::endian::little)) return false;
  bytes = bytes.subspan(packed_bytes<T>);
  return true;
}

template <Packable T>
void append_record(Bytes& bytes, const T& value) {
  bytes.resize(bytes.size() + packed_bytes<T>);
  pack(bytes.data() + bytes.size() - packed_bytes<T>, value);
}

inline void append_text(Bytes& bytes, std::string_view text) {
  bytes.append_range(std::as_bytes(std::span(text)));
}

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Files and directories use the same form. `bytes` start with the magic.
Result<fs::ForeignLayout> decode_foreign_layout(ByteView bytes);
void append_foreign_layout(Bytes& bytes, std::uint32_t magic, const fs::ForeignLayout& layout);

}  // namespace ulnet::lustre
