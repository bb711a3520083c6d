// Path resolution, by the rules of Linux's path_resolution(7).
#pragma once

#include "fs/metadata/metadata.hpp"

namespace ulnet::fs {

struct ResolvedPath {
  InodeRef inode;
  /// The directory in which the last name was found. Null if the path ends with no name.
  InodeRef parent{};
  /// See NamedInode.
  lustre::MdtHandle handle{};
};

/// `intent` applies to the last component, as in Metadata::look_up(). What PERM covers of the
/// result is current.
Task<Result<ResolvedPath>> resolve_path(Metadata& metadata, const Context& context,
                                        const Location& location, lustre::Intent intent);

}  // namespace ulnet::fs
