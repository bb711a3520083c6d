// Connection negotiation: builds and validates the private data of the RDMA CM handshake.
#pragma once

#include <cstdint>
#include <expected>
#include <span>
#include <string>
#include <ulnet/config.hpp>
#include <ulnet/error.hpp>
#include <vector>

#include "drivers/o2ib/protocol.hpp"

namespace ulnet::o2ib {

/// Every kernel accepts this fragment count. This driver's sinks have one fragment.
inline constexpr std::uint16_t offered_fragment_count = 256;

/// The endpoints and parameters of a connection. On the active side, `peer.incarnation` is zero
/// until the `connect_ack` arrives.
struct ConnectionSetup {
  EndpointId local;
  EndpointId peer;
  ConnectionParameters parameters;
};

/// Encodes a `connect_request` or a `connect_ack`.
std::vector<std::byte> encode_private_data(Type type, const ConnectionSetup& setup);

/// The settings of the listener on one address.
struct ListenerConfig {
  std::vector<Nid> nids;
  std::uint64_t incarnation = 0;
  Accept accept = Accept::secure;
  std::uint16_t max_queue_depth = 0;
  /// On iWARP a kernel cannot read a rejection's private data, so an excessive queue depth is
  /// clamped instead of rejected.
  bool clamps_queue_depth = false;
};

struct RejectedRequest {
  Rejection rejection;
  /// For the local log.
  std::string message;
};

/// Validates a connection request from the given IPv4 `address` and `port`.
std::expected<ConnectionSetup, RejectedRequest> validate_connect_request(
    const ListenerConfig& listener_config, std::span<const std::byte> private_data,
    std::uint32_t address, std::uint16_t port);

/// Validates the response to a connection request that was sent with `offer`.
Result<ConnectionSetup> validate_connect_ack(const ConnectionSetup& offer,
                                             std::span<const std::byte> private_data);

/// The reason why a connection attempt failed or a connection closed.
struct ConnectionFailure {
  Error error;
  /// True if an early retry is likely to succeed.
  bool is_transient = false;
};

/// Converts `rejection` to a failure, and updates `offer` if the peer accepts other parameters.
ConnectionFailure handle_rejection(const Rejection& rejection, bool is_privileged_port,
                                   ConnectionParameters& offer);

}  // namespace ulnet::o2ib
