#include "simulation/live_changes.hpp"

#include <functional>

#include "node/node_impl.hpp"

namespace ulnet::simulation {
namespace {

using fabric::WorkerContext;
using WorkerUpdate = std::function<void(WorkerContext&)>;

void update_workers(Scheduler& scheduler, const Host& host, WorkerUpdate update) {
  bool is_applied = false;
  node::get_context(host.pick_worker()).fabric.broadcast_update(std::move(update), [&] {
    is_applied = true;
  });
  EXPECT_TRUE(scheduler.run_until([&] { return is_applied; }, 1s));
}

/// Calls `set_changed` with true, and some time later with false.
void toggle_setting(Scheduler& scheduler, const Host& host,
                    const std::function<void(WorkerContext&, bool)>& set_changed) {
  update_workers(scheduler, host, [&](WorkerContext& context) { set_changed(context, true); });
  scheduler.run_for(scheduler.pick_duration(3s));
  update_workers(scheduler, host, [&](WorkerContext& context) { set_changed(context, false); });
}

void set_discovery_disabled(WorkerContext& context, bool is_disabled) {
  Tunables tunables = context.tunables;
  tunables.discovery = !is_disabled;
  context.set_tunables(tunables);
}

void remove_and_add_interface(Scheduler& scheduler, const Host& host, const Nid& nid) {
  const std::size_t interface =
      node::get_context(host.pick_worker()).fabric.find_interface(nid).value();
  const auto set_phase = [&](bool is_draining, bool is_removed) {
    update_workers(scheduler, host, [&](WorkerContext& context) {
      fabric::LocalNi::Condition condition = context.local_nis[interface]->condition;
      condition.draining = is_draining;
      condition.removed = is_removed;
      context.set_condition(interface, condition);
    });
  };
  set_phase(true, false);
  // As in remove_interface(), transfers that are slower than the drain are interrupted.
  scheduler.run_for(5s);
  set_phase(false, true);
  scheduler.run_for(scheduler.pick_duration(3s));
  set_phase(false, false);
}

}  // namespace

void apply_random_live_change(Scheduler& scheduler, const Host& host,
                              std::span<const Host* const> peers) {
  test::Random& random = scheduler.random;
  const Config& config = host.config;
  if (config.routing && random.is_one_in(2)) {
    toggle_setting(scheduler, host, [](WorkerContext& context, bool is_draining) {
      context.advertise_routing(!is_draining);
    });
  } else if (!config.routes.empty() && random.is_one_in(3)) {
    const Route route = random.pick_element(config.routes);
    toggle_setting(scheduler, host, [&](WorkerContext& context, bool is_removed) {
      if (is_removed) {
        context.remove_route(route.net, route.gateway);
      } else {
        context.add_route(route);
      }
    });
  } else if (!config.routing && random.is_one_in(4)) {
    remove_and_add_interface(scheduler, host, random.pick_element(config.nids));
  } else if (random.is_one_in(2)) {
    toggle_setting(scheduler, host, set_discovery_disabled);
  } else {
    const Nid nid = random.pick_element(random.pick_element(peers)->config.nids);
    update_workers(scheduler, host, [&](WorkerContext& context) { context.remove_peer(nid); });
  }
}

}  // namespace ulnet::simulation
