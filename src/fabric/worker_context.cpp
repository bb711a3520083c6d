#include "fabric/worker_context.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <utility>

#include "fabric/errors.hpp"
#include "wire/ping_buffer.hpp"

namespace ulnet::fabric {
namespace {

/// Each buffer receives one push at a time; further pushes are delayed, because the portal is lazy.
constexpr std::size_t push_buffer_count = 4;
constexpr std::size_t push_buffer_bytes = 32 + (max_node_nids * 24);

}  // namespace

WorkerContext::WorkerContext(Fabric& shared_fabric, const Config& config, std::size_t worker_index,
                             runtime::Loop& worker_loop, std::uint64_t seed)
    : regions(worker_index),
      fabric(shared_fabric),
      index(worker_index),
      loop(worker_loop),
      log(worker_loop, shared_fabric.get_config().log),
      tunables(get_tunables(config)),
      health(fabric, loop, log, topology, selector, discovery),
      selector(fabric, index, loop, topology, health, discovery),
      initiator(*this, seed),
      discovery(fabric, loop, log, peers, tunables, initiator, ping_publisher, selector,
                router_users),
      forwarder(*this, seed) {
  local_nis.reserve(max_interfaces);
  create_local_nis();
  for (const auto& local_ni : local_nis) local_ni->condition.removed = false;
  for (const Route& route : config.routes) {
    routes.add(route);
    on_routes_changed(route.net);
  }
}

void WorkerContext::create_local_nis() {
  while (local_nis.size() < fabric.get_interfaces().size()) {
    local_nis.push_back(std::make_unique<LocalNi>(*this, local_nis.size()));
    local_nis.back()->condition.removed = true;
    ++local_ni_count_;
  }
}

void WorkerContext::start() {
  silent_net_detector.restart();
  ping_publisher.expose_ping_buffer();
  fabric.set_lazy(wire::ping_portal, true);
  for (std::size_t count = 0; count < push_buffer_count; ++count) {
    post_push_buffer(std::vector<std::byte>(push_buffer_bytes));
  }
  health.check_gateways();
}

void WorkerContext::post_push_buffer(std::vector<std::byte> buffer) {
  const std::span bytes(buffer);
  const Exposure exposure{.portal = wire::ping_portal,
                          .match_bits = wire::ping_match_bits,
                          .placement = Placement::append,
                          .threshold = 1,
                          .truncate = true};
  const auto entry =
      expose(bytes, exposure, [this, buffer = std::move(buffer)](const Event& event) mutable {
        if (event.error == nullptr) {
          discovery.on_push(event, std::span(buffer).first(event.size_bytes));
        }
        post_push_buffer(std::move(buffer));
      });
  if (entry) regions.release(**entry);
}

void WorkerContext::update_peer(const std::shared_ptr<const Peer>& peer) {
  const auto previous = peers.find_shared(peer->nids.front());
  peers.update_peer(peer, loop.now());
  selector.invalidate_cache();
  if (stopped_) return;
  withdrawn_nid_tracker_.track_peer(*peer);

  // The peer may have detected a link failure that is not visible locally.
  for (const auto& [nid, up] : peer->info.interfaces) {
    if (up || (previous && previous->reports_nid_down(nid))) continue;
    for (const auto& local_ni : local_nis) {
      if (Path* const path = local_ni->find_path(nid); path != nullptr && peer->nids.size() > 1) {
        path->get_link().close(
            {.code = Errc::unreachable,
             .message = std::format("the peer reports that its NID {} is down", nid)});
      }
    }
  }
  if (routes.has_gateway(peer->nids)) {
    update_gateway(peer);
    health.check_gateways();
  }
}

bool WorkerContext::remove_peer(const Nid& nid) {
  selector.invalidate_cache();
  const auto peer = peers.find_shared(nid);
  if (!peers.remove_peer(nid, loop.now())) return false;
  // A gateway is discovered again at once, so that all of its rails stay in use.
  for (const Nid& peer_nid : peer->nids) {
    if (routes.has_gateway(std::span(&peer_nid, 1))) health.check_gateway(peer_nid, true);
  }
  return true;
}

void WorkerContext::add_route(const Route& route) {
  routes.add(route);
  if (const auto gateway = peers.find_shared(route.gateway)) routes.record_ping_info(gateway);
  on_routes_changed(route.net);
  health.check_gateway(route.gateway);
}

bool WorkerContext::remove_route(Net net, const Nid& gateway) {
  if (!routes.remove(net, gateway, loop.now(), loop.now() + tunables.timeout)) return false;
  on_routes_changed(net);
  return true;
}

void WorkerContext::on_routes_changed(Net net) {
  selector.invalidate_cache();
  // All workers have the same routes, so one of them publishes the result.
  if (index == 0) fabric.get_gateway_map().set_gateway(net, routes.find_preferred_gateway(net));
}

void WorkerContext::set_tunables(const Tunables& new_tunables) {
  const bool must_push = new_tunables.routing != ping_publisher.routing ||
                         new_tunables.discovery != tunables.discovery;
  const bool was_routing = std::exchange(tunables, new_tunables).routing;
  if (tunables.routing != was_routing) silent_net_detector.restart();
  ping_publisher.routing = new_tunables.routing;
  forwarder.set_limits();
  selector.invalidate_cache();
  if (must_push) ping_publisher.publish_change();
}

/// Records the ping buffer of `gateway`, and fails the unanswered requests on each route that can
/// no longer deliver them. A gateway that drains a net, or all of them, still forwards.
void WorkerContext::update_gateway(const std::shared_ptr<const Peer>& gateway) {
  std::vector<Route> usable_routes = routes.list_routes();
  std::erase_if(usable_routes, [&](const Route& route) {
    return !std::ranges::contains(gateway->nids, route.gateway) ||
           routes.find_fault(route, fabric.get_config());
  });
  routes.record_ping_info(gateway);
  if (!gateway->info.routing) return;
  for (const Route& route : usable_routes) {
    const auto fault = routes.find_fault(route, fabric.get_config());
    if (!fault) continue;
    if (index == 0) {
      log.warning(std::format("gateway {} is unusable: {}", route.gateway, fault->reason));
    }
    if (!fault->loses_messages) continue;
    for (const PathKey& path_key : topology.get_paths_to_node(route.gateway)) {
      initiator.fail_unanswered(path_key, fault->make_error(), route.net);
    }
    // The checks fail the requests that are still being sent.
    health.check_gateway(route.gateway, true);
  }
}

void WorkerContext::set_condition(std::size_t interface, const LocalNi::Condition& condition) {
  LocalNi& local_ni = *local_nis[interface];
  const std::string previous_fault(local_ni.get_fault());
  const LocalNi::Condition previous = std::exchange(local_ni.condition, condition);
  selector.invalidate_cache();
  if (stopped_) return;
  if (index == 0 && local_ni.get_fault() != previous_fault) {
    if (local_ni.is_up()) log.info(std::format("{} is up", local_ni.nid));
    if (!local_ni.is_up()) log.warning(local_ni.make_down_error().message);
  }
  if (local_ni.is_up() == previous_fault.empty() && condition.removed == previous.removed &&
      condition.draining == previous.draining) {
    return;
  }

  if (local_ni.is_up()) {
    silent_net_detector.on_activity(interface);
  } else {
    ping_publisher.remember_neighbours(local_ni);
    local_ni.close(local_ni.make_down_error());
  }
  health.check_gateways();
  ping_publisher.publish_change();
}

void WorkerContext::advertise_routing(bool routing) {
  if (std::exchange(ping_publisher.routing, routing) != routing) ping_publisher.publish_change();
}

Result<portals::MatchEntry*> WorkerContext::expose(const ConstBuffers& memory,
                                                   const Exposure& exposure, EventHandler handler) {
  if (stopped_) return fail(make_stopped_error());
  auto entry = regions.expose(memory, exposure, std::move(handler));
  if (entry && fabric.is_lazy(exposure.portal)) {
    for (std::size_t worker_index = 0; worker_index < fabric.get_worker_count(); ++worker_index) {
      fabric.get_context(worker_index).target.schedule_match(exposure.portal);
    }
  }
  return entry;
}

void WorkerContext::stop() {
  stopped_ = true;
  health.stop();
  peer_watchers.stop();
  initiator.stop();
  target.stop();
  forwarder.stop();
  regions.close_all();
}

bool WorkerContext::is_lingering() const {
  return std::ranges::any_of(local_nis,
                             [](const auto& local_ni) { return local_ni->is_lingering(); });
}

void WorkerContext::close_links() {
  for (const auto& local_ni : local_nis) local_ni->close(make_stopped_error());
}

}  // namespace ulnet::fabric
