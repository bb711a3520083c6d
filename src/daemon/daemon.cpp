#include "daemon/daemon.hpp"

#include <ulnet/format.hpp>

namespace ulnet::daemon {
namespace {

Config strip_topology(Config config) {
  config.nids.clear();
  config.routes.clear();
  config.peers.clear();
  return config;
}

}  // namespace

Daemon::Daemon(const Node& running_node, Config config, const Watchdog& node_watchdog,
               std::map<std::string, std::string> flags, config::Site pending_site,
               std::size_t command_memory_bytes)
    : node(running_node),
      watchdog(node_watchdog),
      initial_config(strip_topology(std::move(config))),
      serve_flags(std::move(flags)),
      command_memory(command_memory_bytes),
      pending_site_(std::move(pending_site)) {}

Config Daemon::get_config() const {
  Config config = initial_config;
  apply_tunables(config, tunables(node));
  config.nids = node.nids();
  return config;
}

std::vector<RouteStatus> Daemon::get_routes() const {
  std::vector<RouteStatus> routes = node.routes();
  for (const Route& route : get_pending_site().routes) {
    routes.push_back(
        {.route = route,
         .state = State::down,
         .why = std::format("waiting for an interface on net {}", route.gateway.net())});
  }
  return routes;
}

config::Site Daemon::get_pending_site() const {
  const std::lock_guard lock(pending_site_mutex_);
  return pending_site_;
}

void Daemon::set_pending_site(config::Site site) {
  const std::lock_guard lock(pending_site_mutex_);
  pending_site_ = std::move(site);
}

Result<void> Daemon::check_stalls() const {
  for (const ThreadStatus& thread : watchdog.threads()) {
    if (!thread.stalled) continue;
    return fail(Errc::timed_out, std::format("thread {} has stalled while {}; see `ulnet stacks`",
                                             thread.name, thread.activity));
  }
  return {};
}

Daemon::MessageUsage Daemon::sample_message_usage(std::span<const PathStatus> paths,
                                                  const RouterStatus& router) {
  // A forwarded message that is being sent is in both counts.
  std::size_t outgoing_count = 0;
  std::size_t buffered_count = 0;
  for (const PathStatus& path : paths) outgoing_count += path.credits_in_use + path.queued;
  for (const RouterStatus::Pool& pool : router.pools) buffered_count += pool.in_use;
  const std::size_t current_count = std::max(outgoing_count, buffered_count);
  std::size_t peak_count = peak_message_count_;
  while (peak_count < current_count &&
         !peak_message_count_.compare_exchange_weak(peak_count, current_count)) {
  }
  return {.current = current_count, .peak = std::max(peak_count, current_count)};
}

void Daemon::reset_statistics() {
  reset_counters(node);
  peak_message_count_ = 0;
}

}  // namespace ulnet::daemon
