#include "probe/rail_selector.hpp"

#include <algorithm>
#include <functional>
#include <ranges>
#include <ulnet/format.hpp>

#include "probe/host_lnet.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::probe {

RailSelector::RailSelector(const Node& node, const NodeOptions& options, bool is_node_complete)
    : node_(node),
      options_(options),
      is_node_complete_(is_node_complete),
      source_selector_(options),
      local_net_nids_(options.config.nids.empty() ? node.nids() : options.config.nids),
      sources_(local_net_nids_) {
  routes_.assign_range(node.routes() | std::views::transform(&RouteStatus::route));
  if (is_node_complete) return;
  local_net_nids_.append_range(get_configured_nids(options));
  local_net_nids_.append_range(options.config.routes | std::views::transform(&Route::gateway));
  routes_.append_range(make_one_shot_config(local_net_nids_, options).routes);
}

bool RailSelector::is_neighbour(const Nid& peer) const {
  return peer == Nid::loopback() ||
         std::ranges::any_of(local_net_nids_, std::bind_front(&Nid::is_neighbour_of, peer));
}

std::vector<Nid> RailSelector::get_gateways(Net net) const {
  std::vector<Nid> gateways;
  for (const Route& route : routes_) {
    if (route.net == net && !std::ranges::contains(gateways, route.gateway)) {
      gateways.push_back(route.gateway);
    }
  }
  return gateways;
}

Result<LocalRail> RailSelector::select_rail(const Nid& peer) {
  if (!is_neighbour(peer)) {
    return fail(Errc::no_route,
                std::format("no route: this node has no {} NID on net {}, and no route to it",
                            peer.is_large() ? "IPv6" : "IPv4", peer.net()),
                peer);
  }
  std::vector<Nid> candidates = sources_;
  if (peer == Nid::loopback() || std::ranges::contains(candidates, peer)) {
    return LocalRail{.node = &node_, .source = peer};
  }
  std::erase_if(candidates, std::not_fn(std::bind_front(&Nid::is_neighbour_of, peer)));
  const Result<Nid> source = source_selector_.select_source(peer);
  if (source && std::ranges::contains(candidates, *source)) {
    return LocalRail{.node = &node_, .source = *source};
  }
  const bool needs_other_source =
      !is_node_complete_ && source && !wire::has_loopback_address(*source);
  if (!candidates.empty() && !needs_other_source) {
    return LocalRail{.node = &node_, .source = candidates.front()};
  }
  if (!source) return fail(source.error());

  auto position = nodes_by_source_.find(*source);
  if (position == nodes_by_source_.end()) {
    position =
        nodes_by_source_.emplace(*source, Node::start(make_one_shot_config({*source}, options_)))
            .first;
  }
  return position->second.transform(
      [&](const Node& node) { return LocalRail{.node = &node, .source = *source}; });
}

}  // namespace ulnet::probe
