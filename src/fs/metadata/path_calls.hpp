// The calls of FileSystem that take a Location, with the permission checks of each.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fs/metadata/directory_stream.hpp"
#include "fs/metadata/metadata.hpp"

namespace ulnet::fs::path_calls {

Task<Result<Fid>> look_up(Metadata& metadata, const Context& context, Location location);
Task<Result<Attributes>> stat(Metadata& metadata, const Context& context, Location location,
                              AttributeMask mask);
Task<Result<void>> check_access(Metadata& metadata, const Context& context, Location location,
                                unsigned permissions);
Task<Result<std::string>> read_link(Metadata& metadata, const Context& context, Location location);

Task<Result<std::string>> get_xattr(Metadata& metadata, const Context& context, Location location,
                                    std::string name);
Task<Result<std::vector<Xattr>>> get_xattrs(Metadata& metadata, const Context& context,
                                            Location location);
Task<Result<Acl>> get_acl(Metadata& metadata, const Context& context, Location location,
                          AclType type);

Task<Result<Layout>> get_layout(Metadata& metadata, const Context& context, Location location);
Task<Result<DirectoryLayout>> get_directory_layout(Metadata& metadata, const Context& context,
                                                   Location location);

Task<Result<OpenHandle>> open(Metadata& metadata, const Context& context, Location location);
Task<Result<std::unique_ptr<DirectoryStream>>> open_directory(Metadata& metadata,
                                                              const Context& context,
                                                              Location location,
                                                              DirectoryOptions options);

}  // namespace ulnet::fs::path_calls
