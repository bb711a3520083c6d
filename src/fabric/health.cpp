#include "fabric/health.hpp"

#include <algorithm>
#include <ulnet/format.hpp>

#include "base/backoff.hpp"
#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

constexpr Duration min_retry_delay = std::chrono::milliseconds(50);
constexpr Duration max_retry_delay = std::chrono::seconds(2);

}  // namespace

/// Probes one path repeatedly, and destroys itself when the path no longer needs probing.
class Health::Probe : base::Immovable {
 public:
  Probe(Health& health, const PathKey& path_key)
      : health_(health), loop_(health.loop_), topology_(health.topology_), path_key_(path_key) {
    start_now();
  }

  void extend_lifetime() { expiry_ = loop_.now() + probe_duration; }

  void start_now() {
    if (!running_) loop_.arm(timer_, Duration::zero());
  }

  /// Replaces the long check interval of a healthy path with `min_retry_delay`.
  void on_link_failure() {
    if (!running_ && retry_count_ == 0) loop_.arm(timer_, min_retry_delay);
  }

 private:
  [[nodiscard]] const StaticConfig& get_config() const { return health_.fabric_.get_config(); }

  void start() {
    const LocalNi& local_ni = *topology_.local_nis[path_key_.interface];
    const PathHealth* const path_health = health_.find(path_key_);
    const bool is_up = path_health != nullptr && path_health->state == State::up;
    const bool is_gateway_path = leads_to_gateway();
    const bool is_requested = loop_.now() < expiry_ && (!is_up || is_reported_down());
    if (!(is_gateway_path || is_requested) || !local_ni.is_up() || local_ni.condition.draining ||
        health_.stopped_) {
      health_.probes_.erase(PathKey(path_key_));  // A copy, because this destroys the probe.
      return;
    }
    running_ = true;
    health_.get_or_create_health(path_key_);
    // After a failure the peer may have restarted and lost its peer table, so push again.
    const PingRequest request{.peer = path_key_.next_hop,
                              .source = local_ni.nid,
                              .deadline = loop_.now() + get_config().check_timeout,
                              .push = !is_up,
                              .is_gateway_check = is_gateway_path};
    detail::start(health_.discovery_.discover(request),
                  [this](const Result<PeerInfo>& result) { on_probe_complete(result); });
  }

  void on_probe_complete(const Result<PeerInfo>& result) {
    running_ = false;
    if (health_.stopped_) return;
    health_.publish_state(path_key_, result ? State::up : State::down,
                          result ? "" : result.error().message);
    if (check_routes() && result && !is_reported_down()) {
      retry_count_ = 0;
      loop_.arm(timer_, get_config().check_interval);
    } else {
      loop_.arm(timer_, base::get_backoff_delay(++retry_count_, min_retry_delay, max_retry_delay));
    }
  }

  [[nodiscard]] bool is_reported_down() const {
    const Peer* const peer = topology_.peers.find(path_key_.next_hop);
    return peer != nullptr && peer->reports_nid_down(path_key_.next_hop);
  }

  [[nodiscard]] bool leads_to_gateway() const {
    return std::ranges::any_of(topology_.peers.get_nids(path_key_.next_hop), [&](const Nid& nid) {
      return topology_.routes.has_gateway(std::span(&nid, 1)) &&
             std::ranges::contains(topology_.get_paths_to_node(nid), path_key_);
    });
  }

  /// Returns false if the next hop is the gateway of a route that it cannot serve. Fails the
  /// unanswered requests that it has dropped.
  [[nodiscard]] bool check_routes() const {
    if (!topology_.is_gateway(path_key_.next_hop)) return true;
    bool are_usable = true;
    for (const Route& route : topology_.routes.list_routes()) {
      if (!topology_.peers.is_same_node(route.gateway, path_key_.next_hop)) continue;
      const auto fault = topology_.routes.find_fault(route, get_config());
      if (!fault) continue;
      are_usable = false;
      const Fabric& fabric = health_.fabric_;
      for (std::size_t worker = 0; fault->loses_messages && worker < fabric.get_worker_count();
           ++worker) {
        fabric.get_context(worker).initiator.fail_unanswered(path_key_, fault->make_error(),
                                                             route.net);
      }
    }
    return are_usable;
  }

  Health& health_;
  runtime::Loop& loop_;
  const Topology& topology_;
  PathKey path_key_;
  Instant expiry_;
  unsigned retry_count_ = 0;
  bool running_ = false;
  runtime::Timer timer_{runtime::Delegate::bind<&Probe::start>(this)};
};

Health::Health(const Fabric& fabric, runtime::Loop& loop, runtime::Log& log,
               const Topology& topology, Selector& selector, Discovery& discovery)
    : fabric_(fabric),
      loop_(loop),
      log_(log),
      topology_(topology),
      selector_(selector),
      discovery_(discovery) {}

Health::~Health() = default;

Health& Health::get_owner(const PathKey& path_key) const {
  return fabric_.get_context(fabric_.get_worker_index(path_key.next_hop)).health;
}

const PathHealth* Health::find(const PathKey& path_key) const {
  const auto position = paths_.find(path_key);
  return position == paths_.end() ? nullptr : position->second.get();
}

PathHealth& Health::get_or_create_health(const PathKey& path_key) {
  std::unique_ptr<PathHealth>& path_health = paths_[path_key];
  if (!path_health) path_health = std::make_unique<PathHealth>();
  return *path_health;
}

Health::Probe& Health::get_or_create_probe(const PathKey& path_key) {
  std::unique_ptr<Probe>& entry = probes_[path_key];
  if (!entry) entry = std::make_unique<Probe>(*this, path_key);
  return *entry;
}

PathHealth& Health::monitor_path(const PathKey& path_key) {
  PathHealth& path_health = get_or_create_health(path_key);
  Health& owner = get_owner(path_key);
  if (!std::exchange(path_health.has_alternative, true) && &owner != this) {
    owner.loop_.post([&owner, path_key, &requester = *this] {
      // The requester may have evicted a state that the owner will not publish again.
      const PathHealth& owner_health = owner.monitor_path(path_key);
      requester.loop_.post(
          [&requester, path_key, state = owner_health.state, reason = owner_health.reason] {
            requester.record_state(path_key, state, reason);
          });
    });
  }
  return path_health;
}

void Health::schedule_probe(const PathKey& path_key) {
  Health& owner = get_owner(path_key);
  owner.loop_.post([&owner, path_key] { owner.get_or_create_probe(path_key).extend_lifetime(); });
}

bool Health::is_probing(const Nid& next_hop) const {
  return std::ranges::any_of(topology_.local_nis, [&](const auto& local_ni) {
    return probes_.contains({.interface = local_ni->interface, .next_hop = next_hop});
  });
}

void Health::check_gateway(const Nid& gateway, bool immediately) {
  for (const PathKey& path_key : topology_.get_paths_to_node(gateway)) {
    if (&get_owner(path_key) != this) continue;
    Probe& gateway_probe = get_or_create_probe(path_key);
    if (immediately || !topology_.routes.has_ping_info(gateway)) gateway_probe.start_now();
  }
}

void Health::check_gateways() {
  for (const Route& route : topology_.routes.list_routes()) check_gateway(route.gateway);
}

void Health::evict_unused() {
  erase_if(paths_, [this](const auto& entry) {
    const auto& [path_key, path_health] = entry;
    // Other workers rely on the owner of a path to publish its failure.
    const bool is_shared = fabric_.get_worker_count() > 1 && &get_owner(path_key) == this &&
                           topology_.peers.find(path_key.next_hop) != nullptr;
    return path_health->load == 0 && !is_shared && !topology_.is_gateway(path_key.next_hop);
  });
}

void Health::on_link_failure(const PathKey& path_key, const Error& error) {
  if (stopped_ || !paths_.contains(path_key)) return;
  publish_state(path_key, State::down, error.message);
  if (const auto probe = probes_.find(path_key); probe != probes_.end()) {
    probe->second->on_link_failure();
  }
}

void Health::on_first_receive(const PathKey& path_key) {
  const PathHealth* const path_health = find(path_key);
  if (path_health == nullptr || path_health->state != State::down) return;
  publish_state(path_key, State::unchecked, "");
  if (const auto probe = probes_.find(path_key); probe != probes_.end()) probe->second->start_now();
}

void Health::publish_state(const PathKey& path_key, State state, const std::string& reason) {
  if (state == State::down) {
    if (Path* const path = topology_.local_nis[path_key.interface]->find_path(path_key.next_hop)) {
      path->mark_down();
    }
  }
  const PathHealth& path_health = get_or_create_health(path_key);
  if (path_health.state == state && path_health.reason == reason) return;
  if (path_health.state != state &&
      (state == State::down || (state == State::up && path_health.failure_count > 0))) {
    const Nid& local = topology_.local_nis[path_key.interface]->nid;
    const char* const kind = topology_.is_gateway(path_key.next_hop) ? "gateway " : "";
    if (state == State::up) {
      log_.info(std::format("{}{}: up again from {}", kind, path_key.next_hop, local));
    } else {
      log_.warning(std::format("{}{}: down from {}: {}", kind, path_key.next_hop, local, reason));
    }
  }
  record_state(path_key, state, reason);
  for (std::size_t worker = 0; worker < fabric_.get_worker_count(); ++worker) {
    Health& other = fabric_.get_context(worker).health;
    if (&other != this) {
      other.loop_.post([=, &other] { other.record_state(path_key, state, reason); });
    }
  }
}

void Health::record_state(const PathKey& path_key, State state, const std::string& reason) {
  PathHealth& path_health = get_or_create_health(path_key);
  path_health.reason = reason;
  if (std::exchange(path_health.state, state) == state) return;
  selector_.invalidate_cache();
  if (state != State::down) return;
  ++path_health.failure_count;
  // The failed rail may have a replacement, which has no probe yet.
  for (const Nid& nid : topology_.peers.get_nids(path_key.next_hop)) {
    if (!stopped_ && topology_.routes.has_gateway(std::span(&nid, 1))) check_gateway(nid);
  }
}

RouteStatus Health::get_route_status(const Route& route) const {
  RouteStatus status{.route = route, .state = State::down};
  if (auto fault = topology_.routes.find_fault(route, fabric_.get_config())) {
    status.why = std::move(fault->reason);
    return status;
  }
  const Peer* const peer = topology_.peers.find(route.gateway);
  status.why = peer != nullptr && peer->has_withdrawn(route.gateway)
                   ? "the gateway has removed that NID"
                   : "no local interface on the gateway's net is up";
  const State best_state =
      topology_.routes.has_ping_info(route.gateway) ? State::up : State::unchecked;
  for (const PathKey& path_key : topology_.get_paths_to_node(route.gateway)) {
    if (peer != nullptr && peer->has_withdrawn(path_key.next_hop)) continue;
    const PathHealth* const path_health = find(path_key);
    const State path_state = path_health != nullptr ? path_health->state : State::unchecked;
    status.state = std::min(status.state, std::max(path_state, best_state));
    status.why = path_health != nullptr && status.state == State::down ? path_health->reason : "";
  }
  return status;
}

std::vector<RailStatus> Health::list_rails() const {
  std::vector<RailStatus> result;
  for (const auto& [path_key, path_health] : paths_) {
    if (topology_.local_nis[path_key.interface]->condition.removed) continue;
    result.push_back({.local = topology_.local_nis[path_key.interface]->nid,
                      .peer = path_key.next_hop,
                      .state = path_health->state,
                      .why = path_health->reason,
                      .failures = path_health->failure_count});
  }
  std::ranges::sort(result, {},
                    [](const RailStatus& status) { return std::pair(status.peer, status.local); });
  return result;
}

}  // namespace ulnet::fabric
