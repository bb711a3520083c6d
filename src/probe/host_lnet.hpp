// The LNet configuration that this host already has, which a one-shot node must not exceed.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/node_options.hpp"
#include "probe/finding.hpp"

namespace ulnet::probe {

struct HostLnet {
  /// For example "the running node".
  std::string name;
  std::vector<Nid> nids;
  std::vector<Net> routed_nets;
};

/// Returns the NIDs in the files of `options` that this host has.
std::vector<Nid> get_configured_nids(const config::NodeOptions& options);

/// Returns the configuration in the files of `options`, if they have NIDs. Otherwise returns those
/// of `running_node` and kernel LNet that exist.
std::vector<HostLnet> get_host_lnets(const config::NodeOptions& options,
                                     std::optional<HostLnet> running_node);

/// Makes one-shot nodes prefer the NIDs of `host_lnets` to other addresses, and know their nets.
void adopt_nids(config::NodeOptions& options, std::span<const HostLnet> host_lnets);

/// Removes each of `nids` that neither `host_lnets` nor `routes` can reach, and returns a finding
/// for it. Removes none if `host_lnets` is empty, because the host may then join any net.
Findings remove_foreign_nids(std::vector<Nid>& nids, std::span<const HostLnet> host_lnets,
                             std::span<const Route> routes);

}  // namespace ulnet::probe
