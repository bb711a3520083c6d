#include "simulation/host.hpp"

#include <algorithm>

#include "node/node_impl.hpp"
#include "support/results.hpp"

namespace ulnet::simulation {

using node::get_context;

void Host::start() {
  if (node_) return;
  node_ = std::make_unique<Node>(test::require_value(
      Node::Impl::create(config, {.clock = scheduler_.clock,
                                  .make_driver = [this](NetType) { return network_.make_driver(); },
                                  .seed = scheduler_.random.next_bits(),
                                  .uses_host = false})));
  for (std::size_t index = 0; index < config.workers; ++index) {
    scheduler_.add(get_context(node_->worker(index)).loop);
  }
}

void Host::stop() {
  if (!node_) return;
  for (std::size_t index = 0; index < config.workers; ++index) {
    scheduler_.remove(get_context(node_->worker(index)).loop);
  }
  node_.reset();
  ++stop_count_;
}

void Host::suspend(Duration duration) {
  for (std::size_t index = 0; index < config.workers; ++index) {
    scheduler_.stall_worker(get_context(node_->worker(index)).loop, duration);
  }
}

Worker& Host::pick_worker() const {
  return node_->worker(scheduler_.random.next_below(config.workers));
}

bool Host::has_nid(const Nid& nid) const {
  return nid == Nid::loopback() || std::ranges::contains(config.nids, nid);
}

std::vector<Nid> Host::get_reachable_nids(const Host& peer) const {
  std::vector<Nid> reachable_nids;
  if (&peer == this) reachable_nids.push_back(Nid::loopback());
  for (const Nid& nid : peer.config.nids) {
    // A router rejects routed messages addressed to its own NID on another net.
    const bool is_routed = !peer.config.routing && !config.routes.empty();
    if (is_routed || std::ranges::contains(config.nids, nid.net(), &Nid::net)) {
      reachable_nids.push_back(nid);
    }
  }
  return reachable_nids;
}

const char* Host::find_busy_resource() const {
  for (std::size_t index = 0; node_ && index < config.workers; ++index) {
    const fabric::WorkerContext& context = get_context(node_->worker(index));
    if (!context.initiator.is_idle()) return "an operation";
    if (!context.target.is_idle()) return "a matched request";
    if (context.target.has_delayed_messages()) return "a delayed message";
    if (!std::ranges::all_of(context.local_nis, &fabric::LocalNi::is_idle)) {
      return "a credit or a path";
    }
    if (!context.forwarder.is_idle()) return "a router buffer";
    for (const Route& route : config.routes) {
      if (context.health.get_route_status(route).state != State::up) {
        return "a route that is not up";
      }
    }
  }
  return nullptr;
}

void run_on_worker(const Worker& worker, const std::function<void()>& function) {
  const runtime::Loop::Scope scope(get_context(worker).loop);
  function();
}

}  // namespace ulnet::simulation
