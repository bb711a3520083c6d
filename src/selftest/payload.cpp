#include "selftest/payload.hpp"

#include <unistd.h>

#include <array>
#include <cstring>
#include <ulnet/buffer_pool.hpp>

#include "selftest/codec.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::uint64_t pattern_word = 0xeeb0eeb1eeb2eeb3;
constexpr int poison_byte = 0xbe;

PooledBuffer make_pattern() {
  PooledBuffer buffer(max_payload_bytes);
  const auto bytes = buffer.bytes();
  for (std::size_t offset = 0; offset < bytes.size(); offset += word_bytes) {
    pack(&bytes[offset], pattern_word);
  }
  return buffer;
}

}  // namespace

std::size_t get_page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::optional<Workload> parse_transfer(std::uint32_t direction, std::uint64_t bytes,
                                       std::uint32_t check) {
  if ((direction != brw_read && direction != brw_write) || !is_valid_size(bytes) || check == 0 ||
      check > check_discard) {
    return std::nullopt;
  }
  return Workload{.kind = direction == brw_read ? Kind::read : Kind::write,
                  .size_bytes = bytes,
                  .check = check == check_discard ? Check::none : static_cast<Check>(check)};
}

std::span<const std::byte> get_pattern(std::size_t bytes) {
  static const PooledBuffer buffer = make_pattern();
  return buffer.bytes().first(bytes);
}

void poison_buffer(std::span<std::byte> data, Check check) {
  if (check == Check::full) {
    std::memset(data.data(), poison_byte, data.size());
  } else if (check == Check::simple) {
    std::memset(data.data(), poison_byte, word_bytes);
    std::memset(data.last(word_bytes).data(), poison_byte, word_bytes);
  }
}

std::optional<std::size_t> find_mismatch(std::span<const std::byte> data, Check check,
                                         std::endian sender_order) {
  if (check == Check::none) return std::nullopt;
  std::array<std::byte, word_bytes> word{};
  pack(word.data(), pattern_word, sender_order);
  const auto is_mismatch = [&](std::size_t offset) {
    return std::memcmp(&data[offset], word.data(), word_bytes) != 0;
  };

  const std::size_t last_offset = data.size() - word_bytes;
  if (is_mismatch(0)) return 0;
  if (check == Check::simple) {
    return is_mismatch(last_offset) ? std::optional(last_offset) : std::nullopt;
  }
  // The first word matches, so all words match if each equals its predecessor.
  if (std::memcmp(data.data(), data.data() + word_bytes, last_offset) == 0) return std::nullopt;
  std::size_t offset = 0;
  while (offset < last_offset && !is_mismatch(offset)) offset += word_bytes;
  return offset;
}

}  // namespace ulnet::selftest
