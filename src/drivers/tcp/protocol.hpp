// socklnd's wire structures: the connection request, the hello and the frame header. Each uses its
// sender's byte order, which the magic number identifies.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <ulnet/error.hpp>
#include <vector>

#include "wire/bytes.hpp"
#include "wire/header.hpp"

namespace ulnet::tcp {

/// The purpose of a connection, from one endpoint's point of view. Small messages have a separate
/// connection so that they never queue behind large ones. For the same reason, zero-copy ACKs are
/// sent on `bulk_in`.
// NOLINTNEXTLINE(performance-enum-size)
enum class ConnectionType : std::uint32_t {
  any = 0,
  control = 1,
  bulk_in = 2,
  bulk_out = 3,
  refusal = 0xffffffff,  ///< In a reply: the connection is refused.
};

/// Returns the type of the same connection from the other endpoint's point of view.
constexpr ConnectionType invert_type(ConnectionType type) {
  if (type == ConnectionType::bulk_in) return ConnectionType::bulk_out;
  return type == ConnectionType::bulk_out ? ConnectionType::bulk_in : type;
}

inline constexpr std::uint32_t narrow_version = 3;
inline constexpr std::uint32_t large_version = 4;

/// Version 4 is used only for large NIDs, because it can trigger an assertion in Lustre 2.16.
constexpr std::uint32_t get_hello_version(const Nid& nid) {
  return nid.is_large() ? large_version : narrow_version;
}
constexpr bool is_version_supported(std::uint32_t version, const Nid& nid) {
  return version >= get_hello_version(nid) && version <= large_version;
}
constexpr wire::NidForm get_nid_form(std::uint32_t version) {
  return version == large_version ? wire::NidForm::large : wire::NidForm::narrow;
}

struct Hello {
  std::uint32_t version = narrow_version;
  ProcessId source;
  ProcessId destination{Nid{}, 0};
  /// Changes at each start of the source node, so that peers detect a restart.
  std::uint64_t incarnation = 0;
  ConnectionType type = ConnectionType::control;
  /// The byte order of this hello and of later frame headers. This driver always sends
  /// little-endian.
  std::endian order = std::endian::little;
};

/// Encodes the first bytes on a connection, which name the requested NID of the listener.
std::vector<std::byte> encode_request(const Nid& listener);
/// Encodes the reply to a request of unknown version, which carries the supported version.
std::vector<std::byte> encode_version_reply();
std::vector<std::byte> encode_hello(const Hello& hello);

/// Return the number of bytes required for decoding, as far as `prefix` determines it.
std::size_t get_request_bytes(std::span<const std::byte> prefix);
std::size_t get_hello_bytes(std::span<const std::byte> prefix);

/// Returns the wildcard NID if the request has an LNet magic number but an unknown version.
Result<Nid> decode_request(std::span<const std::byte> bytes);
/// If the version is unknown, sets only `version` and `order`.
Result<Hello> decode_hello(std::span<const std::byte> bytes);

inline constexpr std::size_t frame_header_bytes = 24;
inline constexpr std::uint32_t noop_frame = 0xc0;
inline constexpr std::uint32_t lnet_frame = 0xc1;

/// Returns the size of the frame header and the LNet header, which precede the payload.
constexpr std::size_t get_frame_prefix_bytes(wire::NidForm form) {
  return frame_header_bytes + wire::get_header_size(form);
}

/// The checksum and the zero-copy cookies are always zero.
[[gnu::flatten]] inline void encode_frame_prefix(const wire::Header& header, wire::NidForm form,
                                                 std::byte* destination) {
  wire::Writer writer(destination);
  writer.write_u32(lnet_frame);
  writer.write_zeros(frame_header_bytes - 4);
  wire::encode(header, form, writer);
}

/// A frame without an LNet message. It acknowledges the zero-copy cookies from `first` to `last`.
struct Noop {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
};
inline constexpr Noop keepalive{.first = 0, .last = 1};

inline void encode_noop(const Noop& noop, std::byte* destination) {
  wire::Writer writer(destination);
  writer.write_u32(noop_frame);
  writer.write_u32(0);
  writer.write_u64(noop.first == noop.last ? 0 : noop.first);
  writer.write_u64(noop.last);
}

}  // namespace ulnet::tcp
