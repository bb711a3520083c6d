#include "lustre/wire/checksum.hpp"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <tuple>
#include <utility>

namespace ulnet::lustre {
namespace {

std::chrono::nanoseconds measure_checksum_time(ChecksumType type) {
  const std::array<std::byte, 16384> data{};
  auto shortest_time = std::chrono::nanoseconds::max();
  for (int round = 0; round < 4; ++round) {
    const auto start_time = std::chrono::steady_clock::now();
    std::ignore = compute_checksum(type, data);
    shortest_time = std::min(shortest_time, std::chrono::steady_clock::now() - start_time);
  }
  return shortest_time;
}

/// CRC32C detects more errors, but is many times slower on a CPU with no instruction for it, or
/// with an emulated one.
std::array<ChecksumType, 2> rank_checksum_types() {
  using enum ChecksumType;
  if (measure_checksum_time(crc32c) > 2 * measure_checksum_time(adler)) return {adler, crc32c};
  return {crc32c, adler};
}

}  // namespace

std::optional<ChecksumType> choose_checksum_type(std::uint32_t accepted_types) {
  static const std::array<ChecksumType, 2> ranked_types = rank_checksum_types();
  for (const ChecksumType type : ranked_types) {
    if ((accepted_types & std::to_underlying(type)) != 0) return type;
  }
  return std::nullopt;
}

Checksum::Checksum(ChecksumType type)
    : type_(type), state_(type == ChecksumType::adler ? 1 : 0xffffffff) {}

void Checksum::add(std::span<const std::byte> bytes) {
  // crc32_iscsi() takes its length as an int.
  constexpr std::size_t max_piece_bytes = std::size_t{1} << 30U;
  while (!bytes.empty()) {
    const std::size_t size = std::min(bytes.size(), max_piece_bytes);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): ISA-L only reads it.
    auto* const data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    state_ = type_ == ChecksumType::adler ? isal_adler32(state_, data, size)
                                          : crc32_iscsi(data, static_cast<int>(size), state_);
    bytes = bytes.subspan(size);
  }
}

std::uint32_t Checksum::get_value() const {
  return type_ == ChecksumType::adler ? state_ : ~state_;
}

std::uint32_t compute_checksum(ChecksumType type, std::span<const std::byte> bytes) {
  Checksum checksum(type);
  checksum.add(bytes);
  return checksum.get_value();
}

}  // namespace ulnet::lustre
