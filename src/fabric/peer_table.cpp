#include "fabric/peer_table.hpp"

#include <algorithm>
#include <ulnet/config.hpp>
#include <utility>

namespace ulnet::fabric {
namespace {

/// The longest time that a Lustre client waits for a reply (`at_max`).
constexpr Duration former_group_lifetime = std::chrono::minutes(10);

}  // namespace

Peer::Peer(PeerInfo peer_info) : info(std::move(peer_info)) {
  for (const PeerInfo::Interface& interface : info.interfaces) nids.push_back(interface.nid);
}

Peer Peer::make_configured(std::span<const Nid> nids) {
  PeerInfo info{.primary = nids.front(), .multi_rail = true};
  for (const Nid& nid : nids) info.interfaces.push_back({.nid = nid});
  Peer peer(std::move(info));
  peer.configured = true;
  peer.has_ping_info = false;
  return peer;
}

bool Peer::reports_nid_down(const Nid& nid) const {
  const PeerInfo::Interface down_interface{.nid = nid, .up = false};
  return std::ranges::contains(info.interfaces, down_interface) || has_withdrawn(nid);
}

std::shared_ptr<const Peer> PeerTable::find_shared(const Nid& nid) const {
  const auto position = by_nid_.find(nid);
  return position == by_nid_.end() ? nullptr : position->second;
}

std::span<const Nid> PeerTable::get_former_nids(const Nid& nid, Instant now) const {
  const auto position = former_groups_.find(nid);
  if (position == former_groups_.end() || now >= position->second->expiry) return {};
  return position->second->nids;
}

void PeerTable::add_former_group(const Peer& peer, Instant now, Instant expiry) {
  if (peer.nids.size() == 1) return;
  if (now >= next_purge_time_) {
    next_purge_time_ = now + former_group_lifetime;
    erase_if(former_groups_, [now](const auto& entry) { return now >= entry.second->expiry; });
  }
  // A peer may lose its NIDs one at a time.
  FormerGroup group{.nids = peer.nids, .expiry = expiry};
  for (const Nid& nid : get_former_nids(peer.nids.front(), now)) {
    if (group.nids.size() < max_node_nids && !std::ranges::contains(group.nids, nid)) {
      group.nids.push_back(nid);
    }
  }
  const auto shared_group = std::make_shared<const FormerGroup>(std::move(group));
  for (const Nid& nid : peer.nids) {
    if (former_groups_.size() < max_nids || was_merged(nid)) former_groups_[nid] = shared_group;
  }
}

std::shared_ptr<const Peer> PeerTable::extract_peer(const Nid& nid) {
  std::shared_ptr<const Peer> peer = find_shared(nid);
  if (peer) {
    for (const Nid& peer_nid : peer->nids) by_nid_.erase(peer_nid);
  }
  return peer;
}

bool PeerTable::remove_peer(const Nid& nid, Instant now) {
  const auto old_peer = extract_peer(nid);
  if (old_peer) add_former_group(*old_peer, now, now + former_group_lifetime);
  return old_peer != nullptr;
}

void PeerTable::update_peer(const std::shared_ptr<const Peer>& peer, Instant now) {
  const auto is_retained = [&](const Nid& nid) { return std::ranges::contains(peer->nids, nid); };
  // Unmerged NIDs still belong to one node, which uses all of them once it enables discovery again.
  const Instant expiry = peer->has_unmerged_nids ? Instant::max() : now + former_group_lifetime;
  for (const Nid& nid : peer->nids) {
    const auto old_peer = extract_peer(nid);
    if (old_peer && !std::ranges::all_of(old_peer->nids, is_retained)) {
      add_former_group(*old_peer, now, expiry);
    }
  }
  if (!has_capacity_for(peer->nids.size())) return;
  for (const Nid& nid : peer->nids) by_nid_[nid] = peer;
}

std::vector<std::shared_ptr<const Peer>> PeerTable::list_peers() const {
  std::vector<std::shared_ptr<const Peer>> peers;
  for (const auto& [nid, peer] : by_nid_) {
    if (nid == peer->info.primary) peers.push_back(peer);
  }
  return peers;
}

}  // namespace ulnet::fabric
