// Sets the attributes of local files.
#pragma once

#include <sys/stat.h>

#include "copy/destination.hpp"
#include "copy/local_tree.hpp"

namespace ulnet::copy {

/// An open file or, with a `name`, an entry of an open directory. A link is never followed.
struct LocalInode {
  int descriptor = -1;
  const char* name = nullptr;
};

/// Sets the times, owner, xattrs, ACLs and mode, as many as possible, and returns the first error
/// that `cp -a` reports. The inode must be private, and at no time becomes more accessible than the
/// source.
LocalResult<> preserve_metadata(const LocalInode& inode, const Metadata& metadata);

/// Gives `replacement` the owner and xattrs of `original`, and if `includes_permissions` its ACL
/// and mode. Returns false if any of them cannot be kept.
bool inherit_metadata(int replacement, int original, const struct stat& original_status,
                      bool includes_permissions);

}  // namespace ulnet::copy
