#include "fabric/withdrawn_nid_tracker.hpp"

#include <algorithm>

#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

constexpr Duration withdrawn_expiry_period = Health::probe_duration / 4;

}  // namespace

void WithdrawnNidTracker::track_peer(const Peer& peer) {
  if (peer.configured) return;
  for (const Nid& nid : peer.withdrawn_nids) {
    if (context_.fabric.get_worker_index(nid) != context_.index) continue;
    if (!expiry_times_.contains(nid) && !was_in_use(nid)) {
      remove_nid(nid);
      continue;
    }
    expiry_times_[nid] = context_.loop.now() + Health::probe_duration;
    if (!timer_.is_armed()) context_.loop.arm(timer_, withdrawn_expiry_period);
  }
}

bool WithdrawnNidTracker::was_in_use(const Nid& nid) const {
  return std::ranges::any_of(context_.local_nis, [&](const auto& local_ni) {
    const Path* const path = local_ni->find_path(nid);
    return path != nullptr && (path->has_received() || path->get_status().received > 0);
  });
}

void WithdrawnNidTracker::expire_nids() {
  erase_if(expiry_times_, [this](const auto& entry) {
    const auto& [nid, expiry] = entry;
    if (context_.loop.now() < expiry || context_.health.is_probing(nid)) return false;
    remove_nid(nid);
    return true;
  });
  if (!expiry_times_.empty()) context_.loop.arm(timer_, withdrawn_expiry_period);
}

void WithdrawnNidTracker::remove_nid(const Nid& nid) const {
  context_.fabric.broadcast_update([nid](WorkerContext& context) {
    const Peer* const peer = context.peers.find(nid);
    if (peer == nullptr || peer->configured || !peer->has_withdrawn(nid)) return;
    const auto record = std::make_shared<Peer>(*peer);
    std::erase(record->nids, nid);
    std::erase(record->withdrawn_nids, nid);
    context.peers.update_peer(record, context.loop.now());
    context.selector.invalidate_cache();
  });
}

}  // namespace ulnet::fabric
