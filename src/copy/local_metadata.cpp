#include "copy/local_metadata.hpp"

#include <fcntl.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>

namespace ulnet::copy {
namespace {

constexpr mode_t set_id_bits = S_ISUID | S_ISGID;

bool set_owner(const LocalInode& inode, uid_t uid, gid_t gid) {
  if (inode.name == nullptr) return fchown(inode.descriptor, uid, gid) == 0;
  return fchownat(inode.descriptor, inode.name, uid, gid, AT_SYMLINK_NOFOLLOW) == 0;
}

bool set_mode(const LocalInode& inode, mode_t mode) {
  if (inode.name == nullptr) return fchmod(inode.descriptor, mode) == 0;
  return fchmodat(inode.descriptor, inode.name, mode, AT_SYMLINK_NOFOLLOW) == 0;
}

bool set_times(const LocalInode& inode, const Metadata& metadata) {
  const std::array<timespec, 2> times{
      {{.tv_sec = metadata.access_time.time_since_epoch().count()},
       {.tv_sec = metadata.modification_time.time_since_epoch().count()}}};
  if (inode.name == nullptr) return futimens(inode.descriptor, times.data()) == 0;
  return utimensat(inode.descriptor, inode.name, times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

std::string get_entry_path(const LocalInode& inode) {
  return get_descriptor_path(inode.descriptor) + '/' + inode.name;
}

bool set_xattr(const LocalInode& inode, const fs::Xattr& xattr) {
  const auto& [name, value] = xattr;
  if (inode.name == nullptr) {
    return fsetxattr(inode.descriptor, name.c_str(), value.data(), value.size(), 0) == 0;
  }
  return lsetxattr(get_entry_path(inode).c_str(), name.c_str(), value.data(), value.size(), 0) == 0;
}

/// Removes an ACL that the inode has inherited from its directory, if any.
bool remove_acl(const LocalInode& inode, std::string_view acl_name) {
  const std::string name(acl_name);
  const int status = inode.name == nullptr
                         ? fremovexattr(inode.descriptor, name.c_str())
                         : lremovexattr(get_entry_path(inode).c_str(), name.c_str());
  return status == 0 || errno == ENODATA || errno == EOPNOTSUPP;
}

bool preserve_acl(const LocalInode& inode, const Metadata& metadata, std::string_view name) {
  const auto acl = std::ranges::find(metadata.xattrs, name, &fs::Xattr::name);
  return acl != metadata.xattrs.end() ? set_xattr(inode, *acl) : remove_acl(inode, name);
}

LocalResult<> preserve_permissions(const LocalInode& inode, const Metadata& metadata, mode_t mode) {
  LocalResult<> result;
  if (!preserve_acl(inode, metadata, access_acl_name)) {
    result = fail_action("preserving permissions for");
    // The group bits are the ACL's mask, and the ACL may deny users what the other bits allow.
    mode &= S_IRWXU;
  }
  if (S_ISDIR(metadata.mode) && !preserve_acl(inode, metadata, default_acl_name)) {
    result = fail_action("preserving permissions for");
  }
  if (!set_mode(inode, mode)) return fail_action("preserving permissions for");
  return result;
}

/// Calls `read`, which is like flistxattr() or fgetxattr(), with a buffer of the right size.
template <class Read>
std::optional<std::string> read_sized_value(Read read) {
  const ssize_t size = read(nullptr, 0);
  if (size < 0) return std::nullopt;
  std::string value(static_cast<std::size_t>(size), '\0');
  if (size > 0 && read(value.data(), value.size()) != size) return std::nullopt;
  return value;
}

bool inherit_xattrs(int replacement, int original, bool includes_acl) {
  const auto names = read_sized_value(std::bind_front(flistxattr, original));
  if (!names) return errno == EOPNOTSUPP;
  for (const auto name_range : std::views::split(*names, '\0')) {
    const std::string name(std::from_range, name_range);
    // A write to the original would remove its capabilities too.
    if (name.empty() || name == "security.capability") continue;
    if (name == access_acl_name && !includes_acl) continue;
    const auto value = read_sized_value(std::bind_front(fgetxattr, original, name.c_str()));
    if (!value || !set_xattr({replacement}, {name, *value})) return false;
  }
  return true;
}

}  // namespace

LocalResult<> preserve_metadata(const LocalInode& inode, const Metadata& metadata) {
  LocalResult<> result;
  if (!set_times(inode, metadata)) result = fail_action("preserving times for");

  // chown() clears the set-ID bits and security.capability, so it precedes them.
  mode_t mode = metadata.mode & ALLPERMS;
  if (!set_owner(inode, metadata.uid, metadata.gid)) {
    const bool is_expected = (errno == EPERM || errno == EINVAL) && geteuid() != 0;
    if (!is_expected && result) result = fail_action("failed to preserve ownership for");
    set_owner(inode, static_cast<uid_t>(-1), metadata.gid);
    // As in cp, a directory keeps them: there they grant nothing.
    if (!S_ISDIR(metadata.mode)) mode &= ~(set_id_bits | S_ISVTX);
  }

  for (const fs::Xattr& xattr : metadata.xattrs) {
    // `cp -a` ignores an xattr that the destination refuses.
    if (xattr.name != access_acl_name && xattr.name != default_acl_name) set_xattr(inode, xattr);
  }
  if (S_ISLNK(metadata.mode)) return result;
  const LocalResult<> permissions_result = preserve_permissions(inode, metadata, mode);
  return result ? permissions_result : result;
}

bool inherit_metadata(int replacement, int original, const struct stat& original_status,
                      bool includes_permissions) {
  if (!set_owner({replacement}, original_status.st_uid, original_status.st_gid) ||
      !remove_acl({replacement}, access_acl_name) ||
      !inherit_xattrs(replacement, original, includes_permissions)) {
    return false;
  }
  // A write by an ordinary user would clear the original's set-ID bits.
  const mode_t mode_mask = geteuid() == 0 ? ALLPERMS : ALLPERMS & ~set_id_bits;
  return !includes_permissions || set_mode({replacement}, original_status.st_mode & mode_mask);
}

}  // namespace ulnet::copy
