// An inode's attributes, and the masks that select them.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <ulnet/fs/fid.hpp>
#include <utility>
#include <vector>

namespace ulnet::fs {

enum class AttributeMask : std::uint8_t {
  /// Costs at most one RPC to an MDT.
  basic = 0,
  /// Also `size_bytes`, `block_count`, `link_count` and the times. For a regular file they cost an
  /// RPC for each stripe, and for a striped directory one for each MDT.
  all = 1,
};

using Timestamp = std::chrono::sys_seconds;

struct Attributes {
  Fid fid;
  /// The type and permission bits, as in `st_mode`.
  std::uint32_t mode = 0;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::uint32_t project_id = 0;
  /// `st_rdev`.
  std::uint64_t device = 0;
  /// As for FS_IOC_GETFLAGS.
  std::uint32_t flags = 0;
  std::uint32_t mdt_index = 0;
  /// Has an access ACL, so the group bits of `mode` are its mask.
  bool has_acl = false;
  /// The epoch if the server does not report it.
  Timestamp birth_time{};

  // Exact only with AttributeMask::all, except for the `link_count` of a file.

  std::uint32_t link_count = 0;
  std::uint64_t size_bytes = 0;
  /// In units of 512 bytes.
  std::uint64_t block_count = 0;
  Timestamp access_time{};
  Timestamp modification_time{};
  Timestamp change_time{};

  [[nodiscard]] bool is_directory() const { return S_ISDIR(mode); }
  [[nodiscard]] bool is_regular_file() const { return S_ISREG(mode); }
  [[nodiscard]] bool is_symbolic_link() const { return S_ISLNK(mode); }
};

struct Xattr {
  std::string name;
  /// Arbitrary bytes.
  std::string value;
  friend bool operator==(const Xattr&, const Xattr&) = default;
};

struct AclEntry {
  /// The values of Linux's `system.posix_acl_access` format.
  enum class Tag : std::uint8_t {
    owner = 0x1,
    user = 0x2,
    owning_group = 0x4,
    group = 0x8,
    mask = 0x10,
    other = 0x20,
  };

  Tag tag = Tag::other;
  /// R_OK, W_OK and X_OK.
  std::uint16_t permissions = 0;
  /// For Tag::user and Tag::group.
  std::uint32_t id = 0;
  friend bool operator==(const AclEntry&, const AclEntry&) = default;
};

/// Empty if the inode has none.
using Acl = std::vector<AclEntry>;
enum class AclType : std::uint8_t { access, directory_default };

}  // namespace ulnet::fs
