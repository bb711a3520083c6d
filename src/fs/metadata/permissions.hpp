// The permission checks that Lustre's servers leave to the client. They are those of the Linux VFS.
#pragma once

#include <cstdint>
#include <string_view>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/context.hpp>

#include "lustre/mgc/root_squash.hpp"

namespace ulnet::fs {

/// `permissions` has R_OK, W_OK and X_OK. `acl` is the inode's access ACL.
bool is_permitted(const Credentials& credentials, const Attributes& attributes, const Acl& acl,
                  unsigned permissions);

/// Returns the credentials with which a squashed root is checked. As in a kernel client, it keeps
/// its supplementary groups.
Credentials squash_root(const Credentials& root, const lustre::RootSquash& squash);

/// Returns the caller's group that an MDT must know of to grant `permissions`, or lustre::no_group.
std::uint32_t find_relevant_group(const Credentials& credentials, const Attributes& attributes,
                                  const Acl& acl, unsigned permissions);

/// For a link in the last component of a path, as with `fs.protected_symlinks=1`: in a directory
/// like /tmp, nobody follows another user's link, whatever their capabilities.
bool may_follow_link(const Credentials& credentials, const Attributes& link,
                     const Attributes& directory);

/// Returns true if every user may list the directory, however a server maps identities.
bool is_world_readable(const Attributes& attributes);

/// Returns 0 if the caller may read the xattr `name`, or else the errno of getxattr().
/// `is_readable` is true if the caller has read permission on the inode.
int get_xattr_access_error(const Credentials& credentials, const Attributes& attributes,
                           bool is_readable, std::string_view name);

}  // namespace ulnet::fs
