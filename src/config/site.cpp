#include "config/site.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <ulnet/format.hpp>

#include "base/text.hpp"

namespace ulnet::config {
namespace {

/// Counts the items that are skipped for one reason, and lists the first `max_listed`.
class SkippedItems {
 public:
  void add(std::string description) {
    if (++count_ <= max_listed) listed_.push_back(std::move(description));
  }

  void append_note(std::string_view reason, std::vector<std::string>& notes) const {
    if (count_ == 0) return;
    notes.push_back(
        std::format("{}: {}{}", reason, base::join(listed_, "; "),
                    count_ > max_listed ? std::format(" and {} more", count_ - max_listed) : ""));
  }

 private:
  static constexpr std::size_t max_listed = 5;
  std::size_t count_ = 0;
  std::vector<std::string> listed_;
};

bool is_effective(const ModuleParameter& parameter, std::int64_t value) {
  return parameter.is_supported() && !parameter.is_default_marker(value);
}

/// Applies the module parameters of `site`. The two drivers' `tunables` map to the same Config
/// fields, so a driver without nets is skipped, and otherwise the larger value is applied last.
void apply_module_parameters(const Site& site, Config& config) {
  std::set<std::pair<std::int64_t, const ModuleParameter*>> sorted_tunables;
  for (const auto& [parameter, value] : site.settings) {
    if (!is_effective(*parameter, value)) continue;
    const auto uses_module = [&](const Network& network) {
      return get_driver_module(network.net.type) == parameter->module;
    };
    if (parameter->section != Section::tunables) {
      parameter->field.set(config, value);
    } else if (site.nets.empty() || std::ranges::any_of(site.nets, uses_module)) {
      sorted_tunables.emplace(value, parameter);
    }
  }
  for (const auto& [value, parameter] : sorted_tunables) parameter->field.set(config, value);
}

struct NetTunable {
  std::int64_t value = 0;
  const ModuleParameter* parameter = nullptr;
  Net net;
};

/// Returns the supported tunables of every net, in ascending order of value. If a module parameter
/// is about to change the node-wide credits, the other driver's nets get their value in `config`.
std::vector<NetTunable> collect_net_tunables(const Site& site, const Config& config) {
  std::vector<NetTunable> tunables;
  for (const Network& network : site.nets) {
    ParameterValues values = get_net_tunables(site, network);
    std::erase_if(values,
                  [](const auto& entry) { return !is_effective(*entry.first, entry.second); });
    for (const auto& [parameter, value] : site.settings) {
      if (!parameter->has_net_override() || !is_effective(*parameter, value)) continue;
      if (const auto* net_parameter =
              find_key(Section::tunables, parameter->key, network.net.type)) {
        values.emplace(net_parameter, net_parameter->get_value(config, network.net));
      }
    }
    for (const auto& [parameter, value] : values) {
      tunables.push_back({value, parameter, network.net});
    }
  }
  std::ranges::stable_sort(tunables, {}, &NetTunable::value);
  return tunables;
}

/// Returns the name of the node-wide setting that a net's `parameter` changes, or "" if none.
std::string get_shared_setting_name(const ModuleParameter& parameter) {
  if (parameter.section == Section::lnd_tunables) {
    return std::format("{} {}", parameter.module, parameter.key);
  }
  if (!parameter.has_net_override()) return std::string(parameter.key);
  const bool sets_queue_depth =
      &parameter == find_key(Section::tunables, "peer_credits", NetType::o2ib);
  return sets_queue_depth ? "the o2ib queue depth" : "";
}

/// Credits are stored for each net. For a node-wide setting, the last and largest value prevails.
void apply_net_tunables(std::span<const NetTunable> tunables, Config& config,
                        std::vector<std::string>& notes) {
  std::map<std::string, std::set<std::int64_t>> shared_values;
  for (const auto& [value, parameter, net] : tunables) {
    if (parameter->has_net_override()) {
      parameter->field.set_for_net(config, net, value);
    } else {
      parameter->field.set(config, value);
    }
    if (const std::string name = get_shared_setting_name(*parameter); !name.empty()) {
      shared_values[name].insert(value);
    }
  }
  for (const auto& [name, values] : shared_values) {
    if (values.size() == 1) continue;
    notes.push_back(
        std::format("{} differs between nets ({}); ulnet uses the largest value for all nets", name,
                    base::join(values, ", ")));
  }
}

}  // namespace

ParameterValues get_net_tunables(const Site& site, const Network& network) {
  ParameterValues tunables = network.tunables;
  for (const auto& [parameter, value] : site.settings) {
    if (parameter->is_per_net() && parameter->module == get_driver_module(network.net.type)) {
      tunables.emplace(parameter, value);
    }
  }
  return tunables;
}

void apply_settings(const Site& site, Config& config, std::vector<std::string>& notes) {
  notes.append_range(site.notes);
  config.routing = site.routing.value_or(config.routing);
  const std::vector<NetTunable> net_tunables = collect_net_tunables(site, config);
  apply_module_parameters(site, config);
  apply_net_tunables(net_tunables, config, notes);
}

std::vector<Result<Nid>> get_site_nids(const Site& site, std::vector<std::string>& notes) {
  std::vector<Result<Nid>> nids;
  std::set<Nid> seen_nids;
  SkippedItems unsupported_nets;
  for (const Network& network : site.nets) {
    if (get_driver_module(network.net.type).empty()) {
      unsupported_nets.add(to_string(network.net));
      continue;
    }
    for (const Interface& interface : network.interfaces) {
      if (!interface.nid || seen_nids.insert(*interface.nid).second) nids.push_back(interface.nid);
    }
  }
  unsupported_nets.append_note("ignoring nets that ulnet has no driver for", notes);
  return nids;
}

void apply_routes_and_peers(const Site& site, Config& config, std::vector<std::string>& notes) {
  const auto is_local_nid = [&](const Nid& nid) { return std::ranges::contains(config.nids, nid); };
  SkippedItems redundant_routes;
  SkippedItems unreachable_routes;
  for (const Route& route : site.routes) {
    const auto reaches_gateway = [&](const Nid& local_nid) {
      return local_nid.is_neighbour_of(route.gateway);
    };
    if (is_local_nid(route.gateway) || std::ranges::contains(config.nids, route.net, &Nid::net)) {
      redundant_routes.add(to_string(route));
    } else if (std::ranges::none_of(config.nids, reaches_gateway)) {
      unreachable_routes.add(to_string(route));
    } else {
      config.routes.push_back(route);
    }
  }
  redundant_routes.append_note("ignoring routes whose destination net or gateway is local", notes);
  unreachable_routes.append_note("ignoring routes whose gateway is not on a local net", notes);

  // One file is often shared by a whole site, and then lists the local node among the peers.
  SkippedItems non_multi_rail_peers;
  for (const Peer& peer : site.peers) {
    if (std::ranges::any_of(peer.nids, is_local_nid)) continue;
    if (peer.multi_rail) {
      config.peers.push_back(peer.nids);
    } else if (peer.nids.size() > 1) {
      non_multi_rail_peers.add(to_string(peer.nids.front()));
    }
  }
  non_multi_rail_peers.append_note(
      "treating each NID of these non-Multi-Rail peers as a separate peer", notes);
}

}  // namespace ulnet::config
