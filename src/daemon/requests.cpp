#include "daemon/requests.hpp"

#include <algorithm>
#include <cerrno>
#include <ranges>
#include <set>
#include <ulnet/format.hpp>

#include "config/module_syntax.hpp"
#include "daemon/pending_site.hpp"

namespace ulnet::daemon {
namespace {

using config::Section;

void add_tunables(const NetRequest& request, config::Network& network,
                  config::SiteBuilder& builder) {
  for (const auto& [key, value] : request.tunables) {
    const config::ModuleParameter* parameter = find_key(Section::tunables, key, network.net.type);
    if (parameter == nullptr) parameter = find_key(Section::lnd_tunables, key, network.net.type);
    if (parameter != nullptr) builder.set_parameter(*parameter, value, network.tunables);
    if (parameter == nullptr || !parameter->is_supported()) builder.add_unused_setting(key);
  }
}

Result<config::Site> make_net_site(const NetRequest& request) {
  const config::Host host = config::Host::get_local();
  config::SiteBuilder builder(host);
  const auto add_interface_to_net = [&](Net net, std::string_view name, const Nid& nid) {
    if (config::Network* const network = builder.add_net(net)) {
      builder.add_interface(*network, name, nid);
    }
  };
  const auto names = config::parse_interface_names(request.interfaces, builder);
  if (!request.ip2nets.empty()) config::read_ip2nets(request.ip2nets, builder);
  for (const Nid& nid : request.nids) {
    add_interface_to_net(request.net.value_or(nid.net()), "", nid);
  }
  if (request.net && request.nids.empty()) {
    for (const std::string_view name : names) add_interface_to_net(*request.net, name, {});
    if (names.empty() && request.ip2nets.empty()) add_interface_to_net(*request.net, "", {});
  }
  if (!names.empty() && !request.nids.empty()) {
    builder.set_error("--if and --nid are mutually exclusive");
  }
  if (builder.site.nets.empty()) {
    builder.set_error("--net or --nid is required, with a net other than lo");
  }
  for (config::Network& network : builder.site.nets) add_tunables(request, network, builder);
  return std::move(builder).build();
}

Result<config::Site> make_setting_site(std::string_view name, std::string_view value) {
  const config::Host empty_host;
  config::SiteBuilder builder(empty_host);
  const config::ModuleParameter* const parameter =
      name.ends_with("_buffers") ? find_key(Section::buffers, name.substr(0, name.rfind('_')))
                                 : find_key(Section::global, name);
  if (name == "routing") {
    builder.site.routing = builder.unwrap_result(config::parse_integer(name, value, 0, 1)) == 1;
  } else if (parameter == nullptr) {
    builder.set_error(std::format("{:?} is not a setting; see `ulnet set --help`", name));
  } else {
    builder.set_parameter(*parameter, value, builder.site.settings);
    if (!parameter->is_supported()) builder.add_unused_setting(name);
    if (!builder.has_error() && parameter->is_default_marker(builder.site.settings[parameter])) {
      builder.site.settings[parameter] = parameter->field.get(Config{});
    }
  }
  return std::move(builder).build();
}

Result<Nid> get_primary_nid(const PeerRequest& request) {
  if (!request.primary.is_any()) return request.primary;
  if (!request.nids.empty()) return request.nids.front();
  return make_errno_error(EINVAL, "--prim_nid or --nid is required");
}

}  // namespace

Result<void> handle_add(Daemon& daemon, const NetRequest& request, Notes& notes) {
  if (request.interfaces.empty() && request.nids.empty() && request.ip2nets.empty()) {
    return make_errno_error(EINVAL, "--net with --if, --nid or --ip2net is required");
  }
  const auto site = make_net_site(request);
  if (!site) return fail(site.error());
  for (const config::Network& network : site->nets) {
    if (config::get_driver_module(network.net.type).empty()) {
      return make_errno_error(EINVAL, std::format("ulnet has no driver for net {}", network.net));
    }
    for (const config::Interface& interface : network.interfaces) {
      if (!interface.nid || !std::ranges::contains(daemon.node.nids(), *interface.nid)) continue;
      return make_errno_error(EEXIST, std::format("{} is already a local NID", *interface.nid));
    }
  }
  return add_site(daemon, *site, notes);
}

Result<void> handle_remove(Daemon& daemon, const NetRequest& request, Notes& notes) {
  const auto site = make_net_site(request);
  if (!site) return fail(site.error());
  for (const config::Network& network : site->nets) {
    for (const config::Interface& interface : network.interfaces) {
      if (!find_matching_nids(daemon.node, {.net = network.net, .interfaces = {interface}})
               .empty() ||
          has_pending_interface(daemon.get_pending_site(), network.net, interface)) {
        continue;
      }
      const std::string name =
          interface.configured_nid.is_any() ? interface.name : to_string(interface.configured_nid);
      return make_errno_error(ENOENT, std::format("this node has no interface {}{}on net {}", name,
                                                  name.empty() ? "" : " ", network.net));
    }
  }
  return remove_site(daemon, *site, notes);
}

Result<void> handle_add(Daemon& daemon, const PeerRequest& request, Notes& notes) {
  const auto primary = get_primary_nid(request);
  if (!primary) return fail(primary.error());
  config::Peer peer{.nids = request.nids, .multi_rail = !request.non_multi_rail};
  std::erase(peer.nids, *primary);
  peer.nids.insert(peer.nids.begin(), *primary);
  if (peer.nids.size() > max_node_nids) {
    return make_errno_error(E2BIG, std::format("peer {} has {} NIDs, but the limit is {}", *primary,
                                               peer.nids.size(), max_node_nids));
  }
  std::vector<Nid> local_nids = daemon.node.nids();
  local_nids.push_back(Nid::loopback());
  if (const auto local_nid = std::ranges::find_first_of(local_nids, peer.nids);
      local_nid != local_nids.end()) {
    return make_errno_error(
        EINVAL, std::format("{} is a local NID, and cannot belong to a peer", *local_nid));
  }
  if (request.non_multi_rail) {
    notes.emplace_back(
        std::format("peer {} was not added: a non-Multi-Rail peer requires no entry", *primary));
  }
  return add_site(daemon, {.peers = {peer}}, notes);
}

Result<void> handle_remove(const Daemon& daemon, const PeerRequest& request) {
  const Node& node = daemon.node;
  const auto primary = get_primary_nid(request);
  if (!primary) return fail(primary.error());
  const std::vector<PeerInfo> peers = node.peers();
  const auto peer = std::ranges::find(peers, *primary, &PeerInfo::primary);
  if (peer == peers.end()) {
    return make_errno_error(ENOENT, std::format("no peer has the primary NID {}", *primary));
  }
  auto remaining_nids = peer->interfaces | std::views::transform(&PeerInfo::Interface::nid) |
                        std::ranges::to<std::vector>();
  for (const Nid& nid : request.nids) {
    if (std::erase(remaining_nids, nid) == 0) {
      return make_errno_error(ENOENT, std::format("peer {} does not have NID {}", *primary, nid));
    }
  }
  const bool should_remove_peer =
      request.nids.empty() || !std::ranges::contains(remaining_nids, *primary);
  return should_remove_peer ? remove_peer(node, *primary) : add_peers(node, {remaining_nids});
}

std::function<bool(const Route&)> RouteRequest::make_filter() const {
  return [*this, gateway_set = std::set(gateways.begin(), gateways.end())](const Route& route) {
    return net.value_or(route.net) == route.net && hops.value_or(route.hops) == route.hops &&
           priority.value_or(route.priority) == route.priority &&
           (gateway_set.empty() || gateway_set.contains(route.gateway));
  };
}

Result<void> handle_add(const Daemon& daemon, const RouteRequest& request) {
  const Net net = request.net.value();
  if (std::ranges::contains(daemon.node.nids(), net, &Nid::net)) {
    return make_errno_error(
        EEXIST,
        std::format("net {} is a local net, and cannot be the destination of a route", net));
  }
  std::vector<Route> routes;
  routes.reserve(request.gateways.size());
  for (const Nid& gateway : request.gateways) {
    routes.push_back({.net = net,
                      .gateway = gateway,
                      .hops = static_cast<std::uint8_t>(request.hops.value_or(0)),
                      .priority = static_cast<std::uint32_t>(request.priority.value_or(0))});
  }
  return add_routes(daemon.node, routes);
}

Result<void> handle_remove(Daemon& daemon, const RouteRequest& request, Notes& notes) {
  const auto matches_request = request.make_filter();
  config::Site site;
  for (const RouteStatus& status : daemon.get_routes()) {
    if (matches_request(status.route)) site.routes.push_back(status.route);
  }
  if (site.routes.empty()) return make_errno_error(ENOENT, "no route matches the given options");
  return remove_site(daemon, site, notes);
}

Result<void> handle_set(Daemon& daemon, std::string_view name, std::string_view value,
                        Notes& notes) {
  return make_setting_site(name, value).and_then([&](const config::Site& site) {
    return add_site(daemon, site, notes);
  });
}

}  // namespace ulnet::daemon
