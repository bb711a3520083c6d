#include "daemon/pending_site.hpp"

#include <algorithm>
#include <set>
#include <ulnet/format.hpp>

#include "config/site_builder.hpp"
#include "daemon/change.hpp"
#include "runtime/sleep.hpp"

namespace ulnet::daemon {
namespace {

using config::Interface;
using config::Network;
using config::Site;

constexpr Duration address_poll_period = std::chrono::milliseconds(250);

bool has_net(const Site& site, Net net) {
  return std::ranges::contains(site.nets, net, &Network::net);
}

bool selects_pending(const Interface& selector, const Interface& pending) {
  return selector.name.empty() ? selector.configured_nid.is_any() : selector.name == pending.name;
}

void log_pending(const LogHandler& log, const Error& reason) {
  log(LogLevel::warning, reason.message + "; waiting for the interface");
}

Result<Nid> resolve_interface(const Site& pending, Net net, const Interface& interface,
                              const config::Host& host) {
  config::SiteBuilder builder(host);
  builder.site.default_o2ib_interface = pending.default_o2ib_interface;
  Network network{.net = net};
  builder.add_interface(network, interface.name);
  return network.interfaces.at(0).nid;
}

/// Adds `nid` to the node, and moves the routes that it reaches from `pending` to the node.
Result<void> add_pending_interface(Daemon& daemon, const Nid& nid, Site& pending) {
  const auto is_reachable = [&](const Route& route) { return nid.is_neighbour_of(route.gateway); };
  Site site{.nets = {{.net = nid.net(), .interfaces = {{.nid = nid}}}}};
  std::ranges::copy_if(pending.routes, std::back_inserter(site.routes), is_reachable);
  Notes notes;
  return add_site(daemon, site, notes).transform([&] {
    std::erase_if(pending.routes, is_reachable);
    const LogHandler& log = daemon.initial_config.log;
    log(LogLevel::info, std::format("{} was added: its interface has an address", nid));
    for (const std::string& note : notes) log(LogLevel::warning, note);
  });
}

/// Returns false if no interface remains pending.
bool add_available_interfaces(Daemon& daemon) {
  const config::Host host = config::Host::get_local();
  const std::lock_guard lock(daemon.change_mutex);
  if (daemon.is_stopping) return false;
  Site pending = daemon.get_pending_site();
  for (Network& network : pending.nets) {
    for (Interface& interface : network.interfaces) {
      const Result<Nid> nid = resolve_interface(pending, network.net, interface, host);
      if (!nid) continue;
      if (const auto added = add_pending_interface(daemon, *nid, pending)) {
        interface.nid = nid;
      } else if (added.error().message != interface.nid.error().message) {
        log_pending(daemon.initial_config.log, added.error());
        interface.nid = fail(added.error());
      }
    }
    std::erase_if(network.interfaces, [](const Interface& entry) { return entry.nid.has_value(); });
  }
  remove_pending(pending, {});
  const bool has_pending = !pending.nets.empty();
  daemon.set_pending_site(std::move(pending));
  return has_pending;
}

}  // namespace

Site extract_pending_site(config::NodeOptions& options) {
  Site& site = options.site;
  Site pending{.default_o2ib_interface = site.default_o2ib_interface};
  if (!options.config.nids.empty()) return pending;
  std::vector<Nid> nids;
  for (Network& network : site.nets) {
    if (config::get_driver_module(network.net.type).empty()) continue;
    Network pending_network{.net = network.net};
    for (Interface& interface : std::exchange(network.interfaces, {})) {
      if (interface.nid) {
        nids.push_back(*interface.nid);
      } else {
        log_pending(options.config.log, interface.nid.error());
      }
      (interface.nid ? network : pending_network).interfaces.push_back(std::move(interface));
    }
    if (!pending_network.interfaces.empty()) pending.nets.push_back(std::move(pending_network));
  }

  // A site-wide file also has routes to this node's own nets.
  std::erase_if(site.routes, [&](const Route& route) { return has_net(pending, route.net); });
  const auto is_pending = [&](const Route& route) {
    const auto reaches_gateway = [&](const Nid& nid) { return nid.is_neighbour_of(route.gateway); };
    return has_net(pending, route.gateway.net()) && std::ranges::none_of(nids, reaches_gateway);
  };
  for (std::vector<Route>* const routes : {&site.routes, &options.config.routes}) {
    std::ranges::copy_if(*routes, std::back_inserter(pending.routes), is_pending);
    std::erase_if(*routes, is_pending);
  }
  return pending;
}

std::jthread start_pending_site_thread(Daemon& daemon) {
  if (daemon.get_pending_site().nets.empty()) return {};
  return std::jthread([&daemon](const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "interfaces");
    while (!runtime::wait_for_stop(stop, address_poll_period) && add_available_interfaces(daemon)) {
    }
  });
}

bool has_pending_interface(const Site& pending, Net net, const Interface& interface) {
  const auto network = std::ranges::find(pending.nets, net, &Network::net);
  return network != pending.nets.end() &&
         std::ranges::any_of(network->interfaces, std::bind_front(selects_pending, interface));
}

void remove_pending(Site& pending, const Site& site) {
  for (const Network& listed_network : site.nets) {
    const auto network = std::ranges::find(pending.nets, listed_network.net, &Network::net);
    if (network == pending.nets.end()) continue;
    for (const Interface& selector : listed_network.interfaces) {
      std::erase_if(network->interfaces, std::bind_front(selects_pending, selector));
    }
  }
  std::erase_if(pending.nets, [](const Network& network) { return network.interfaces.empty(); });

  std::set<std::pair<Net, Nid>> listed_routes;
  for (const Route& route : site.routes) listed_routes.emplace(route.net, route.gateway);
  std::erase_if(pending.routes, [&](const Route& route) {
    return !has_net(pending, route.gateway.net()) ||
           listed_routes.contains({route.net, route.gateway});
  });
}

}  // namespace ulnet::daemon
