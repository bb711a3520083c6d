// What an MDT stores for one file or directory.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/layout.hpp>
#include <utility>
#include <vector>

#include "lustre/wire/records.hpp"
#include "memfs/store/sparse_data.hpp"

namespace ulnet::memfs {

/// In seconds since the epoch.
struct Times {
  std::int64_t access = 0;
  std::int64_t modification = 0;
  std::int64_t change = 0;

  void mark_modified(std::int64_t now) { modification = change = now; }
  /// Keeps the later of each.
  void merge(const Times& other) {
    access = std::max(access, other.access);
    modification = std::max(modification, other.modification);
    change = std::max(change, other.change);
  }
};

struct Entry {
  fs::Fid fid;
  /// The S_IFMT bits.
  std::uint32_t type = 0;
};

/// A plain directory, the master of a striped one, which has no entries, or one of its stripes.
struct Directory {
  /// By hash and name, which is the order of directory pages.
  std::map<std::pair<std::uint64_t, std::string>, Entry, std::less<>> entries;
  /// The directory or stripe that holds the name. For a stripe, its master.
  fs::Fid parent;
  fs::DirectoryLayout layout;

  [[nodiscard]] bool is_stripe() const { return layout.magic == fs::directory_magic::stripe; }
};

/// What requests need to know of a file's layout without decoding it.
struct LayoutSummary {
  /// The end of the component on the MDT, or 0.
  std::uint32_t dom_end = 0;
  bool is_mirrored = false;
  bool is_overstriped = false;
  /// The MDT may report the size as exact.
  bool has_exact_size = true;
};

/// The copy of a released file in an HSM archive.
struct Archive {
  SparseData data;
  /// Without objects.
  fs::Layout layout;
  bool is_restorable = true;
};

struct Inode {
  fs::Fid fid;
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t project_id = 0;
  std::uint32_t flags = 0;
  std::uint32_t link_count = 0;
  std::uint32_t open_count = 0;
  std::uint64_t device = 0;
  /// For a regular file, a copy of what its objects imply.
  std::uint64_t size_bytes = 0;
  std::uint64_t block_count = 0;
  Times times{};
  std::int64_t birth_time = 0;

  /// `trusted.lov`: a file's layout, or a directory's default for new files.
  lustre::Bytes layout{};
  LayoutSummary layout_summary{};
  /// Sent in place of the file's or directory's layout.
  std::optional<lustre::Bytes> raw_layout{};
  std::vector<fs::Xattr> xattrs{};
  std::string link_target{};
  std::unique_ptr<Directory> directory{};
  std::unique_ptr<Archive> archive{};

  [[nodiscard]] bool is_regular_file() const { return S_ISREG(mode); }
  [[nodiscard]] std::uint32_t get_type() const { return mode & S_IFMT; }

  /// Returns null if there is none.
  [[nodiscard]] const std::string* find_xattr(std::string_view name) const {
    const auto xattr = std::ranges::find(xattrs, name, &fs::Xattr::name);
    return xattr != xattrs.end() ? &xattr->value : nullptr;
  }
};

}  // namespace ulnet::memfs
