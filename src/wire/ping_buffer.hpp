// The ping buffer (`lnet_ping_info`): a node's NIDs and features, read by a ping and written by a
// push.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <ulnet/error.hpp>
#include <ulnet/operations.hpp>
#include <vector>

namespace ulnet::wire {

inline constexpr Portal ping_portal = 0;
inline constexpr std::uint64_t ping_match_bits = std::uint64_t{1} << 63U;

/// The size for 4096 IPv6 interfaces, the maximum of the newest kernels.
inline constexpr std::size_t max_ping_buffer_bytes = 32 + (4096 * 24);

std::vector<std::byte> encode_ping_buffer(const PeerInfo& node);

/// Returns the total size declared by a ping buffer. `prefix` must hold at least its first 32
/// bytes.
Result<std::size_t> get_ping_buffer_size(std::span<const std::byte> prefix);

Result<PeerInfo> decode_ping_buffer(std::span<const std::byte> bytes);

}  // namespace ulnet::wire
