// Checksums of bulk data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace ulnet::lustre {

/// `OBD_CKSUM_*`: bits of rpc::Features::checksum_types.
enum class ChecksumType : std::uint8_t { adler = 0x2, crc32c = 0x4 };
inline constexpr std::uint32_t supported_checksum_types = 0x6;

/// Returns the fastest of the types that a server has accepted, if there is one.
std::optional<ChecksumType> choose_checksum_type(std::uint32_t accepted_types);

/// The checksum of a sequence of pieces.
class Checksum {
 public:
  explicit Checksum(ChecksumType type);
  void add(std::span<const std::byte> bytes);
  [[nodiscard]] std::uint32_t get_value() const;

 private:
  ChecksumType type_;
  std::uint32_t state_;
};

std::uint32_t compute_checksum(ChecksumType type, std::span<const std::byte> bytes);

}  // namespace ulnet::lustre
