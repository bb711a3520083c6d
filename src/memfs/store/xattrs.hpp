// Extended attributes, including ACLs and the permission checks that use them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "memfs/store/store.hpp"

namespace ulnet::memfs {

inline constexpr std::uint32_t max_xattr_bytes = 65536;

/// Returns what `xattr` counts against the capacity.
inline std::uint64_t get_cost(const fs::Xattr& xattr) {
  return sizeof xattr + xattr.name.size() + xattr.value.size();
}

/// Returns the file layout or the directory layout that replies carry. Empty if there is none.
lustre::Bytes encode_own_layout(const Inode& inode);
/// Returns the stored xattrs, and those that an MDT keeps for itself.
std::vector<fs::Xattr> list_xattrs(const Inode& inode);

/// Returns true for the xattrs in which Lustre keeps its own state.
bool is_reserved_xattr(std::string_view name);

/// Without a `value`, removes the xattr. As in Linux, an access ACL sets the mode, and is not
/// stored if the mode says the same.
Result<void> set_xattr(Store& store, Inode& inode, const std::string& name,
                       std::optional<std::string> value);
/// Also changes the access ACL.
void set_permission_bits(Inode& inode, std::uint32_t permission_bits);

/// `permissions` has R_OK, W_OK and X_OK. `groups` adds to those of `caller`.
bool is_permitted(const Inode& inode, const lustre::Identity& caller,
                  std::span<const std::uint32_t> groups, unsigned permissions);

}  // namespace ulnet::memfs
