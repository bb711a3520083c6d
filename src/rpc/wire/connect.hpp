// The CONNECT and DISCONNECT methods.
#pragma once

#include <cstdint>
#include <ulnet/rpc/method.hpp>

namespace ulnet::rpc {

// Flags of Features.
inline constexpr std::uint64_t feature_version = 0x20;
inline constexpr std::uint64_t feature_adaptive_timeouts = 0x1000000;
inline constexpr std::uint64_t feature_full20 = 0x1000000000;
inline constexpr std::uint64_t feature_bulk_match_bits = 0x2000000000000000;
inline constexpr std::uint64_t rpc_layer_features =
    feature_version | feature_adaptive_timeouts | feature_full20 | feature_bulk_match_bits;
/// MULTIMODRPCS: the target allows Features::max_modifying_rpcs at a time, and not only one.
inline constexpr std::uint64_t feature_multiple_modifying_rpcs = 0x200000000000000;
/// In `flags2`: REP_MBITS, replies addressed by the bulk match bits. ulnet neither offers nor
/// accepts it.
inline constexpr std::uint64_t feature_reply_match_bits = 0x100000;

using ObdUuid = Text<max_name_bytes + 1>;

struct ConnectRequest {
  ObdUuid target{};
  ObdUuid uuid{};
  /// Constant across reconnections. It proves that the sender is the client that chose `uuid`.
  std::uint64_t cookie = 0;
  Features features;

  /// The last buffer is the SELinux policy, which is empty.
  auto buffers() { return std::tie(target, uuid, cookie, features, padding<0>); }
};

constexpr Method<> make_connect_method(const Protocol& protocol) {
  return detail::erase_types(Method<ConnectRequest, Features>{.opcode = protocol.connect_opcode,
                                                              .repeatable = true,
                                                              .version = ping.version,
                                                              .urgent = true});
}

constexpr Method<> make_disconnect_method(const Protocol& protocol) {
  return detail::erase_types(Method<Nothing, Nothing>{.opcode = protocol.disconnect_opcode,
                                                      .repeatable = true,
                                                      .version = ping.version,
                                                      .urgent = true});
}

}  // namespace ulnet::rpc
