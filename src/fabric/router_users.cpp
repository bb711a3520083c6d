#include "fabric/router_users.hpp"

#include <algorithm>

#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

/// A kernel's router check requests 16 entries, or the size of the last reply if that was larger.
/// `lnetctl ping` requests 200 entries or more.
constexpr std::size_t kernel_check_bytes = 272;
constexpr Duration user_eviction_period = std::chrono::minutes(10);

}  // namespace

RouterUsers::User* RouterUsers::find_or_create_user(const Nid& nid) {
  if (context_.loop.now() >= next_eviction_time_) {
    next_eviction_time_ = context_.loop.now() + user_eviction_period;
    erase_if(users_, [this](const auto& entry) { return !is_connected(entry.first); });
  }
  return users_.size() < PeerTable::max_nids || users_.contains(nid) ? &users_[nid] : nullptr;
}

void RouterUsers::on_ping(const Event& event, const PingBufferVersion& version) {
  const bool is_ulnet = event.requested_bytes == gateway_check_bytes;
  const bool is_check =
      is_ulnet || event.requested_bytes <= std::max(kernel_check_bytes, version.size_bytes);
  // A client process applies pushes, and says nothing about the owner of its NID.
  if (!context_.tunables.routing || !is_check || event.error != nullptr ||
      event.initiator.pid != lustre_pid) {
    return;
  }
  User* const user = find_or_create_user(event.source);
  if (user == nullptr) return;
  const bool is_first_check = user->last_checked_version.sequence == 0;
  *user = {.last_checked_version = version,
           .is_ulnet = is_ulnet,
           .pushed_after_previous_check = is_first_check || user->pushed_after_last_check};
}

void RouterUsers::on_push(const Event& event) {
  const auto position = users_.find(event.source);
  if (position != users_.end() && position->second.last_checked_version.sequence != 0) {
    position->second.pushed_after_last_check = true;
  }
}

bool RouterUsers::is_connected(const Nid& nid) const {
  return std::ranges::any_of(context_.local_nis,
                             [&](const auto& local_ni) { return local_ni->is_connected(nid); });
}

std::vector<RouterUsers::Status> RouterUsers::list_users() const {
  std::vector<Status> result;
  for (const auto& [nid, user] : users_) {
    if (!is_connected(nid)) continue;
    const bool applies_pushes =
        user.is_ulnet || (context_.tunables.discovery && user.pushed_after_last_check &&
                          user.pushed_after_previous_check);
    const bool is_current =
        user.last_checked_version.sequence == context_.ping_publisher.get_sequence();
    result.push_back({.nid = context_.peers.get_nids(nid).front(),
                      .has_seen_routing = user.last_checked_version.routing,
                      .is_informed = applies_pushes || is_current});
  }
  return result;
}

}  // namespace ulnet::fabric
