// What the records of MDTs, OSTs and locks have in common.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <ulnet/packed.hpp>
#include <vector>

namespace ulnet::lustre {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

/// `lustre_handle`: names a lock or an open file. Never 0.
using Handle = std::uint64_t;

/// A message buffer that is sent empty and ignored when received, but has an index.
inline constexpr const auto& empty_buffer = padding<0>;

/// `OBD_MD_*`: the fields of an MdtBody or Obdo that are set or requested.
namespace valid {
inline constexpr std::uint64_t id = 0x1;
inline constexpr std::uint64_t access_time = 0x2;
inline constexpr std::uint64_t modification_time = 0x4;
inline constexpr std::uint64_t change_time = 0x8;
inline constexpr std::uint64_t size = 0x10;
inline constexpr std::uint64_t blocks = 0x20;
inline constexpr std::uint64_t block_size = 0x40;
inline constexpr std::uint64_t mode = 0x80;
inline constexpr std::uint64_t type = 0x100;
inline constexpr std::uint64_t uid = 0x200;
inline constexpr std::uint64_t gid = 0x400;
inline constexpr std::uint64_t flags = 0x800;
inline constexpr std::uint64_t dom_size = 0x1000;
inline constexpr std::uint64_t link_count = 0x2000;
inline constexpr std::uint64_t parent = 0x4000;
inline constexpr std::uint64_t device = 0x10000;
inline constexpr std::uint64_t layout = 0x20000;  ///< FLEASIZE
inline constexpr std::uint64_t link_target = 0x40000;
inline constexpr std::uint64_t lock_handle = 0x80000;
inline constexpr std::uint64_t checksum = 0x100000;
inline constexpr std::uint64_t sequence = 0x1000000;  ///< FLGROUP
inline constexpr std::uint64_t file_fid = 0x2000000;  ///< FLFID
/// FLDIREA: a directory's `layout` buffer is set. It holds the default file layout, unless
/// `directory_layout` or `default_directory_layout` is set too.
inline constexpr std::uint64_t directory_xattr = 0x10000000;
inline constexpr std::uint64_t max_layout_size = 0x80000000;    ///< FLMODEASIZE
inline constexpr std::uint64_t remote = 0x100000000;            ///< MDS
inline constexpr std::uint64_t directory_layout = 0x400000000;  ///< MEA
inline constexpr std::uint64_t xattr = 0x1000000000;
inline constexpr std::uint64_t xattr_list = 0x2000000000;
inline constexpr std::uint64_t acl = 0x8000000000;
inline constexpr std::uint64_t cross_reference = 0x100000000000;
inline constexpr std::uint64_t default_directory_layout = 0x40000000000000;  ///< DEFAULT_MEA
inline constexpr std::uint64_t project_id = 0x100000000000000;
inline constexpr std::uint64_t lazy_size = 0x400000000000000;
inline constexpr std::uint64_t lazy_blocks = 0x800000000000000;
inline constexpr std::uint64_t birth_time = 0x1000000000000000;

inline constexpr std::uint64_t times = access_time | modification_time | change_time;
/// FLGETATTR.
inline constexpr std::uint64_t attributes = id | times | size | block_size | mode | type | uid |
                                            gid | flags | link_count | parent | device | sequence |
                                            project_id | birth_time;
}  // namespace valid

}  // namespace ulnet::lustre
