// The status of a node's interfaces, rails, routes and router buffers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <ulnet/nid.hpp>
#include <ulnet/route.hpp>
#include <vector>

namespace ulnet {

enum class State : std::uint8_t { up, unchecked, down };

struct InterfaceStatus {
  Nid nid;
  State state = State::up;
  /// The reason, if `state` is down.
  std::string why{};
  std::size_t credits = 0;
  std::size_t credits_in_use = 0;
};

/// The health of the path between a local NID and a directly connected peer NID. Health is tracked
/// per pair, because a failure cannot be attributed to either end. Only rails to gateways and rails
/// that have an alternative are monitored.
struct RailStatus {
  Nid local;
  Nid peer;
  State state = State::unchecked;
  std::string why{};
  /// The number of transitions to State::down.
  std::uint64_t failures = 0;
};

/// The traffic between one local NID and one directly connected peer NID, summed over the processes
/// that share it. The entry is removed soon after its connections close.
struct PathStatus {
  Nid local;
  Nid peer;
  std::size_t credits = 0;
  std::size_t credits_in_use = 0;
  /// The number of messages waiting for a credit.
  std::size_t queued = 0;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

struct RouteStatus {
  Route route;
  State state = State::unchecked;
  std::string why{};
};

struct RouterStatus {
  struct Pool {
    std::size_t buffer_bytes = 0;
    std::size_t limit = 0;
    std::size_t allocated = 0;
    std::size_t in_use = 0;
    /// The sum of each worker's peak.
    std::size_t most_in_use = 0;
  };

  /// Whether the node advertises routing to its peers.
  bool routing = false;
  /// Tiny, small and large.
  std::array<Pool, 3> pools{};
  /// The number of messages waiting, unread, for a router buffer.
  std::size_t waiting = 0;
  /// The connected nodes whose last router check found routing enabled. Other pings do not count.
  std::vector<Nid> checked_by{};
};

}  // namespace ulnet
