// Reads a file system's list of targets from the MGS.
#pragma once

#include <string>
#include <vector>

#include "lustre/status/target_session.hpp"

namespace ulnet::lustre {

/// Returns the MDTs and then the OSTs, each sorted by index. Fails with ENOENT if `fs_name` is
/// unknown.
Task<Result<std::vector<Target>>> read_targets(TargetSession& session, rpc::Connection connection,
                                               std::string fs_name);

}  // namespace ulnet::lustre
