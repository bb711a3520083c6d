// Reads the captures of kernel Lustre in tests/data. It shares no code with the tcp driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace ulnet::test {

using Bytes = std::string;

inline constexpr std::uint16_t lnet_port = 988;

/// Reads a little-endian integer of `size` bytes at `offset`.
std::uint64_t read_integer(const Bytes& bytes, std::size_t offset, std::size_t size);

/// One connection request, hello or frame.
struct CapturedMessage {
  enum class Kind : std::uint8_t { request, hello, frame };

  Kind kind;
  bool from_initiator;
  /// Identifies the connection.
  std::uint16_t initiator_port;
  Bytes bytes;
};

/// `type_offset` is the offset of the LNet message type in a frame. NOOP frames are skipped.
std::vector<CapturedMessage> read_capture(const std::string& name, std::size_t type_offset);

}  // namespace ulnet::test
