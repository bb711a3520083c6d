// Layout: a 16-byte header; 16 bytes for each narrow NID, `0@lo` first; then the large NIDs. The
// status and size fields of the loopback entry hold the sequence number and the total length
// including the large NIDs.
#include "wire/ping_buffer.hpp"

#include <algorithm>
#include <bit>
#include <format>
#include <ulnet/format.hpp>
#include <utility>

#include "wire/bytes.hpp"

namespace ulnet::wire {
namespace {

constexpr std::uint32_t magic = 0x70696e67;
constexpr std::size_t header_size = 16;
constexpr std::size_t entry_size = 16;
constexpr std::uint32_t status_up = 0x15aac0de;
constexpr std::uint32_t status_down = 0xdeadface;

namespace feature {
constexpr std::uint32_t interface_status = 0x02;
constexpr std::uint32_t routing_disabled = 0x04;
constexpr std::uint32_t multi_rail = 0x08;
constexpr std::uint32_t discovery = 0x10;
constexpr std::uint32_t large_nids = 0x20;
constexpr std::uint32_t primary_is_large = 0x40;
}  // namespace feature

struct PingHeader {
  std::endian order = std::endian::little;
  std::uint32_t features = 0;
  std::uint32_t sequence = 0;
  /// The offsets past the last narrow NID and past the last NID.
  std::size_t narrow_end = 0;
  std::size_t end = 0;

  [[nodiscard]] bool has_feature(std::uint32_t bit) const { return (features & bit) != 0; }
};

template <class... Args>
std::unexpected<Error> make_protocol_error(std::format_string<Args...> format, Args&&... args) {
  return fail(
      {.code = Errc::protocol,
       .message = "invalid ping buffer: " + std::format(format, std::forward<Args>(args)...),
       .cause = Cause::invalid_ping_buffer});
}

Result<PingHeader> decode_ping_header(std::span<const std::byte> bytes) {
  if (bytes.size() < header_size + entry_size) {
    return make_protocol_error("size {} is below the minimum of {} bytes", bytes.size(),
                               header_size + entry_size);
  }
  const auto order = detect_byte_order(bytes.data(), magic);
  if (!order) {
    return make_protocol_error("magic is {:#010x}, expected {:#010x}",
                               Reader(bytes.data()).read_u32(), magic);
  }

  Reader in(bytes.data() + 4, *order);
  PingHeader header{.order = *order, .features = in.read_u32()};
  in.skip(4);  // The PID.
  const std::size_t narrow_count = in.read_u32();
  const Nid first_nid = in.read_nid(NidForm::narrow);
  header.sequence = in.read_u32();
  header.narrow_end = header_size + (narrow_count * entry_size);
  header.end = header.has_feature(feature::large_nids) ? in.read_u32() : header.narrow_end;

  if (!header.has_feature(feature::interface_status)) {
    return make_protocol_error("features {:#x} lack the interface status bit {:#x}",
                               header.features, feature::interface_status);
  }
  if (narrow_count == 0) return make_protocol_error("NID count is 0, expected at least 0@lo");
  if (first_nid != Nid::loopback()) {
    return make_protocol_error("first NID is {}, expected 0@lo", first_nid);
  }
  if (header.end < header.narrow_end) {
    return make_protocol_error("declared size {} is less than the {} bytes of its {} narrow NIDs",
                               header.end, header.narrow_end, narrow_count);
  }
  if (header.end > max_ping_buffer_bytes) {
    return make_protocol_error("declared size {} exceeds the maximum of {} bytes", header.end,
                               max_ping_buffer_bytes);
  }
  return header;
}

std::size_t count_address_words(std::size_t address_bytes) { return (address_bytes + 3) / 4; }

std::uint32_t encode_features(const PeerInfo& node, bool has_large_nids) {
  return feature::interface_status | (node.routing ? 0 : feature::routing_disabled) |
         (node.multi_rail ? feature::multi_rail : 0) | (node.discovery ? feature::discovery : 0) |
         (has_large_nids ? feature::large_nids : 0) |
         (node.primary.is_large() ? feature::primary_is_large : 0);
}

}  // namespace

std::vector<std::byte> encode_ping_buffer(const PeerInfo& node) {
  std::uint32_t narrow_count = 1;
  std::size_t large_bytes = 0;
  for (const auto& [nid, up] : node.interfaces) {
    if (nid.is_large()) {
      large_bytes += 8 + (4 * count_address_words(nid.address_bytes()));
    } else {
      ++narrow_count;
    }
  }

  std::vector<std::byte> bytes(header_size + (narrow_count * entry_size) + large_bytes);
  Writer out(bytes.data());
  out.write_u32(magic);
  out.write_u32(encode_features(node, large_bytes != 0));
  out.write_u32(lustre_pid);
  out.write_u32(narrow_count);
  out.write_nid(Nid::loopback(), NidForm::narrow);
  out.write_u32(node.sequence);
  out.write_u32(large_bytes != 0 ? static_cast<std::uint32_t>(bytes.size()) : 0);
  for (const auto& [nid, up] : node.interfaces) {
    if (nid.is_large()) continue;
    out.write_nid(nid, NidForm::narrow);
    out.write_u32(up ? status_up : status_down);
    out.write_u32(0);
  }
  for (const auto& [nid, up] : node.interfaces) {
    if (!nid.is_large()) continue;
    out.write_u32(up ? status_up : status_down);
    out.write_large_nid(nid, count_address_words(nid.address_bytes()));
  }
  return bytes;
}

Result<std::size_t> get_ping_buffer_size(std::span<const std::byte> prefix) {
  return decode_ping_header(prefix).transform([](const PingHeader& header) { return header.end; });
}

Result<PeerInfo> decode_ping_buffer(std::span<const std::byte> bytes) {
  const auto header = decode_ping_header(bytes);
  if (!header) return fail(header.error());
  if (bytes.size() < header->end) {
    return make_protocol_error("truncated to {} of {} bytes", bytes.size(), header->end);
  }

  PeerInfo node;
  node.multi_rail = header->has_feature(feature::multi_rail);
  node.discovery = header->has_feature(feature::discovery);
  node.routing = !header->has_feature(feature::routing_disabled);
  node.sequence = header->sequence;

  Reader in(bytes.data() + header_size + entry_size, header->order);
  while (in.get_position() < bytes.data() + header->narrow_end) {
    node.interfaces.push_back(
        {.nid = in.read_nid(NidForm::narrow), .up = in.read_u32() == status_up});
    in.skip(4);
  }
  const auto narrow_count = std::ssize(node.interfaces);
  const std::byte* const end = bytes.data() + header->end;
  while (end - in.get_position() >= 8) {
    const bool up = in.read_u32() == status_up;
    const std::size_t word_count =
        count_address_words(std::to_integer<std::size_t>(*in.get_position()) + 4);
    if (word_count > 4 ||
        end - in.get_position() < static_cast<std::ptrdiff_t>(4 + (4 * word_count))) {
      return make_protocol_error("a large NID with {} address words is oversized or truncated",
                                 word_count);
    }
    node.interfaces.push_back({.nid = in.read_large_nid(word_count), .up = up});
  }

  if (header->has_feature(feature::primary_is_large) &&
      std::ssize(node.interfaces) > narrow_count) {
    const auto first_large = node.interfaces.begin() + narrow_count;
    std::rotate(node.interfaces.begin(), first_large, first_large + 1);
  }
  std::erase_if(node.interfaces, [](const PeerInfo::Interface& interface) {
    return interface.nid.is_any() || interface.nid.net().type == NetType::lo;
  });
  node.primary = node.interfaces.empty() ? Nid::loopback() : node.interfaces.front().nid;
  return node;
}

}  // namespace ulnet::wire
