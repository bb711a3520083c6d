#include "lustre/wire/xattr.hpp"

#include <bit>
#include <format>
#include <tuple>
#include <utility>

#include "lustre/wire/byte_stream.hpp"

namespace ulnet::lustre {
namespace {

using AclTag = fs::AclEntry::Tag;

constexpr std::uint32_t acl_version = 2;
constexpr std::uint32_t undefined_acl_id = 0xffffffff;

/// `posix_acl_xattr_entry`.
struct AclRecord {
  std::uint16_t tag = 0;
  std::uint16_t permissions = 0;
  std::uint32_t id = 0;
  auto fields() { return std::tie(tag, permissions, id); }
};

constexpr std::uint32_t to_bit(AclTag tag) { return std::to_underlying(tag); }
constexpr std::uint32_t named_acl_tags = to_bit(AclTag::user) | to_bit(AclTag::group);
constexpr std::uint32_t required_acl_tags =
    to_bit(AclTag::owner) | to_bit(AclTag::owning_group) | to_bit(AclTag::other);

std::unexpected<Error> fail_acl(std::string_view problem) {
  return fail(Errc::protocol, std::format("invalid ACL: {}", problem));
}

}  // namespace

Result<fs::Acl> decode_acl(ByteView bytes) {
  fs::Acl acl;
  if (bytes.empty()) return acl;
  std::uint32_t version = 0;
  if (!consume_record(bytes, version) || version != acl_version ||
      bytes.size() % packed_bytes<AclRecord> != 0) {
    return fail_acl(std::format("version {}, and {} bytes of entries", version, bytes.size()));
  }
  std::uint32_t seen_tags = 0;
  for (AclRecord record; consume_record(bytes, record);) {
    // Tags are single bits in ascending order, and only the named ones repeat.
    const bool is_named = (record.tag & named_acl_tags) != 0;
    const bool is_in_order = seen_tags < (is_named ? 2U * record.tag : record.tag);
    if (!std::has_single_bit(record.tag) || record.tag > to_bit(AclTag::other) || !is_in_order ||
        record.permissions > 07) {
      return fail_acl(std::format("entry {} has the tag {:#x} and the permissions {:#o}",
                                  acl.size(), record.tag, record.permissions));
    }
    seen_tags |= record.tag;
    acl.push_back({.tag = static_cast<AclTag>(record.tag),
                   .permissions = record.permissions,
                   .id = is_named ? record.id : 0});
  }
  const bool needs_mask = (seen_tags & named_acl_tags) != 0;
  const std::uint32_t expected_tags = required_acl_tags | (needs_mask ? to_bit(AclTag::mask) : 0);
  if (!acl.empty() && (seen_tags & expected_tags) != expected_tags) {
    return fail_acl(std::format("the tags {:#x} are missing", expected_tags & ~seen_tags));
  }
  return acl;
}

Bytes encode_acl(const fs::Acl& acl) {
  Bytes bytes;
  if (!acl.empty()) append_record(bytes, acl_version);
  for (const fs::AclEntry& entry : acl) {
    const bool is_named = (to_bit(entry.tag) & named_acl_tags) != 0;
    append_record(bytes, AclRecord{.tag = std::to_underlying(entry.tag),
                                   .permissions = entry.permissions,
                                   .id = is_named ? entry.id : undefined_acl_id});
  }
  return bytes;
}

Result<std::vector<fs::Xattr>> decode_xattrs(ByteView names, ByteView values,
                                             std::span<const std::uint32_t> value_sizes) {
  std::vector<fs::Xattr> xattrs;
  std::string_view remaining_names = as_text(names);
  for (const std::uint32_t value_size : value_sizes) {
    const std::size_t name_size = remaining_names.find('\0');
    if (name_size == 0 || name_size == std::string_view::npos || value_size > values.size()) {
      return fail(Errc::protocol, std::format("invalid xattr list: entry {} of {} is truncated",
                                              xattrs.size(), value_sizes.size()));
    }
    xattrs.push_back({.name = std::string(remaining_names.substr(0, name_size)),
                      .value = std::string(as_text(values.first(value_size)))});
    remaining_names.remove_prefix(name_size + 1);
    values = values.subspan(value_size);
  }
  return xattrs;
}

EncodedXattrs encode_xattrs(std::span<const fs::Xattr> xattrs) {
  EncodedXattrs encoded;
  for (const auto& [name, value] : xattrs) {
    append_text(encoded.names, name);
    encoded.names.emplace_back();
    append_text(encoded.values, value);
    encoded.value_sizes.push_back(static_cast<std::uint32_t>(value.size()));
  }
  return encoded;
}

}  // namespace ulnet::lustre
