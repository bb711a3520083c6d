// The LNet message header. It is always little-endian, and takes 72 bytes, or 96 with large NIDs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ulnet/buffers.hpp>
#include <ulnet/nid.hpp>
#include <utility>

#include "wire/bytes.hpp"

namespace ulnet::wire {

// NOLINTNEXTLINE(performance-enum-size): narrowing could make an invalid wire value valid.
enum class MessageType : std::uint32_t { ack = 0, put = 1, get = 2, reply = 3 };

/// Identifies the operation that an ACK or a REPLY completes. Opaque to the peer.
struct Handle {
  std::uint64_t first = ~std::uint64_t{0};
  std::uint64_t second = ~std::uint64_t{0};

  /// Returns true for the default handle, all ones, which requests no ACK.
  [[nodiscard]] bool is_none() const { return *this == Handle{}; }
  friend bool operator==(const Handle&, const Handle&) = default;
};

struct Header {
  ProcessId destination;
  ProcessId source;
  MessageType type = MessageType::put;
  std::uint32_t payload_bytes = 0;
  Handle handle{};
  std::uint64_t match_bits = 0;   ///< All but REPLY.
  std::uint64_t header_data = 0;  ///< PUT.
  std::uint32_t portal = 0;       ///< PUT and GET.
  std::uint32_t offset = 0;       ///< PUT and GET.
  std::uint32_t length = 0;       ///< GET: bytes requested. ACK: bytes stored.

  friend bool operator==(const Header&, const Header&) = default;
};

constexpr std::size_t get_header_size(NidForm form) { return 56 + (2 * get_nid_size(form)); }

inline void encode(const Header& header, NidForm form, Writer& out) {
  out.write_nid(header.destination.nid, form);
  out.write_nid(header.source.nid, form);
  out.write_u32(header.destination.pid);
  out.write_u32(header.source.pid);
  out.write_u32(std::to_underlying(header.type));
  out.write_u32(header.payload_bytes);
  out.write_u64(header.handle.first);
  out.write_u64(header.handle.second);
  switch (header.type) {
    case MessageType::put:
      out.write_u64(header.match_bits);
      out.write_u64(header.header_data);
      out.write_u32(header.portal);
      out.write_u32(header.offset);
      break;
    case MessageType::get:
      out.write_u64(header.match_bits);
      out.write_u32(header.portal);
      out.write_u32(header.offset);
      out.write_u32(header.length);
      out.write_zeros(4);
      break;
    case MessageType::ack:
      out.write_u64(header.match_bits);
      out.write_u32(header.length);
      out.write_zeros(12);
      break;
    case MessageType::reply:
      out.write_zeros(24);
      break;
  }
}

/// Reads get_header_size(form) bytes without validating them; see validate_header().
inline void decode(const std::byte* bytes, NidForm form, Header& header) {
  Reader in(bytes);
  in.read_nid(form, header.destination.nid);
  in.read_nid(form, header.source.nid);
  header.destination.pid = in.read_u32();
  header.source.pid = in.read_u32();
  header.type = static_cast<MessageType>(in.read_u32());
  header.payload_bytes = in.read_u32();
  header.handle.first = in.read_u64();
  header.handle.second = in.read_u64();
  header.match_bits = header.header_data = header.portal = header.offset = header.length = 0;
  switch (header.type) {
    case MessageType::put:
      header.match_bits = in.read_u64();
      header.header_data = in.read_u64();
      header.portal = in.read_u32();
      header.offset = in.read_u32();
      break;
    case MessageType::get:
      header.match_bits = in.read_u64();
      header.portal = in.read_u32();
      header.offset = in.read_u32();
      header.length = in.read_u32();
      break;
    case MessageType::ack:
      header.match_bits = in.read_u64();
      header.length = in.read_u32();
      break;
    case MessageType::reply:
      break;
  }
}

inline Header decode_header(const std::byte* bytes, NidForm form) {
  Header header;
  decode(bytes, form, header);
  return header;
}

/// Returns a description of what is invalid in `header`, or null if it is valid.
inline const char* validate_header(const Header& header) {
  if (header.type > MessageType::reply) return "a message of unknown type";
  if (header.payload_bytes > max_payload_bytes) return "a payload of more than 1 MiB";
  const bool allows_payload = header.type == MessageType::put || header.type == MessageType::reply;
  if (!allows_payload && header.payload_bytes != 0) return "a payload on an ACK or a GET";
  if (header.source.nid.is_any() || header.destination.nid.is_any()) return "an invalid NID";
  return nullptr;
}

}  // namespace ulnet::wire
