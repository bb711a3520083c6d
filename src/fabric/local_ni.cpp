#include "fabric/local_ni.hpp"

#include <algorithm>
#include <bit>
#include <ranges>
#include <ulnet/format.hpp>

#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

constexpr Duration eviction_period = std::chrono::seconds(10);
/// Twice the number of privileged source ports. It bounds a peer that needs no privileged port.
constexpr std::size_t max_clients_per_nid = 1024;

std::size_t get_credits_per_worker(const StaticConfig& config, Net net) {
  return std::max<std::size_t>(config.get_interface_credits(net) / config.workers, 1);
}

}  // namespace

LocalNi::LocalNi(WorkerContext& worker_context, std::size_t interface_index)
    : context(worker_context),
      interface(interface_index),
      nid(worker_context.fabric.get_interfaces()[interface].nid),
      driver(*worker_context.fabric.get_interfaces()[interface].driver),
      pid(driver.supports_pids() || interface == loopback_interface
              ? worker_context.fabric.get_config().sharing.pid
              : lustre_pid),
      credit_limit_(get_credits_per_worker(worker_context.fabric.get_config(), nid.net())) {}

Path& LocalNi::find_or_create_path(const ProcessId& next_hop) {
  std::unique_ptr<Path>& path = paths_[next_hop];
  if (!path) {
    path = std::make_unique<Path>(*this, next_hop);
    if (next_hop.pid != lustre_pid) ++client_counts_[next_hop.nid];
    if (!eviction_timer_.is_armed()) context.loop.arm(eviction_timer_, eviction_period);
  }
  return *path;
}

Path* LocalNi::find_path(const ProcessId& next_hop) const {
  const auto position = paths_.find(next_hop);
  return position == paths_.end() ? nullptr : position->second.get();
}

bool LocalNi::is_connected(const ProcessId& process) const {
  const Path* const path = find_path(process);
  return path != nullptr && path->has_received();
}

bool LocalNi::admit_process(const ProcessId& process) {
  const auto has_capacity = [&] {
    const auto position = client_counts_.find(process.nid);
    return position == client_counts_.end() || position->second < max_clients_per_nid;
  };
  if (paths_.contains(process) || has_capacity()) return true;
  evict_idle_paths();
  if (has_capacity()) return true;
  context.log.warning(std::format("refused {}: its NID has reached the limit of {} processes",
                                  to_string(process), max_clients_per_nid));
  return false;
}

NidOwner LocalNi::find_owner(Duration max_age) {
  if (!owner_check_time_ || context.loop.now() - *owner_check_time_ >= max_age) {
    owner_ = context.fabric.get_config().sharing.find_owner(nid);
    owner_check_time_ = context.loop.now();
  }
  return owner_;
}

std::vector<Path*> LocalNi::list_paths() const {
  return paths_ | std::views::transform([](const auto& entry) { return entry.second.get(); }) |
         std::ranges::to<std::vector>();
}

std::uint64_t LocalNi::MessageCounter::read() const {
  std::uint64_t total = 0;
  for (const base::Counter& counter : by_type_) total += counter.read();
  return total;
}

void LocalNi::MessageCounter::reset() {
  for (base::Counter& counter : by_type_) counter.subtract(counter.read());
}

void LocalNi::reset_counters() {
  for (MessageCounter* const counter : {&counters.sent, &counters.received, &counters.dropped}) {
    counter->reset();
  }
  for (base::Counter* const counter :
       {&counters.sent_bytes, &counters.received_bytes, &counters.dropped_bytes, &counters.errors,
        &counters.routed, &counters.routed_bytes, &counters.resent, &counters.send_posts,
        &counters.receive_posts, &counters.signalled_sends, &counters.registrations}) {
    counter->subtract(counter->read());
  }
  for (Path* const path : list_paths()) path->reset_counters();
}

Error LocalNi::make_down_error() const {
  return {.code = Errc::unreachable, .message = std::format("{} is down: {}", nid, get_fault())};
}

bool LocalNi::shares_subnet(const Nid& neighbour) const {
  if (condition.prefix_bits == 0 || condition.removed || !nid.is_neighbour_of(neighbour)) {
    return false;
  }
  unsigned common_bits = 0;
  for (std::size_t word = 0; word < nid.address().size() && common_bits == 32 * word; ++word) {
    common_bits +=
        static_cast<unsigned>(std::countl_zero(nid.address()[word] ^ neighbour.address()[word]));
  }
  return common_bits >= condition.prefix_bits;
}

void LocalNi::evict_idle_paths() {
  cached_path_ = nullptr;
  erase_if(paths_, [this](const auto& entry) {
    const auto& [next_hop, path] = entry;
    if (!path->is_idle() || !path->get_link().is_idle()) return false;
    if (next_hop.pid != lustre_pid && --client_counts_[next_hop.nid] == 0) {
      client_counts_.erase(next_hop.nid);
    }
    return true;
  });
  if (!paths_.empty()) context.loop.arm(eviction_timer_, eviction_period);
}

bool LocalNi::try_acquire_credit(Path& path) {
  if (get_credits_in_use() < credit_limit_ &&
      (credit_waiters_.empty() || current_waiter_ == &path)) {
    credits_in_use_.add();
    return true;
  }
  if (!path.is_linked()) credit_waiters_.push_back(path);
  return false;
}

void LocalNi::release_credit() {
  credits_in_use_.subtract(1);
  if (!credit_waiters_.empty()) context.loop.defer(credit_job_);
}

void LocalNi::distribute_credits() {
  while (get_credits_in_use() < credit_limit_ && !credit_waiters_.empty()) {
    Path& path = *base::pop(credit_waiters_);
    current_waiter_ = &path;
    path.send_queued();
  }
  current_waiter_ = nullptr;
}

bool LocalNi::is_idle() const {
  return get_credits_in_use() == 0 &&
         std::ranges::all_of(paths_, [](const auto& entry) { return entry.second->is_idle(); });
}

bool LocalNi::is_lingering() const {
  return std::ranges::any_of(
      paths_, [](const auto& entry) { return entry.second->get_link().is_lingering(); });
}

void LocalNi::close(const Error& error) {
  // Iterates over a copy, because a link may deliver its remaining input, and a handler may
  // then send to a new peer.
  for (Path* const path : list_paths()) path->get_link().close(error);
}

}  // namespace ulnet::fabric
