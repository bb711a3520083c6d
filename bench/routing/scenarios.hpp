// Rail and router scenarios under load. Each function creates its own hosts and returns
// measurements.
#pragma once

#include <cstdint>
#include <ulnet/time.hpp>

#include "routing/traffic.hpp"

namespace ulnet::testbed {

struct RailRates {
  double mib_per_second = 0;
  /// The fraction of the sent bytes on the least used rail.
  double min_rail_share = 0;
};
/// Measures throughput between two nodes connected by `rails` rails of 400 Mbit/s.
RailRates measure_limited_rails(unsigned rails, Duration duration);

enum class Fault : std::uint8_t {
  link_lost,         ///< One of two rails loses its link at the sender.
  remote_link_lost,  ///< Only the receiver's link goes down, as behind a switch.
  black_hole,        ///< One of two rails drops all packets, with no link event.
  router_killed,     ///< One of two routers gets SIGKILL.
  router_link_lost,  ///< One of two routers loses its link to the receiver.
  router_stopped,    ///< One of two routers gets SIGTERM.
};

struct Recovery {
  /// From the fault until the last affected operation completed.
  Duration failover_time{};
  /// From the repair until the path was up again.
  Duration failback_time{};
  Sender::Statistics sender;
  Receiver::Statistics receiver;
};
Recovery measure_recovery(Fault fault, bool allow_duplicates = false);

struct Isolation {
  /// Messages per second of the sender whose receiver does not stall.
  double baseline_rate = 0;
  double rate_during_stall = 0;
  /// Statistics of the stalled pair, after the receiver resumed.
  Sender::Statistics blocked_sender;
  Receiver::Statistics stalled_receiver;
};
/// One of two receivers behind a router stops reading for `duration`.
Isolation measure_stalled_receiver(std::size_t size, Duration duration);

struct RouterCost {
  Duration cpu_per_message{};
  double peak_resident_mib = 0;
  /// The minimum success count of any sender, and the total failure count.
  std::uint64_t min_success_count = 0;
  std::uint64_t failure_count = 0;
};
/// `peer_count` nodes each keep one small PUT in flight to one receiver, through one router.
RouterCost measure_many_peers(unsigned peer_count, Duration duration);

}  // namespace ulnet::testbed
