#include "daemon/change.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <ulnet/format.hpp>
#include <unordered_map>

#include "daemon/pending_site.hpp"
#include "daemon/privilege.hpp"

namespace ulnet::daemon {
namespace {

/// As with lnetctl, new NIDs are added to a peer's previously configured NIDs.
void merge_existing_nids(const Node& node, std::vector<std::vector<Nid>>& peers) {
  if (peers.empty()) return;
  std::unordered_map<Nid, std::vector<Nid>> existing_peers;
  for (const std::vector<Nid>& nids : configured_peers(node)) {
    existing_peers.emplace(nids.front(), nids);
  }
  for (std::vector<Nid>& nids : peers) {
    std::vector<Nid> merged_nids = std::move(existing_peers[nids.front()]);
    for (const Nid& nid : nids) {
      if (!std::ranges::contains(merged_nids, nid)) merged_nids.push_back(nid);
    }
    nids = std::move(merged_nids);
  }
}

void note_immutable_settings(const config::Site& site, const Config& requested,
                             const Config& actual, Notes& notes) {
  config::ParameterValues configured_values = site.settings;
  for (const config::Network& network : site.nets) {
    configured_values.insert(network.tunables.begin(), network.tunables.end());
  }
  for (const config::ModuleParameter* parameter : std::views::keys(configured_values)) {
    if (const auto difference = describe_difference(*parameter, actual, requested)) {
      notes.push_back(std::format(
          "{}: {} cannot change while the node runs; set it in the file for `ulnet serve --config`",
          *difference, parameter->name));
    }
  }
}

void note_serve_flags(const config::Site& site, const Daemon& daemon, Notes& notes) {
  for (const auto& [name, value] : site.serve_flags) {
    const auto actual = daemon.serve_flags.find(name);
    if (actual != daemon.serve_flags.end() && actual->second == value) continue;
    notes.push_back(std::format(
        "--{} cannot change to {:?} while the node runs; pass the file to `ulnet serve --config`",
        name, value));
  }
}

/// The last two steps cannot fail: the routes are already filtered for these NIDs, and the
/// settings are range-checked.
Result<void> apply_config(const Node& node, const Config& requested,
                          std::span<const Nid> new_nids) {
  Result<void> result = requested.routing ? check_routing_privilege() : Result<void>();
  std::size_t added_count = 0;
  while (result && added_count < new_nids.size() &&
         (result = add_interface(node, new_nids[added_count]))) {
    ++added_count;
  }
  if (result) result = add_peers(node, requested.peers);
  if (!result) {
    for (const Nid& nid : new_nids.first(added_count) | std::views::reverse) {
      std::ignore = remove_interface(node, nid);
    }
    return result;
  }
  return add_routes(node, requested.routes).and_then([&] {
    return set_tunables(node, get_tunables(requested));
  });
}

void remove_routes(const Node& node, const config::Site& site, std::span<const Nid> remaining_nids,
                   Notes& notes) {
  std::set<std::pair<Net, Nid>> listed_routes;
  for (const Route& route : site.routes) listed_routes.emplace(route.net, route.gateway);
  std::size_t unreachable_count = 0;
  for (const RouteStatus& status : node.routes()) {
    const Route& route = status.route;
    const auto reaches_gateway = [&](const Nid& local_nid) {
      return local_nid.is_neighbour_of(route.gateway);
    };
    if (!listed_routes.contains({route.net, route.gateway})) {
      if (std::ranges::any_of(remaining_nids, reaches_gateway)) continue;
      ++unreachable_count;
    }
    std::ignore = remove_route(node, route.net, route.gateway);
  }
  if (unreachable_count == 0) return;
  notes.push_back(std::format("routes whose gateway is no longer on a local net were removed: {}",
                              unreachable_count));
}

}  // namespace

Result<void> add_site(Daemon& daemon, const config::Site& site, Notes& notes) {
  Config requested = daemon.get_config();
  const std::size_t old_nid_count = requested.nids.size();
  for (const Result<Nid>& nid : config::get_site_nids(site, notes)) {
    if (!nid) return fail(nid.error());
    if (!std::ranges::contains(requested.nids, *nid)) requested.nids.push_back(*nid);
  }
  config::apply_settings(site, requested, notes);
  config::apply_routes_and_peers(site, requested, notes);
  merge_existing_nids(daemon.node, requested.peers);
  return apply_config(daemon.node, requested, std::span(requested.nids).subspan(old_nid_count))
      .transform([&] {
        note_immutable_settings(site, requested, daemon.get_config(), notes);
        note_serve_flags(site, daemon, notes);
      });
}

Result<void> remove_site(Daemon& daemon, const config::Site& site, Notes& notes) {
  const Node& node = daemon.node;
  std::vector<Nid> remaining_nids = node.nids();
  std::vector<Nid> removed_nids;
  for (const config::Network& network : site.nets) {
    for (const Nid& nid : find_matching_nids(node, network)) {
      std::erase(remaining_nids, nid);
      removed_nids.push_back(nid);
    }
  }
  config::Site pending = daemon.get_pending_site();
  remove_pending(pending, site);
  daemon.set_pending_site(std::move(pending));
  remove_routes(node, site, remaining_nids, notes);
  for (const config::Peer& peer : site.peers) std::ignore = remove_peer(node, peer.nids.front());
  for (const Nid& nid : removed_nids) {
    // Each removal can take seconds, during which the node could not begin to exit.
    if (daemon.is_stopping) return fail(Errc::stopped, "the node is stopping");
    if (auto result = remove_interface(node, nid); !result) return result;
  }
  return {};
}

std::vector<Nid> find_matching_nids(const Node& node, const config::Network& network) {
  const config::Host host = config::Host::get_local();
  std::vector<Nid> nids = node.nids();
  std::erase_if(nids, [&](const Nid& nid) {
    const auto matches_nid = [&](const config::Interface& interface) {
      if (!interface.configured_nid.is_any()) return interface.nid == nid;
      return interface.name.empty() || interface.name == host.get_interface_name(nid);
    };
    return nid.net() != network.net || std::ranges::none_of(network.interfaces, matches_nid);
  });
  return nids;
}

}  // namespace ulnet::daemon
