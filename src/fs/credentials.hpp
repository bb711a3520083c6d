// Turns what the kernel reports about a process into the identity that servers see.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ulnet/fs/context.hpp>

namespace ulnet::fs {

/// Returns the effective capabilities of `pid`, or none if they cannot be read.
std::uint64_t read_capabilities(pid_t pid);

/// `local` has IDs of this process's user namespace. Unless that is the host's, the result has the
/// IDs that they map to, and no capabilities.
Result<Credentials> make_host_credentials(const Credentials& local);

}  // namespace ulnet::fs
