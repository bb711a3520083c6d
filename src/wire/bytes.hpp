// Cursors over packed wire structures. They do no bounds checking: callers check the length first.
#pragma once

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <ulnet/nid.hpp>
#include <utility>

namespace ulnet::wire {

/// The wire encoding of a NID: one 64-bit number, or 20 bytes with room for an IPv6 address.
enum class NidForm : std::uint8_t { narrow, large };

constexpr std::size_t get_nid_size(NidForm form) { return form == NidForm::narrow ? 8 : 20; }

constexpr std::uint64_t pack_nid(const Nid& nid) {
  if (nid.is_any()) return ~std::uint64_t{0};
  return (static_cast<std::uint64_t>(nid.net().type) << 48U) |
         (std::uint64_t{nid.net().number} << 32U) | nid.address()[0];
}

constexpr Nid unpack_nid(std::uint64_t packed) {
  const Net net{.type = static_cast<NetType>(packed >> 48U),
                .number = static_cast<std::uint16_t>(packed >> 32U)};
  const bool is_wildcard = net.type == NetType::any;
  return {is_wildcard ? Net{} : net, is_wildcard ? 0 : static_cast<std::uint32_t>(packed)};
}

class Reader {
 public:
  explicit Reader(const std::byte* data, std::endian order = std::endian::little)
      : position_(data), order_(order) {}

  template <std::integral T>
  T read() {
    T value;
    std::memcpy(&value, position_, sizeof value);
    position_ += sizeof value;
    return order_ == std::endian::native ? value : std::byteswap(value);
  }
  std::uint8_t read_u8() { return read<std::uint8_t>(); }
  std::uint16_t read_u16() { return read<std::uint16_t>(); }
  std::uint32_t read_u32() { return read<std::uint32_t>(); }
  std::uint64_t read_u64() { return read<std::uint64_t>(); }

  Nid read_nid(NidForm form) {
    Nid nid;
    read_nid(form, nid);
    return nid;
  }
  /// Writes to `nid` in place, because copying a newly written Nid causes a store-forwarding stall.
  void read_nid(NidForm form, Nid& nid) {
    if (form == NidForm::narrow) {
      nid = unpack_nid(read_u64());
    } else {
      nid = read_large_nid(4);
    }
  }

  /// Reads a large NID with `word_count` address words. It is big-endian regardless of `order_`.
  /// Returns the wildcard if its size field is invalid.
  Nid read_large_nid(std::size_t word_count) {
    Reader in(position_, std::endian::big);
    skip(4 + (4 * word_count));
    const std::size_t address_bytes = in.read_u8() + 4U;
    const Net net{.type = static_cast<NetType>(in.read_u8()), .number = in.read_u16()};
    if (net.type == NetType::any || address_bytes > 4 * word_count) return {};
    Nid::Address address{};
    for (std::size_t word = 0; 4 * word < address_bytes; ++word) address[word] = in.read_u32();
    return {net, address, address_bytes};
  }

  void skip(std::size_t bytes) { position_ += bytes; }
  [[nodiscard]] const std::byte* get_position() const { return position_; }

 private:
  const std::byte* position_;
  std::endian order_;
};

/// Returns the byte order in which `data` starts with `magic`, or nullopt if there is none.
inline std::optional<std::endian> detect_byte_order(const std::byte* data, std::uint32_t magic) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    if (Reader(data, order).read_u32() == magic) return order;
  }
  return std::nullopt;
}

/// Writes in little-endian order, which every peer accepts.
class Writer {
 public:
  explicit Writer(std::byte* data) : position_(data) {}

  template <std::integral T>
  void write(T value) {
    if constexpr (std::endian::native != std::endian::little) value = std::byteswap(value);
    std::memcpy(position_, &value, sizeof value);
    position_ += sizeof value;
  }
  void write_u8(std::uint8_t value) { write(value); }
  void write_u16(std::uint16_t value) { write(value); }
  void write_u32(std::uint32_t value) { write(value); }
  void write_u64(std::uint64_t value) { write(value); }

  void write_nid(const Nid& nid, NidForm form) {
    if (form == NidForm::narrow) {
      write_u64(pack_nid(nid));
    } else {
      write_large_nid(nid, 4);
    }
  }

  void write_large_nid(const Nid& nid, std::size_t word_count) {
    write_u8(static_cast<std::uint8_t>(nid.address_bytes() - 4));
    write_u8(std::to_underlying(nid.net().type));
    write_u16(std::byteswap(nid.net().number));
    for (std::size_t word = 0; word < word_count; ++word) {
      write_u32(std::byteswap(nid.address()[word]));
    }
  }

  void write_zeros(std::size_t bytes) {
    std::memset(position_, 0, bytes);
    position_ += bytes;
  }
  [[nodiscard]] std::byte* get_position() const { return position_; }

 private:
  std::byte* position_;
};

}  // namespace ulnet::wire
