#include <algorithm>
#include <map>
#include <ranges>
#include <ulnet/control.hpp>
#include <ulnet/format.hpp>

#include "node/drain.hpp"
#include "node/validate_config.hpp"
#include "node/worker_updates.hpp"

namespace ulnet {
namespace {

using fabric::WorkerContext;
using node::read_tables;
using node::update_workers;

Node::Impl& get_impl(const Node& node) { return Node::Impl::from_node(node); }

/// Validates a default Config that has the NIDs and worker count of `node`, modified by `update`.
Result<void> validate_update(const Node& node, const std::function<void(Config&)>& update) {
  Config config{.nids = node.nids(), .workers = node.worker_count()};
  update(config);
  if (auto reason = node::validate_config(config)) {
    return fail(Errc::invalid_argument, std::move(*reason));
  }
  return {};
}

Result<void> check_peer_capacity(const fabric::PeerTable& table,
                                 const std::vector<std::vector<Nid>>& peers) {
  std::size_t new_nid_count = 0;
  for (const std::vector<Nid>& nids : peers) {
    for (const Nid& nid : nids) {
      const fabric::Peer* const owner = table.find(nid);
      if (owner == nullptr) ++new_nid_count;
      if (owner == nullptr || !owner->configured || owner->info.primary == nids.front()) continue;
      return fail(Errc::invalid_argument,
                  std::format("NID {} already belongs to peer {}", nid, owner->info.primary));
    }
  }
  if (table.has_capacity_for(new_nid_count)) return {};
  return fail(Errc::busy,
              std::format("cannot add {} peer NIDs: the peer table is limited to {} NIDs",
                          new_nid_count, fabric::PeerTable::max_nids));
}

enum class InterfacePhase : std::uint8_t { active, draining, removed };

void set_phase(const Node& node, std::size_t interface, InterfacePhase phase) {
  update_workers(node, [=](WorkerContext& context) {
    fabric::LocalNi::Condition condition = context.local_nis[interface]->condition;
    condition.draining = phase == InterfacePhase::draining;
    condition.removed = phase == InterfacePhase::removed;
    context.set_condition(interface, condition);
  });
}

}  // namespace

Result<void> add_interface(const Node& node, const Nid& nid) {
  Node::Impl& impl = get_impl(node);
  const std::lock_guard lock(impl.control_mutex);
  if (nid == Nid::loopback() || impl.get_fabric().is_local_nid(nid)) {
    return fail(Errc::invalid_argument, std::format("{} is already a NID of this node", nid));
  }
  if (auto validation = validate_update(node, [&](Config& config) { config.nids.push_back(nid); });
      !validation) {
    return validation;
  }
  const auto interface = impl.register_interface(nid);
  if (!interface) return fail(interface.error());

  if (auto started = node.worker().call([&] { return impl.start_interface(*interface); });
      !started) {
    impl.unregister_interface(*interface);
    return started;
  }
  update_workers(node, [nid](WorkerContext& context) { context.remove_peer(nid); });
  set_phase(node, *interface, InterfacePhase::active);
  return impl.monitor_links();
}

Result<void> remove_interface(const Node& node, const Nid& nid) {
  Node::Impl& impl = get_impl(node);
  const std::lock_guard lock(impl.control_mutex);
  fabric::Fabric& fabric = impl.get_fabric();
  if (nid == Nid::loopback() || !fabric.is_local_nid(nid)) {
    return fail(Errc::invalid_argument,
                std::format("{} is not a removable interface of this node", nid));
  }
  const auto remove_nid = [&](Config& config) {
    std::erase(config.nids, nid);
    config.routes = read_tables(
        node, [](const WorkerContext& context) { return context.routes.list_routes(); });
  };
  if (auto validation = validate_update(node, remove_nid); !validation) {
    return fail(Errc::invalid_argument, std::format("cannot remove {}: without that interface, {}",
                                                    nid, validation.error().message));
  }

  const std::size_t interface = fabric.find_interface(nid).value();
  set_phase(node, interface, InterfacePhase::draining);
  node::drain_interface(node, interface);
  node.worker().call([&] { impl.stop_interface(interface); });
  set_phase(node, interface, InterfacePhase::removed);
  impl.unregister_interface(interface);
  return {};
}

Result<void> add_routes(const Node& node, const std::vector<Route>& routes) {
  const std::lock_guard lock(get_impl(node).control_mutex);
  if (auto validation = validate_update(node, [&](Config& config) { config.routes = routes; });
      !validation) {
    return validation;
  }
  update_workers(node, [&routes](WorkerContext& context) {
    for (const Route& route : routes) context.add_route(route);
  });
  return {};
}

Result<void> remove_route(const Node& node, Net net, const Nid& gateway) {
  bool removed = false;
  update_workers(node,
                 [&](WorkerContext& context) { removed = context.remove_route(net, gateway); });
  if (removed) return {};
  return fail(Errc::invalid_argument,
              std::format("there is no route to {} through {}", net, gateway));
}

Result<void> add_peers(const Node& node, const std::vector<std::vector<Nid>>& peers) {
  const std::lock_guard lock(get_impl(node).control_mutex);
  if (auto validation = validate_update(node, [&](Config& config) { config.peers = peers; });
      !validation) {
    return validation;
  }
  auto capacity = read_tables(node, [&](const WorkerContext& context) {
    return check_peer_capacity(context.peers, peers);
  });
  if (!capacity) return capacity;
  std::vector<std::shared_ptr<const fabric::Peer>> records;
  records.reserve(peers.size());
  for (const std::vector<Nid>& nids : peers) {
    records.push_back(std::make_shared<const fabric::Peer>(fabric::Peer::make_configured(nids)));
  }
  update_workers(node, [&records](WorkerContext& context) {
    for (const auto& record : records) context.update_peer(record);
  });
  return {};
}

Result<void> remove_peer(const Node& node, const Nid& nid) {
  bool removed = false;
  update_workers(node, [&](WorkerContext& context) { removed = context.remove_peer(nid); });
  if (removed) return {};
  return fail(Errc::invalid_argument, std::format("no known peer has NID {}", nid));
}

Tunables tunables(const Node& node) {
  return read_tables(node, [](const WorkerContext& context) { return context.tunables; });
}

Result<void> set_tunables(const Node& node, const Tunables& new_tunables) {
  const std::lock_guard lock(get_impl(node).control_mutex);
  const auto update = [&](Config& config) { apply_tunables(config, new_tunables); };
  if (auto validation = validate_update(node, update); !validation) return validation;
  // Routing is turned off even if the drain times out.
  if (tunables(node).routing && !new_tunables.routing) {
    std::ignore = node.drain(node::get_drain_timeout(node));
  }
  update_workers(node, [&](WorkerContext& context) { context.set_tunables(new_tunables); });
  return {};
}

void abandon_connects(const Node& node, std::span<const Nid> peers) {
  const Error error{.code = Errc::cancelled, .message = "the connection attempt was abandoned"};
  update_workers(node, [&](WorkerContext& context) {
    for (const auto& local_ni : context.local_nis) {
      for (const Nid& peer : peers) {
        const fabric::Path* const path = local_ni->find_path(peer);
        if (path == nullptr || path->has_received()) continue;
        const PathStatus status = path->get_status();
        if (status.sent + status.credits_in_use + status.queued == 1) path->get_link().close(error);
      }
    }
  });
}

void ping_through(Worker& worker, const Nid& gateway, const Nid& peer, const Limits& limits,
                  Completion<PeerInfo> on_complete) {
  ping_from(worker, gateway, peer, limits, std::move(on_complete));  // See PathQuery::source.
}

void reset_counters(const Node& node) {
  update_workers(node, [](WorkerContext& context) {
    for (const auto& local_ni : context.local_nis) local_ni->reset_counters();
  });
}

std::vector<PathStatus> paths(const Node& node) {
  // The processes that share a peer NID are summed.
  std::map<std::pair<Nid, Nid>, PathStatus> totals;
  update_workers(node, [&totals](const WorkerContext& context) {
    for (const auto& local_ni : context.local_nis) {
      if (local_ni->interface == fabric::loopback_interface || local_ni->condition.removed) {
        continue;
      }
      for (const fabric::Path* const path : local_ni->list_paths()) {
        const PathStatus status = path->get_status();
        const auto [position, is_new] = totals.try_emplace({status.peer, status.local}, status);
        if (is_new) continue;
        PathStatus& total = position->second;
        total.credits += status.credits;
        total.credits_in_use += status.credits_in_use;
        total.queued += status.queued;
        total.sent += status.sent;
        total.received += status.received;
      }
    }
  });
  return totals | std::views::values | std::ranges::to<std::vector>();
}

}  // namespace ulnet
