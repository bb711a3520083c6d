// The identity of a client of the control socket, as the kernel reports it.
#pragma once

#include <cstdint>
#include <ulnet/fs/context.hpp>

#include "daemon/socket.hpp"

namespace ulnet::cli {

/// Returns true for root and this process's user.
bool is_trusted_peer(const daemon::Socket& socket);

/// A user namespace reports every unmapped user as the overflow UID, so a peer with that UID can be
/// anyone.
bool is_ambiguous_uid(uid_t uid);

/// `claimed_capabilities` can only remove capabilities. A client in a user namespace claims none.
Result<fs::Credentials> get_peer_credentials(const daemon::Socket& socket,
                                             std::uint64_t claimed_capabilities);

}  // namespace ulnet::cli
