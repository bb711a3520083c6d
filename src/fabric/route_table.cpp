#include "fabric/route_table.hpp"

#include <algorithm>
#include <ranges>
#include <ulnet/format.hpp>
#include <utility>

namespace ulnet::fabric {

void RouteTable::erase_route(Net net, const Nid& gateway) {
  std::erase_if(by_net_[net], [&](const Route& route) { return route.gateway == gateway; });
}

void RouteTable::add(const Route& route) {
  erase_route(route.net, route.gateway);
  by_net_[route.net].push_back(route);
  gateways_[route.gateway].was_attached[route.net] = false;
}

bool RouteTable::remove(Net net, const Nid& gateway, Instant now, Instant expiry) {
  const auto position = gateways_.find(gateway);
  if (position == gateways_.end() || position->second.was_attached.erase(net) == 0) return false;
  if (position->second.was_attached.empty()) gateways_.erase(position);
  erase_route(net, gateway);
  if (now >= next_purge_time_) {
    next_purge_time_ = expiry;
    std::erase_if(removed_routes_, [now](const auto& entry) { return now >= entry.second; });
  }
  removed_routes_[{net, gateway}] = expiry;
  return true;
}

bool RouteTable::was_removed(Net net, std::span<const Nid> gateway_nids, Instant now) const {
  return std::ranges::any_of(gateway_nids, [&](const Nid& gateway) {
    const auto position = removed_routes_.find({net, gateway});
    return position != removed_routes_.end() && now < position->second;
  });
}

std::optional<Nid> RouteTable::find_preferred_gateway(Net net) const {
  const std::span<const Route> routes = get_routes_to(net);
  if (routes.empty()) return std::nullopt;
  const auto get_rank = [](const Route& route) {
    return std::pair(route.priority, get_hop_count(route));
  };
  return std::ranges::min_element(routes, {}, get_rank)->gateway;
}

std::vector<Route> RouteTable::list_routes() const {
  return by_net_ | std::views::values | std::views::join | std::ranges::to<std::vector>();
}

bool RouteTable::has_gateway(std::span<const Nid> nids) const {
  return std::ranges::any_of(nids, [this](const Nid& nid) { return gateways_.contains(nid); });
}

void RouteTable::record_ping_info(const std::shared_ptr<const Peer>& peer) {
  if (!peer->has_ping_info) return;
  for (const Nid& nid : peer->nids) {
    const auto position = gateways_.find(nid);
    if (position == gateways_.end()) continue;
    Gateway& gateway = position->second;
    gateway.peer = peer;
    for (const PeerInfo::Interface& interface : peer->routed_interfaces) {
      const auto entry = gateway.was_attached.find(interface.nid.net());
      if (entry != gateway.was_attached.end()) entry->second = true;
    }
  }
}

bool RouteTable::has_ping_info(const Nid& gateway) const {
  return gateways_.at(gateway).peer != nullptr;
}

std::optional<RouteFault> RouteTable::find_fault(const Route& route,
                                                 const StaticConfig& config) const {
  const Gateway& gateway = gateways_.at(route.gateway);
  if (!gateway.peer) return std::nullopt;
  if (!gateway.peer->info.routing) {
    return RouteFault{.reason =
                          "the gateway reports that routing is disabled; it may be draining, or a "
                          "kernel that has just started"};
  }
  if (!config.avoid_asym_router_failure) return std::nullopt;

  bool is_attached = false;
  for (const auto& [nid, up] : gateway.peer->routed_interfaces) {
    if (nid.net() != route.net) continue;
    if (up) return std::nullopt;
    is_attached = true;
  }
  if (is_attached) {
    return RouteFault{
        .reason = std::format("the gateway's interfaces on net {} are down", route.net),
        .loses_messages = true};
  }
  if (route.hops == 1) {
    return RouteFault{
        .reason = std::format("the gateway has no interface on net {}, but the route has hops=1",
                              route.net)};
  }
  if (route.hops == 0 && gateway.was_attached.at(route.net)) {
    return RouteFault{
        .reason = std::format("the gateway has removed its interfaces on net {}; if it now reaches "
                              "that net through another router, add the route again",
                              route.net)};
  }
  return std::nullopt;
}

}  // namespace ulnet::fabric
