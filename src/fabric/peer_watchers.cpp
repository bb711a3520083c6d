#include "fabric/peer_watchers.hpp"

#include <algorithm>
#include <ranges>
#include <vector>

namespace ulnet::fabric {

void PeerWatchers::on_link_failure(const PathKey& path_key, const Error& error) {
  if (!loop_.is_current()) {
    loop_.post([=, this] { on_link_failure(path_key, error); });
    return;
  }
  // Collected now, so that a watcher added before the job runs is not told of an earlier loss.
  std::vector<std::weak_ptr<PeerWatcher>> affected;
  // A client has one NID, even if the owner of that NID is Multi-Rail.
  const bool is_client = path_key.pid != lustre_pid;
  for (const Nid& nid :
       is_client ? std::span(&path_key.next_hop, 1) : topology_.peers.get_nids(path_key.next_hop)) {
    const auto [first, last] = watchers_.equal_range(nid);
    for (PeerWatcher& watcher : std::ranges::subrange(first, last)) {
      if (watcher.peer.pid == path_key.pid) affected.push_back(watcher.weak_from_this());
    }
  }
  if (affected.empty() || (!is_client && has_other_path_up(path_key))) return;
  loop_.post(
      [this, affected = std::move(affected), loss = error, peer = path_key.next_hop] mutable {
        loss.peer = peer;
        for (const auto& entry : affected) {
          if (stopped_) return;
          if (const auto watcher = entry.lock()) watcher->on_loss(loss);
        }
      });
}

bool PeerWatchers::has_other_path_up(const PathKey& failed_path) const {
  const auto is_up = [&](const PathKey& path_key) {
    const PathHealth* const path_health = health_.find(path_key);
    return path_key != failed_path && path_health != nullptr && path_health->state == State::up;
  };
  return std::ranges::any_of(topology_.get_paths_to_node(failed_path.next_hop), is_up);
}

void PeerWatchers::stop() {
  stopped_ = true;
  watchers_.clear();
}

}  // namespace ulnet::fabric
