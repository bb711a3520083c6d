// What the requests of an MDT share: lookups, permission checks, and the attributes in replies.
#pragma once

#include <string_view>

#include "memfs/requests.hpp"

namespace ulnet::memfs {

/// Fails with ENOENT, or with EREMOTE for an inode of another MDT.
Result<Inode*> find_local_inode(const Request& request, const fs::Fid& fid);

/// Fails with EACCES. `permissions` has R_OK, W_OK and X_OK.
Result<void> check_permission(const Request& request, const Inode& inode,
                              const lustre::Identity& caller, unsigned permissions);

/// Returns nullopt if the name is absent. As in Lustre, only `parent` needs search permission.
Result<std::optional<Entry>> look_up_name(const Request& request, const fs::Fid& parent,
                                          std::string_view name, const lustre::Identity& caller);

/// Returns the attributes, and the layout, ACL or link target that `query.valid` asks for.
lustre::mdt::GetattrReply describe_inode(const Request& request, const Inode& inode,
                                         const lustre::MdtBody& query);
/// Returns the body that sends the client to another MDT.
lustre::MdtBody describe_remote_inode(const fs::Fid& fid);
/// Adds the size and times of the file's data on the MDT.
void add_dom_attributes(lustre::MdtBody& body, const lustre::Lvb& lvb);

}  // namespace ulnet::memfs
