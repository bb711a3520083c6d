// The nodes of a benchmark and their topology.
#pragma once

#include <optional>
#include <ulnet/config.hpp>
#include <vector>

#include "benchmark.hpp"

namespace ulnet::bench {

inline constexpr std::size_t max_peers = 4000;

/// Configurations use the defaults, except for the settings needed to run without privilege.
struct Layout {
  explicit Layout(const Settings& settings);

  Config initiator;
  /// With many peers, each target node has many NIDs and discovery is off, so each NID is a
  /// separate peer.
  std::vector<Config> targets;
  /// Runs in the targets' process.
  std::optional<Config> router;
  std::vector<Nid> peers;
};

}  // namespace ulnet::bench
