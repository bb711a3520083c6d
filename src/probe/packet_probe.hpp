// Tests whether a tcp path carries full-size packets in one direction.
//
// A node without services accepts no large LNet message silently: it logs a PUT that matches
// nothing, and a push changes its peer table. So the large packets consist of small frames.
#pragma once

#include <cstddef>
#include <cstdint>

#include "probe/probe_socket.hpp"

namespace ulnet::probe {

enum class Direction : std::uint8_t { send, receive };

/// The largest Ethernet jumbo frame in common use.
inline constexpr std::size_t max_probe_packet_bytes = 9216;
/// TCP_INFO does not measure smaller packets.
inline constexpr std::size_t min_probe_packet_bytes = 600;

struct PacketProbeOptions {
  Direction direction = Direction::send;
  /// Limits the IP packet size, as do both hosts' MTUs.
  std::size_t max_packet_bytes = max_probe_packet_bytes;
  /// The time without progress after which a packet counts as lost. Round trips are added.
  Duration loss_timeout{};
};

struct PacketProbeResult {
  enum class Outcome : std::uint8_t {
    delivered,
    /// The connection stalled, although the peer accepts a new one.
    lost,
    /// All data arrived, but in smaller packets than `packet_bytes`.
    not_sent,
  };
  Outcome outcome = Outcome::delivered;
  /// The size of the connection's largest IP packet.
  std::size_t packet_bytes = 0;
};

/// Blocks. Fails with Errc::connection_lost if the peer closes the connection, and with another
/// code if the test is inconclusive.
Result<PacketProbeResult> probe_packet_size(const TcpPath& path, const PacketProbeOptions& options,
                                            const lustre::Deadline& deadline);

}  // namespace ulnet::probe
