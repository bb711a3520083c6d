#include "fabric/fabric.hpp"

#include <algorithm>
#include <utility>

#include "fabric/worker_context.hpp"

namespace ulnet::fabric {

Fabric::Fabric(const Config& config, Sharing sharing, std::vector<Interface> interfaces,
               std::span<const std::unique_ptr<runtime::Loop>> loops, std::uint64_t seed)
    : config_(config, std::move(sharing)),
      interfaces_(std::move(interfaces)),
      interface_count_(interfaces_.size()) {
  interfaces_.resize(max_interfaces);
  for (const auto& loop : loops) {
    contexts_.push_back(
        std::make_unique<WorkerContext>(*this, config, contexts_.size(), *loop, seed));
  }
  for (const Portal portal : config.lazy_portals) set_lazy(portal, true);
}

Fabric::~Fabric() = default;

std::optional<std::size_t> Fabric::find_interface(const Nid& nid) const {
  const std::span<const Interface> registered = get_interfaces();
  const auto position = std::ranges::find(registered, nid, &Interface::nid);
  return position == registered.end() ? std::nullopt
                                      : std::optional<std::size_t>(position - registered.begin());
}

bool Fabric::is_local_nid(const Nid& nid) const {
  const auto index = find_interface(nid);
  return index && !unregistered_[*index];
}

std::optional<std::size_t> Fabric::register_interface(const Interface& interface) {
  if (const auto index = find_interface(interface.nid)) return index;
  if (interface_count_ == max_interfaces) return std::nullopt;
  interfaces_[interface_count_] = interface;
  return interface_count_.load();
}

void Fabric::commit_interface(std::size_t interface) {
  unregistered_[interface] = false;
  if (interface == interface_count_) ++interface_count_;
}

void Fabric::broadcast_update(std::function<void(WorkerContext&)> update,
                              Callback<void()> on_complete) {
  broadcast_from(0, std::move(update), std::move(on_complete));
}

void Fabric::broadcast_from(std::size_t worker, std::function<void(WorkerContext&)> update,
                            Callback<void()> on_complete) {
  get_context(worker).loop.post(
      [=, this, update = std::move(update), on_complete = std::move(on_complete)]() mutable {
        update(get_context(worker));
        if (worker + 1 < get_worker_count()) {
          broadcast_from(worker + 1, std::move(update), std::move(on_complete));
        } else if (on_complete) {
          on_complete();
        }
      });
}

void Fabric::set_interface_up(std::size_t interface, bool up, const std::string& reason) {
  const std::string cause = reason.empty() ? "the driver reported a fault" : reason;
  broadcast_update([interface, fault = up ? "" : cause](WorkerContext& context) {
    LocalNi::Condition condition = context.local_nis[interface]->condition;
    condition.driver_fault = fault;
    context.set_condition(interface, condition);
  });
}

bool Fabric::is_lazy(Portal portal) const {
  return (lazy_portals_.load(std::memory_order_relaxed) & portals::get_portal_bit(portal)) != 0;
}

void Fabric::set_lazy(Portal portal, bool lazy) {
  if (lazy) {
    lazy_portals_ |= portals::get_portal_bit(portal);
    return;
  }
  lazy_portals_ &= ~portals::get_portal_bit(portal);
  for (const auto& context : contexts_) context->target.schedule_match(portal);
}

}  // namespace ulnet::fabric
