#include "memfs/store/xattrs.hpp"

#include <linux/capability.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <ulnet/fs/error.hpp>
#include <utility>

#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/xattr.hpp"

namespace ulnet::memfs {
namespace {

using Tag = fs::AclEntry::Tag;
namespace xattr_name = lustre::xattr_name;

constexpr std::string_view self_xattr_name = "trusted.lma";
constexpr std::uint32_t access_bits = 0777;
constexpr std::size_t minimal_acl_size = 3;

std::string to_value(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Result<fs::Acl> parse_acl(const std::string& value) {
  return lustre::decode_acl(std::as_bytes(std::span(value)));
}

/// Empty if there is none.
fs::Acl get_access_acl(const Inode& inode) {
  const std::string* const value = inode.find_xattr(xattr_name::access_acl);
  return value != nullptr ? parse_acl(*value).value_or(fs::Acl()) : fs::Acl();
}

/// Returns the position in the mode of the bits that mirror `entry`, if any do.
std::optional<unsigned> get_mode_shift(const fs::Acl& acl, const fs::AclEntry& entry) {
  if (entry.tag == Tag::owner) return 6;
  if (entry.tag == Tag::other) return 0;
  const bool has_mask = std::ranges::contains(acl, Tag::mask, &fs::AclEntry::tag);
  if (entry.tag == (has_mask ? Tag::mask : Tag::owning_group)) return 3;
  return std::nullopt;
}

std::uint32_t apply_acl_to_mode(const fs::Acl& acl, std::uint32_t mode) {
  mode &= ~access_bits;
  for (const fs::AclEntry& entry : acl) {
    if (const auto shift = get_mode_shift(acl, entry)) {
      mode |= std::uint32_t{entry.permissions} << *shift;
    }
  }
  return mode;
}

template <class IsMember>
bool is_permitted_by_acl(const Inode& inode, const fs::Acl& acl, std::uint32_t uid,
                         const IsMember& is_member, unsigned permissions) {
  const auto grants = [permissions](unsigned bits) { return (bits & permissions) == permissions; };
  const unsigned mask = inode.mode >> 3U;
  bool has_group_match = false;
  for (const fs::AclEntry& entry : acl) {
    if (entry.tag == Tag::user && entry.id == uid) return grants(entry.permissions & mask);
    if ((entry.tag == Tag::owning_group && is_member(inode.gid)) ||
        (entry.tag == Tag::group && is_member(entry.id))) {
      if (grants(entry.permissions & mask)) return true;
      has_group_match = true;
    }
  }
  return !has_group_match && grants(inode.mode);
}

bool is_permitted_by_capability(const Inode& inode, std::uint32_t capabilities,
                                unsigned permissions) {
  const auto has = [capabilities](unsigned number) { return ((capabilities >> number) & 1U) != 0; };
  const bool is_directory = S_ISDIR(inode.mode);
  if (has(CAP_DAC_OVERRIDE) &&
      ((permissions & X_OK) == 0 || is_directory || (inode.mode & 0111U) != 0)) {
    return true;
  }
  return has(CAP_DAC_READ_SEARCH) &&
         (permissions == R_OK || (is_directory && (permissions & W_OK) == 0));
}

}  // namespace

lustre::Bytes encode_own_layout(const Inode& inode) {
  if (inode.raw_layout) return *inode.raw_layout;
  if (!inode.directory) return inode.layout;
  const fs::DirectoryLayout& layout = inode.directory->layout;
  if (layout.magic == fs::directory_magic::none) return {};
  return lustre::encode_directory_layout(layout);
}

std::vector<fs::Xattr> list_xattrs(const Inode& inode) {
  // `lustre_mdt_attrs`: two words of flags, and the FID.
  std::array<std::byte, 8 + packed_bytes<fs::Fid>> self{};
  pack(&self[8], inode.fid);
  std::vector<fs::Xattr> xattrs{{std::string(self_xattr_name), to_value(self)}};
  const auto add_layout = [&xattrs](std::string_view name, Bytes bytes) {
    if (!bytes.empty()) xattrs.emplace_back(std::string(name), to_value(bytes));
  };
  add_layout(inode.directory ? xattr_name::directory_layout : xattr_name::layout,
             encode_own_layout(inode));
  if (inode.directory) add_layout(xattr_name::layout, inode.layout);
  xattrs.append_range(inode.xattrs);
  return xattrs;
}

bool is_reserved_xattr(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>(
      {xattr_name::layout, xattr_name::directory_layout, self_xattr_name, "trusted.link",
       "trusted.som", "trusted.hsm", "trusted.version"});
  return name.starts_with("lustre.") || std::ranges::contains(names, name);
}

Result<void> set_xattr(Store& store, Inode& inode, const std::string& name,
                       std::optional<std::string> value) {
  if (name.empty() || name.size() > lustre::max_name_bytes || name.contains('\0') ||
      (value && value->size() > max_xattr_bytes)) {
    return fs::fail_with_errno(
        ERANGE, std::format("xattr {:?} needs a name of 1 to {} bytes and a value of at most {}",
                            name, lustre::max_name_bytes, max_xattr_bytes));
  }
  std::uint32_t mode = inode.mode;
  if (value && (name == xattr_name::access_acl || name == xattr_name::default_acl)) {
    const Result<fs::Acl> acl = parse_acl(*value);
    if (!acl) return fs::fail_with_errno(EINVAL, acl.error().message);
    const bool is_access = name == xattr_name::access_acl;
    if (is_access && !acl->empty()) mode = apply_acl_to_mode(*acl, mode);
    if (acl->size() <= (is_access ? minimal_acl_size : 0)) value.reset();
  }

  if (value) {
    fs::Xattr added{name, std::move(*value)};
    if (auto reserved = store.capacity.reserve(get_cost(added)); !reserved) return reserved;
    inode.xattrs.push_back(std::move(added));
  }
  const auto previous = std::ranges::find(inode.xattrs, name, &fs::Xattr::name);
  if (inode.xattrs.end() - previous > (value ? 1 : 0)) {
    store.capacity.release(get_cost(*previous));
    inode.xattrs.erase(previous);
  }
  inode.mode = mode;
  return {};
}

void set_permission_bits(Inode& inode, std::uint32_t permission_bits) {
  inode.mode = inode.get_type() | (permission_bits & ALLPERMS);
  fs::Acl acl = get_access_acl(inode);
  if (acl.empty()) return;
  for (fs::AclEntry& entry : acl) {
    if (const auto shift = get_mode_shift(acl, entry)) {
      entry.permissions = (inode.mode >> *shift) & 7U;
    }
  }
  std::ranges::find(inode.xattrs, xattr_name::access_acl, &fs::Xattr::name)->value =
      to_value(lustre::encode_acl(acl));
}

bool is_permitted(const Inode& inode, const lustre::Identity& caller,
                  std::span<const std::uint32_t> groups, unsigned permissions) {
  if (is_permitted_by_capability(inode, caller.capabilities, permissions)) return true;
  const auto is_member = [&](std::uint32_t gid) {
    return gid == caller.gid || std::ranges::contains(groups, gid) ||
           (gid != lustre::no_group && std::ranges::contains(caller.groups, gid));
  };
  if (caller.uid == inode.uid) return ((inode.mode >> 6U) & permissions) == permissions;
  // As in Linux, an ACL whose mask is empty is not consulted.
  if (const fs::Acl acl = get_access_acl(inode); !acl.empty() && (inode.mode & S_IRWXG) != 0) {
    return is_permitted_by_acl(inode, acl, caller.uid, is_member, permissions);
  }
  return ((inode.mode >> (is_member(inode.gid) ? 3U : 0U)) & permissions) == permissions;
}

}  // namespace ulnet::memfs
