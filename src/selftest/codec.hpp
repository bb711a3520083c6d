// Encodes and decodes selftest messages, which are packed and in the sender's byte order.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <ulnet/packed.hpp>

#include "selftest/messages.hpp"

namespace ulnet::selftest {

inline constexpr std::size_t message_bytes = 160;
using Message = std::array<std::byte, message_bytes>;

inline constexpr std::uint32_t message_magic = 0xeeb0f00d;
inline constexpr std::uint32_t protocol_version = 1;

struct Header {
  std::uint32_t magic = message_magic;
  std::uint32_t version = protocol_version;
  std::uint32_t type = 0;
  std::uint64_t unused = 0;
  Features features = 0;
  auto fields() { return std::tie(magic, version, type, unused, features); }
};

template <class Body>
void encode(Message& destination, std::uint32_t type, Features features, const Body& body) {
  destination.fill({});
  pack(pack(destination.data(), Header{.type = type, .features = features}), body);
}

template <class Body>
struct Received {
  std::endian order = std::endian::little;
  Header header{};
  Body body{};
};

/// Returns nullopt if the length, magic or type is wrong. The caller checks the version.
template <class Body>
std::optional<Received<Body>> decode(std::span<const std::byte> bytes, std::uint32_t type) {
  if (bytes.size() != message_bytes) return std::nullopt;
  Received<Body> received;
  if (bytes[0] == std::byte{message_magic >> 24U}) received.order = std::endian::big;
  unpack(unpack(bytes.data(), received.header, received.order), received.body, received.order);
  if (received.header.magic != message_magic || received.header.type != type) return std::nullopt;
  return received;
}

}  // namespace ulnet::selftest
