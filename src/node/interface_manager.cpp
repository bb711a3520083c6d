#include "node/interface_manager.hpp"

#include <algorithm>

#include "fabric/worker_context.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::node {
namespace {

constexpr Duration retry_period = std::chrono::milliseconds(200);

bool has_host_link(const Nid& nid) {
  return nid != Nid::loopback() && !wire::has_loopback_address(nid);
}

fabric::LocalNi::Condition apply_link_state(fabric::LocalNi::Condition condition,
                                            const LinkState& state) {
  condition.link_fault = state.fault;
  // An interface that has lost its address keeps its prefix, for pairing by subnet.
  if (state.has_address) condition.prefix_bits = state.prefix_bits;
  return condition;
}

}  // namespace

std::vector<Nid> InterfaceManager::get_monitored_nids() const {
  std::vector<Nid> nids;
  for (const fabric::Interface& interface : fabric_.get_interfaces()) nids.push_back(interface.nid);
  if (!query_host_ || fabric_.get_config().one_shot || std::ranges::none_of(nids, has_host_link)) {
    nids.clear();
  }
  return nids;
}

Result<void> InterfaceManager::start_interfaces() {
  const std::vector<Nid> nids = get_monitored_nids();
  auto states = nids.empty() ? std::vector<LinkState>(fabric_.get_interfaces().size())
                             : query_link_states(nids);
  if (!states) return fail(std::move(states.error()));

  std::vector<Error> errors;
  for (std::size_t index = 0; index < states->size(); ++index) {
    const LinkState& state = (*states)[index];
    for (std::size_t worker = 0; worker < fabric_.get_worker_count(); ++worker) {
      fabric::LocalNi& local_ni = *fabric_.get_context(worker).local_nis[index];
      local_ni.condition = apply_link_state(local_ni.condition, state);
      if (worker == 0 && !local_ni.is_up()) {
        local_ni.context.log.warning(local_ni.make_down_error().message);
      }
    }
    auto started = start_driver(index);
    if (started) continue;
    // An RDMA device cannot be bound while its link is down, and one failed rail must not prevent
    // start-up.
    const bool can_wait = fabric_.get_config().wait_for_interfaces;
    if (state.has_address ? state.fault.empty() : !can_wait) {
      // A server runs without an unusable net, unless the configuration is at fault.
      const Errc code = started.error().code;
      if (!can_wait || code == Errc::nid_in_use || code == Errc::invalid_argument) return started;
      errors.push_back(started.error());
    }
    fabric_.set_interface_up(index, false, started.error().message);
    pending_interfaces_.push_back(index);
    fabric_.get_context(0).loop.arm(retry_timer_, retry_period);
  }
  // `states` includes the loopback interface.
  if (!errors.empty() && errors.size() + 1 == states->size()) return fail(errors.front());
  return {};
}

Result<void> InterfaceManager::start_driver(std::size_t interface) {
  return fabric_.get_interface(interface).driver->start_interface(fabric_.get_node_context(),
                                                                  interface);
}

Result<void> InterfaceManager::start_interface(std::size_t interface) {
  if (auto started = start_driver(interface); !started) return started;
  fabric_.commit_interface(interface);
  // Posted directly, so that these jobs precede the hand-over of any accepted connection.
  fabric_.get_context(0).create_local_nis();
  for (std::size_t worker = 1; worker < fabric_.get_worker_count(); ++worker) {
    fabric::WorkerContext& context = fabric_.get_context(worker);
    context.loop.post([&context] { context.create_local_nis(); });
  }
  return {};
}

void InterfaceManager::stop_interface(std::size_t interface) {
  if (std::erase(pending_interfaces_, interface) == 0) {
    fabric_.get_interfaces()[interface].driver->stop_interface(fabric_.get_node_context(),
                                                               interface);
  }
  // Clear the driver fault, which would otherwise persist if the interface is added again.
  fabric_.set_interface_up(interface, true);
}

Result<void> InterfaceManager::monitor_links() {
  monitor_.reset();
  std::vector<Nid> nids = get_monitored_nids();
  if (nids.empty()) return {};
  return LinkMonitor::start(std::move(nids),
                            [this](std::size_t interface, const LinkState& state) {
                              on_link_state(interface, state);
                            })
      .transform([this](std::unique_ptr<LinkMonitor> monitor) { monitor_ = std::move(monitor); });
}

void InterfaceManager::on_link_state(std::size_t interface, const LinkState& state) {
  fabric_.broadcast_update([interface, state](fabric::WorkerContext& context) {
    context.set_condition(interface,
                          apply_link_state(context.local_nis[interface]->condition, state));
  });
}

void InterfaceManager::retry_start() {
  fabric::WorkerContext& first_context = fabric_.get_context(0);
  if (first_context.is_stopped()) return;
  std::erase_if(pending_interfaces_, [&](std::size_t index) {
    const fabric::LocalNi::Condition& condition = first_context.local_nis[index]->condition;
    if (!condition.link_fault.empty()) return false;
    const auto started = start_driver(index);
    // Each update invalidates every worker's path cache.
    if (started || started.error().message != condition.driver_fault) {
      fabric_.set_interface_up(index, started.has_value(), started ? "" : started.error().message);
    }
    return started.has_value();
  });
  if (!pending_interfaces_.empty()) first_context.loop.arm(retry_timer_, retry_period);
}

}  // namespace ulnet::node
