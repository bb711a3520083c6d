#include "fs/metadata/permissions.hpp"

#include <linux/capability.h>
#include <linux/limits.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "lustre/wire/mdt.hpp"
#include "lustre/wire/xattr.hpp"

namespace ulnet::fs {
namespace {

constexpr unsigned all_permissions = R_OK | W_OK | X_OK;
constexpr unsigned owner_shift = 6;
constexpr unsigned group_shift = 3;

bool grants(unsigned granted, unsigned permissions) { return (permissions & ~granted) == 0; }

/// For a caller who is not the owner. A named user's entry decides alone. Otherwise one matching
/// group must grant all of `permissions`, and the entry for others counts only if no group matches.
bool is_permitted_by_acl(const Credentials& credentials, const Attributes& attributes,
                         const Acl& acl, unsigned permissions) {
  using enum AclEntry::Tag;
  const auto find_permissions = [&](AclEntry::Tag tag, unsigned fallback) -> unsigned {
    const auto entry = std::ranges::find(acl, tag, &AclEntry::tag);
    return entry == acl.end() ? fallback : entry->permissions;
  };
  const unsigned limit = find_permissions(mask, all_permissions);
  bool matches_group = false;
  bool is_granted_by_group = false;
  for (const AclEntry& entry : acl) {
    if (entry.tag == user && entry.id == credentials.get_uid()) {
      return grants(entry.permissions & limit, permissions);
    }
    if (entry.tag != owning_group && entry.tag != group) continue;
    if (!credentials.is_in_group(entry.tag == group ? entry.id : attributes.gid)) continue;
    matches_group = true;
    is_granted_by_group |= grants(entry.permissions & limit, permissions);
  }
  return matches_group ? is_granted_by_group : grants(find_permissions(other, 0), permissions);
}

bool is_permitted_by_identity(const Credentials& credentials, const Attributes& attributes,
                              const Acl& acl, unsigned permissions) {
  const unsigned mode = attributes.mode;
  if (credentials.get_uid() == attributes.uid) return grants(mode >> owner_shift, permissions);
  // Linux ignores an ACL whose mask is empty.
  if (!acl.empty() && (mode & S_IRWXG) != 0) {
    return is_permitted_by_acl(credentials, attributes, acl, permissions);
  }
  return grants(credentials.is_in_group(attributes.gid) ? mode >> group_shift : mode, permissions);
}

bool is_permitted_by_capability(const Credentials& credentials, const Attributes& attributes,
                                unsigned permissions) {
  const unsigned read_search = attributes.is_directory() ? R_OK | X_OK : R_OK;
  if (grants(read_search, permissions) && credentials.has_capability(CAP_DAC_READ_SEARCH)) {
    return true;
  }
  const bool is_executable =
      attributes.is_directory() || (attributes.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) != 0;
  return credentials.has_capability(CAP_DAC_OVERRIDE) &&
         (is_executable || (permissions & X_OK) == 0);
}

}  // namespace

bool is_permitted(const Credentials& credentials, const Attributes& attributes, const Acl& acl,
                  unsigned permissions) {
  return is_permitted_by_identity(credentials, attributes, acl, permissions) ||
         is_permitted_by_capability(credentials, attributes, permissions);
}

Credentials squash_root(const Credentials& root, const lustre::RootSquash& squash) {
  return {squash.uid, squash.gid, {std::from_range, root.get_groups()}, 0};
}

std::uint32_t find_relevant_group(const Credentials& credentials, const Attributes& attributes,
                                  const Acl& acl, unsigned permissions) {
  for (const AclEntry& entry : acl) {
    if (entry.tag == AclEntry::Tag::group && grants(entry.permissions, permissions) &&
        credentials.is_in_group(entry.id)) {
      return entry.id;
    }
  }
  return credentials.is_in_group(attributes.gid) ? attributes.gid : lustre::no_group;
}

bool may_follow_link(const Credentials& credentials, const Attributes& link,
                     const Attributes& directory) {
  return !grants(directory.mode, S_ISVTX | S_IWOTH) || link.uid == credentials.get_uid() ||
         link.uid == directory.uid;
}

bool is_world_readable(const Attributes& attributes) {
  return !attributes.has_acl && grants(attributes.mode, S_IRUSR | S_IRGRP | S_IROTH);
}

int get_xattr_access_error(const Credentials& credentials, const Attributes& attributes,
                           bool is_readable, std::string_view name) {
  if (name.empty() || name.size() > XATTR_NAME_MAX) return ERANGE;
  if (name.contains('\0')) return EINVAL;
  // Lustre 2.14 stores a file's encryption context under this name.
  if (name == "security.c") return EPERM;
  if (name.starts_with("security.") || name == lustre::xattr_name::access_acl ||
      name == lustre::xattr_name::default_acl) {
    return 0;
  }
  if (name.starts_with("system.")) return EOPNOTSUPP;
  if (name.starts_with("trusted.")) return credentials.has_capability(CAP_SYS_ADMIN) ? 0 : ENODATA;
  const bool is_user_xattr = name.starts_with("user.");
  if (is_user_xattr && !attributes.is_regular_file() && !attributes.is_directory()) return ENODATA;
  if (!is_readable) return EACCES;
  return is_user_xattr || name.starts_with("lustre.") ? 0 : EOPNOTSUPP;
}

}  // namespace ulnet::fs
