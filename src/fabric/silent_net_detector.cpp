#include "fabric/silent_net_detector.hpp"

#include <algorithm>
#include <ranges>
#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

/// The kernel's default `router_ping_timeout`.
constexpr Duration router_ping_timeout = std::chrono::seconds(50);
/// A neighbour that has no route never pings, so it is pinged this long before the timeout.
constexpr Duration neighbour_ping_lead_time = std::chrono::seconds(40);
constexpr Duration net_check_period = std::chrono::seconds(5);

}  // namespace

Duration SilentNetDetector::get_timeout() const {
  return context_.tunables.router.peers_check_interval + router_ping_timeout;
}

std::string SilentNetDetector::describe_silence(Net net) const {
  return std::format(
      "no message has been received on net {} for {:.3g} s; check the fabric, and that the nodes "
      "on it have a route through this router",
      net, base::to_seconds(get_timeout()));
}

void SilentNetDetector::restart() {
  for (std::atomic<Instant>& time : last_activity_times_) {
    time.store(loop_.now(), std::memory_order_relaxed);
  }
  if (context_.index == 0) check_nets();
}

Instant SilentNetDetector::get_last_activity_time(Net net) const {
  Instant latest;
  for (const auto& local_ni : context_.local_nis) {
    if (local_ni->nid.net() != net) continue;
    for (std::size_t worker = 0; worker < context_.fabric.get_worker_count(); ++worker) {
      const SilentNetDetector& detector = context_.fabric.get_context(worker).silent_net_detector;
      latest = std::max(latest, detector.last_activity_times_[local_ni->interface].load());
    }
  }
  return latest;
}

void SilentNetDetector::end_silence(std::size_t interface) {
  // The message may be a router check, whose reply must already show the net as up.
  for (const auto& local_ni : context_.local_nis) {
    if (local_ni->nid.net() == context_.local_nis[interface]->nid.net()) {
      silent_interfaces_.reset(local_ni->interface);
    }
  }
  context_.ping_publisher.expose_ping_buffer();
  WorkerContext& first_context = context_.fabric.get_context(0);
  first_context.loop.post([&first_context] { first_context.silent_net_detector.check_nets(); });
}

void SilentNetDetector::check_nets() {
  if (context_.is_stopped()) return;
  InterfaceSet silent;
  InterfaceSet nearly_silent;
  Duration next_check_delay = net_check_period;
  for (const auto& local_ni : context_.local_nis | std::views::drop(loopback_interface + 1)) {
    if (!context_.tunables.routing || !local_ni->is_up()) continue;
    const Duration remaining =
        get_last_activity_time(local_ni->nid.net()) + get_timeout() - loop_.now();
    const bool is_expired = remaining <= Duration::zero();
    silent[local_ni->interface] = is_expired;
    nearly_silent[local_ni->interface] = !is_expired && remaining <= neighbour_ping_lead_time;
    if (!is_expired) next_check_delay = std::min(next_check_delay, remaining);
    if (is_expired == published_interfaces_[local_ni->interface]) continue;
    if (is_expired) {
      context_.log.warning(std::format("{} is reported down: {}", local_ni->nid,
                                       describe_silence(local_ni->nid.net())));
    } else {
      context_.log.info(std::format("{} is reported up", local_ni->nid));
    }
  }
  if (std::exchange(published_interfaces_, silent) != silent) {
    context_.fabric.broadcast_update([silent](WorkerContext& context) {
      context.silent_net_detector.set_silent_interfaces(silent);
    });
  }
  if (nearly_silent.any()) {
    context_.fabric.broadcast_update([nearly_silent](WorkerContext& context) {
      context.silent_net_detector.ping_neighbours(nearly_silent);
    });
  }
  if (context_.tunables.routing) loop_.arm(timer_, next_check_delay);
}

void SilentNetDetector::set_silent_interfaces(const InterfaceSet& interfaces) {
  silent_interfaces_ = interfaces;
  context_.ping_publisher.publish_change();
}

/// Pings one connected neighbour of each interface, a different one at each call.
void SilentNetDetector::ping_neighbours(const InterfaceSet& interfaces) {
  ++ping_count_;
  for (const auto& local_ni : context_.local_nis) {
    if (!interfaces[local_ni->interface]) continue;
    std::vector<Path*> paths = local_ni->list_paths();
    std::erase_if(paths, [](const Path* path) {
      return !path->has_received() || path->peer_pid != lustre_pid;
    });
    if (paths.empty()) continue;
    detail::start(context_.discovery.ping({.peer = paths[ping_count_ % paths.size()]->peer,
                                           .source = local_ni->nid,
                                           .deadline = loop_.now() + net_check_period}),
                  [](const Result<PeerInfo>& /*result*/) {});
  }
}

}  // namespace ulnet::fabric
