// Hints between ulnet's clients and services, in the `header_data` of a message's PUT. Lustre sends
// 0 in that field and never reads it, so the PtlRPC message itself is unchanged.
#pragma once

#include <cstdint>

namespace ulnet::rpc::hint {

/// On a CONNECT reply: the service sends and understands the other hints.
inline constexpr std::uint64_t supported = 0x756c6e6574000001;

/// On a ping, which then gets no reply: the client has finished the call with the ping's XID, so
/// the service can stop its transfers and free its reply.
inline constexpr std::uint64_t call_released = supported + 1;

/// On an early reply: the call waits for a transfer that has not stalled.
inline constexpr std::uint64_t transfer_pending = supported + 2;
/// On an early reply: a transfer has failed, so the client must resend the request.
inline constexpr std::uint64_t transfer_failed = supported + 3;

/// A flag on a final reply: the bulk transfer has completed, possibly during an earlier attempt.
/// The other bits are its size in bytes.
inline constexpr std::uint64_t bulk_complete = std::uint64_t{1} << 63U;

}  // namespace ulnet::rpc::hint
