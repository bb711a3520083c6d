// Directory pages (`lu_dirpage`), which are `page_bytes` long and little-endian on every host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/fs/fid.hpp>
#include <vector>

#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

/// MDS_DIR_END_OFF: the end hash of a directory's last page.
inline constexpr std::uint64_t end_of_directory = 0xfffffffffffffffe;

struct PageEntry {
  fs::Fid fid;
  std::uint64_t hash = 0;
  /// Has 1 to 255 bytes, none of them a slash or NUL. May be `.` or `..`.
  std::string_view name;
  /// The S_IFMT bits of the mode, or 0 if the server does not report them.
  std::uint32_t type = 0;
  friend bool operator==(const PageEntry&, const PageEntry&) = default;
};

/// Where a run of pages ends.
struct PagesEnd {
  /// The start hash of the next request, or `end_of_directory`.
  std::uint64_t next_hash = 0;
  /// LDF_COLLIDE: the last entry has `next_hash` too, so the next request returns it again.
  bool has_collision = false;
};

/// Appends the entries of the reply to a request from `start_hash` to `entries`, without those
/// whose hash is lower. Their names point into `pages`. Fails if a page or name is malformed, or if
/// the pages do not advance beyond `start_hash`, so that a loop over a directory ends.
Result<PagesEnd> decode_directory_pages(ByteView pages, std::uint64_t start_hash,
                                        std::vector<PageEntry>& entries);

/// Fills a buffer of whole pages with entries, which are added in hash order.
class DirectoryPageWriter {
 public:
  /// `pages` holds at least one page.
  DirectoryPageWriter(std::span<std::byte> pages, std::uint64_t start_hash);

  /// Returns false, and adds nothing, if the buffer is full.
  [[nodiscard]] bool add_entry(const PageEntry& entry);
  /// `next_hash` is that of the first entry not added, or `end_of_directory`. Returns the size of
  /// the pages used.
  std::size_t finish(std::uint64_t next_hash);

 private:
  void finish_page(std::uint64_t next_hash);

  std::span<std::byte> pages_;
  std::size_t page_offset_ = 0;
  // NOLINTNEXTLINE(*-use-default-member-init): the size of the page header is private.
  std::size_t used_bytes_;
  std::uint64_t start_hash_;
  /// Of the last entry in the current page; the offset is 0 if the page has none.
  std::size_t last_entry_offset_ = 0;
  std::uint64_t last_hash_ = 0;
};

}  // namespace ulnet::lustre
