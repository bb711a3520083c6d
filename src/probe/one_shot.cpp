#include "probe/one_shot.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <ulnet/format.hpp>

#include "node/kernel_lnet.hpp"
#include "probe/host_lnet.hpp"

namespace ulnet::probe {
namespace {

/// Adds kernel LNet's routes to the nets that `config` is not on and has no route to.
void add_kernel_routes(Config& config) {
  std::vector<Route> routes = node::KernelLnet().read_routes();
  std::erase_if(routes, [&](const Route& route) {
    return std::ranges::contains(config.routes, route.net, &Route::net) ||
           std::ranges::contains(config.nids, route.net, &Nid::net) ||
           std::ranges::contains(config.nids, route.gateway);
  });
  config.routes.append_range(routes);
}

void remove_unusable_routes(Config& config) {
  std::erase_if(config.routes, [&](const Route& route) {
    return std::ranges::none_of(config.nids, [&](const Nid& local_nid) {
      return local_nid.is_neighbour_of(route.gateway);
    });
  });
}

}  // namespace

Config make_one_shot_config(std::vector<Nid> sources, const NodeOptions& options) {
  Config config = options.config;
  config.nids = std::move(sources);
  config.one_shot = true;
  config.role = NodeRole::client;
  config.routing = false;
  remove_unusable_routes(config);
  std::vector<std::string> ignored_notes;
  config::apply_routes_and_peers(options.site, config, ignored_notes);
  add_kernel_routes(config);
  remove_unusable_routes(config);
  return config;
}

SourceSelector::SourceSelector(const NodeOptions& options)
    : host_config_{.nids = get_configured_nids(options), .routes = options.config.routes} {
  std::vector<std::string> ignored_notes;
  if (host_config_.nids.empty()) {
    host_config_.routes.append_range(options.site.routes);
  } else {
    config::apply_routes_and_peers(options.site, host_config_, ignored_notes);
  }
  add_kernel_routes(host_config_);
}

bool SourceSelector::has_route(Net net) const {
  return std::ranges::contains(host_config_.routes, net, &Route::net);
}

Result<Nid> SourceSelector::select_source(const Nid& peer) const {
  const auto route = std::ranges::find(host_config_.routes, peer.net(), &Route::net);
  const Nid& next_hop = route != host_config_.routes.end() ? route->gateway : peer;
  const auto is_configured = [this](const Nid& nid) {
    return std::ranges::contains(host_config_.nids, nid);
  };
  auto default_source = choose_source(next_hop);
  if (!default_source && default_source.error().code == Errc::unreachable && next_hop == peer) {
    default_source.error().message += std::format(
        ", or, if net {} is behind an LNet router, give --route or --config", peer.net());
  }
  if (!default_source || is_configured(*default_source) || is_configured(next_hop)) {
    return default_source;
  }
  const auto configured_nid = std::ranges::find_if(
      host_config_.nids, [&](const Nid& local_nid) { return local_nid.is_neighbour_of(next_hop); });
  return configured_nid != host_config_.nids.end() ? *configured_nid : *default_source;
}

Result<Node> start_node_for_any_peer(const NodeOptions& options, std::span<const Nid> peers) {
  const auto start_node = [&](std::vector<Nid> sources) {
    return Node::start(make_one_shot_config(std::move(sources), options));
  };
  if (!options.config.nids.empty()) return start_node(options.config.nids);

  const SourceSelector selector(options);
  std::optional<Error> first_error;
  std::set<Nid> tried_sources;
  for (const Nid& peer : peers) {
    const auto source = selector.select_source(peer);
    if (source && !tried_sources.insert(*source).second) continue;
    auto node = source.and_then([&](const Nid& nid) { return start_node({nid}); });
    if (node) return node;
    if (!first_error) first_error = std::move(node.error());
  }
  return fail(first_error.value());
}

Result<Node> start_node_for_all_peers(const NodeOptions& options, std::span<const Nid> peers) {
  if (!options.config.nids.empty()) {
    return Node::start(make_one_shot_config(options.config.nids, options));
  }

  const SourceSelector selector(options);
  std::vector<Nid> sources;
  std::set<Net> reachable_nets;
  Error last_error;
  for (const Nid& peer : peers) {
    if (reachable_nets.contains(peer.net())) continue;
    auto source = selector.select_source(peer);
    if (!source) {
      last_error = std::move(source.error());
      continue;
    }
    if (reachable_nets.insert(source->net()).second) sources.push_back(*source);
    reachable_nets.insert(peer.net());
  }
  if (reachable_nets.empty()) return fail(std::move(last_error));
  return Node::start(make_one_shot_config(std::move(sources), options));
}

}  // namespace ulnet::probe
