// The parsed contents of a site's configuration files, independent of file format.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <ulnet/config.hpp>
#include <ulnet/error.hpp>
#include <ulnet/route.hpp>
#include <vector>

#include "config/host.hpp"
#include "config/module_parameter.hpp"

namespace ulnet::config {

/// Limit on the total of peer NIDs and routes, after range expansion.
inline constexpr std::size_t max_site_nids = 1'000'000;

struct Interface {
  /// Empty if only a NID is configured. If neither is, the default interface is used.
  std::string name{};
  /// The NID in the file, or the wildcard if there is none.
  Nid configured_nid{};
  /// The NID resolved on the host, or the resolution error.
  Result<Nid> nid{};
};

struct Network {
  Net net;
  std::vector<Interface> interfaces{};
  ParameterValues tunables{};
};

struct Peer {
  /// The primary NID is first.
  std::vector<Nid> nids;
  bool multi_rail = true;
};

struct Site {
  std::vector<Network> nets;
  std::vector<Route> routes;
  std::vector<Peer> peers;
  std::optional<bool> routing;
  /// Settings that are not specific to one net. A driver's settings are the defaults for its nets.
  ParameterValues settings;
  /// Options that lnet.conf cannot express, such as `options lnet accept_port=6988`.
  std::vector<std::string> module_only_options;
  /// Warnings about input that was parsed but is ignored.
  std::vector<std::string> notes;
  /// The interface of an o2ib net that names none.
  std::string default_o2ib_interface = "ib0";
  /// Defaults for the flags of `ulnet serve`, by name without the leading dashes.
  std::map<std::string, std::string> serve_flags{};
};

/// Returns the tunables of `network`, with its driver's module parameters as defaults.
ParameterValues get_net_tunables(const Site& site, const Network& network);

// The next three functions convert a Site to a Config, and append a warning to `notes` for input
// that they ignore.

/// Each net of `site` gets its own credits; other nets get the module parameters' credits. Also
/// appends `site.notes` to `notes`.
void apply_settings(const Site& site, Config& config, std::vector<std::string>& notes);
/// Returns the NID or the resolution error of each interface on a net that ulnet has a driver for.
std::vector<Result<Nid>> get_site_nids(const Site& site, std::vector<std::string>& notes);
/// Adds the routes and peers that a node with `config.nids` can use.
void apply_routes_and_peers(const Site& site, Config& config, std::vector<std::string>& notes);

}  // namespace ulnet::config
