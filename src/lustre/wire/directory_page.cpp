#include "lustre/wire/directory_page.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <format>
#include <tuple>

#include "lustre/wire/byte_stream.hpp"
#include "lustre/wire/mdt.hpp"

namespace ulnet::lustre {
namespace {

/// `lu_dirpage`.
struct PageHeader {
  static constexpr std::uint32_t empty = 0x1;
  static constexpr std::uint32_t collision = 0x2;

  std::uint64_t start_hash = 0;
  std::uint64_t end_hash = 0;
  std::uint32_t flags = 0;
  auto fields() { return std::tie(start_hash, end_hash, flags, padding<4>); }
};
static_assert(packed_bytes<PageHeader> == 24);

/// `lu_dirent`. The name follows it, and then, at an even offset, the type.
struct EntryHeader {
  static constexpr std::uint32_t has_fid = 0x1;
  static constexpr std::uint32_t has_type = 0x2;

  fs::Fid fid{};
  std::uint64_t hash = 0;
  /// 0 in the last entry of a page.
  std::uint16_t record_bytes = 0;
  std::uint16_t name_bytes = 0;
  std::uint32_t attributes = 0;
  auto fields() { return std::tie(fid, hash, record_bytes, name_bytes, attributes); }
};
static_assert(packed_bytes<EntryHeader> == 32);
constexpr std::size_t record_bytes_offset = packed_bytes<fs::Fid> + sizeof(std::uint64_t);

constexpr std::size_t get_type_offset(std::size_t name_bytes) {
  return packed_bytes<EntryHeader> + name_bytes + (name_bytes % 2);
}

std::unexpected<Error> fail_page(std::string_view problem) {
  return fail(Errc::protocol, std::format("invalid directory page: {}", problem));
}

Result<void> decode_page_entries(ByteView bytes, std::uint64_t start_hash,
                                 std::vector<PageEntry>& entries) {
  while (true) {
    EntryHeader header;
    if (!unpack_front(bytes, header, std::endian::little)) {
      return fail_page("an entry is truncated");
    }
    const bool has_type = (header.attributes & EntryHeader::has_type) != 0;
    const std::size_t type_offset = get_type_offset(header.name_bytes);
    const std::size_t record_bytes = header.record_bytes != 0 ? header.record_bytes : bytes.size();
    if (record_bytes > bytes.size() || record_bytes < type_offset + (has_type ? 2 : 0)) {
      return fail_page(std::format("an entry of {} bytes has a name of {}, and {} bytes are left",
                                   record_bytes, header.name_bytes, bytes.size()));
    }
    const auto name = as_text(bytes.subspan(packed_bytes<EntryHeader>, header.name_bytes));
    if (name.size() > max_name_bytes || name.contains('/') || name.contains('\0')) {
      return fail_page(
          std::format("the name of {} is too long, or has a slash or NUL", to_string(header.fid)));
    }
    if (!name.empty() && header.hash >= start_hash) {
      std::uint16_t type = 0;
      if (has_type) unpack(&bytes[type_offset], type, std::endian::little);
      entries.push_back({.fid = header.fid,
                         .hash = header.hash,
                         .name = name,
                         .type = std::uint32_t{type} & S_IFMT});
    }
    if (header.record_bytes == 0) return {};
    bytes = bytes.subspan(record_bytes);
  }
}

}  // namespace

Result<PagesEnd> decode_directory_pages(ByteView pages, std::uint64_t start_hash,
                                        std::vector<PageEntry>& entries) {
  if (pages.empty() || pages.size() % page_bytes != 0) {
    return fail_page(std::format("the reply has {} bytes", pages.size()));
  }
  PageHeader header;
  for (; !pages.empty() && header.end_hash != end_of_directory; pages = pages.subspan(page_bytes)) {
    ByteView page = pages.first(page_bytes);
    std::ignore = consume_record(page, header);
    if ((header.flags & PageHeader::empty) != 0) continue;
    if (auto decoded = decode_page_entries(page, start_hash, entries); !decoded) {
      return fail(std::move(decoded.error()));
    }
  }
  if (header.end_hash != end_of_directory && header.end_hash <= start_hash) {
    return fail_page(
        std::format("a read from hash {:#x} ends at {:#x}", start_hash, header.end_hash));
  }
  // A server may also set the flag in a directory's last page.
  return PagesEnd{.next_hash = header.end_hash,
                  .has_collision = (header.flags & PageHeader::collision) != 0 &&
                                   header.end_hash != end_of_directory};
}

DirectoryPageWriter::DirectoryPageWriter(std::span<std::byte> pages, std::uint64_t start_hash)
    : pages_(pages), used_bytes_(packed_bytes<PageHeader>), start_hash_(start_hash) {}

bool DirectoryPageWriter::add_entry(const PageEntry& entry) {
  // As on a server, the size allows for a NUL after the name.
  const std::size_t record_bytes =
      (get_type_offset(entry.name.size() + 1) + 2 + 7) & ~std::size_t{7};
  if (used_bytes_ + record_bytes > page_bytes) {
    if (pages_.size() - page_offset_ < std::size_t{2} * page_bytes) return false;
    finish_page(entry.hash);
    page_offset_ += page_bytes;
    used_bytes_ = packed_bytes<PageHeader>;
    start_hash_ = entry.hash;
  }
  last_entry_offset_ = page_offset_ + used_bytes_;
  last_hash_ = entry.hash;
  used_bytes_ += record_bytes;

  const std::span<std::byte> record = pages_.subspan(last_entry_offset_, record_bytes);
  std::ranges::fill(record, std::byte{});
  const EntryHeader header{.fid = entry.fid,
                           .hash = entry.hash,
                           .record_bytes = static_cast<std::uint16_t>(record_bytes),
                           .name_bytes = static_cast<std::uint16_t>(entry.name.size()),
                           .attributes = EntryHeader::has_fid | EntryHeader::has_type};
  std::ranges::copy(std::as_bytes(std::span(entry.name)), pack(record.data(), header));
  pack(&record[get_type_offset(entry.name.size())], static_cast<std::uint16_t>(entry.type));
  return true;
}

std::size_t DirectoryPageWriter::finish(std::uint64_t next_hash) {
  finish_page(next_hash);
  return page_offset_ + page_bytes;
}

void DirectoryPageWriter::finish_page(std::uint64_t next_hash) {
  PageHeader header{.start_hash = start_hash_, .end_hash = next_hash, .flags = PageHeader::empty};
  if (last_entry_offset_ != 0) {
    header.flags = last_hash_ == next_hash ? PageHeader::collision : 0;
    pack(&pages_[last_entry_offset_ + record_bytes_offset], std::uint16_t{0});
  }
  const std::span<std::byte> page = pages_.subspan(page_offset_, page_bytes);
  pack(page.data(), header);
  std::ranges::fill(page.subspan(used_bytes_), std::byte{});
}

}  // namespace ulnet::lustre
