// A FID, which identifies an inode or an object in the whole file system.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>

namespace ulnet::fs {

/// `lu_fid`.
struct Fid {
  std::uint64_t sequence = 0;
  std::uint32_t object_id = 0;
  std::uint32_t version = 0;

  auto fields() { return std::tie(sequence, object_id, version); }
  friend auto operator<=>(const Fid&, const Fid&) = default;
};

/// For example `[0x200000007:0x1:0x0]`.
std::string to_string(const Fid& fid);

/// Returns whether `fid` can name an inode or an object. A zero FID cannot.
constexpr bool is_valid(const Fid& fid) { return fid.sequence != 0 && fid.version == 0; }

/// Returns the `st_ino` that a kernel client shows for `fid`.
std::uint64_t get_inode_number(const Fid& fid);

/// For Boost's hash containers.
constexpr std::size_t hash_value(const Fid& fid) {
  return (fid.sequence * 0x9e3779b97f4a7c15U) ^ fid.object_id ^ (std::uint64_t{fid.version} << 32U);
}

}  // namespace ulnet::fs
