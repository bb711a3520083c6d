// Maps NIDs to peers. Each worker has its own copy, so reads take no lock.
#pragma once

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <span>
#include <ulnet/operations.hpp>
#include <vector>

namespace ulnet::fabric {

struct Peer {
  explicit Peer(PeerInfo peer_info);
  /// Creates a statically configured peer. `nids` has the primary NID first.
  static Peer make_configured(std::span<const Nid> nids);

  /// Returns true if the peer's ping buffer marks `nid` as down, or no longer lists it.
  [[nodiscard]] bool reports_nid_down(const Nid& nid) const;
  [[nodiscard]] bool has_withdrawn(const Nid& nid) const {
    return std::ranges::contains(withdrawn_nids, nid);
  }
  friend bool operator==(const Peer&, const Peer&) = default;

  /// Lists only the NIDs that are accepted as this peer's.
  PeerInfo info;
  /// The NIDs of `info`, the primary first, and any other `withdrawn_nids`.
  std::vector<Nid> nids;
  /// The NIDs that the peer has stopped listing. Messages for them go to its other NIDs.
  std::vector<Nid> withdrawn_nids;
  /// For a router, every interface in its ping buffer.
  std::vector<PeerInfo::Interface> routed_interfaces;
  /// If true, discovery does not change `nids`.
  bool configured = false;
  /// True if a ping reply or push has been received from the peer.
  bool has_ping_info = true;
  /// True if the peer lists more NIDs, which are not merged because discovery is disabled.
  bool has_unmerged_nids = false;
};

class PeerTable {
 public:
  /// Bounds the memory that remote pushes can consume. Beyond it, new peers are not recorded.
  static constexpr std::size_t max_nids = std::size_t{1} << 17U;

  [[nodiscard]] const Peer* find(const Nid& nid) const {
    if (by_nid_.empty()) return nullptr;
    const auto position = by_nid_.find(nid);
    return position == by_nid_.end() ? nullptr : position->second.get();
  }

  /// Like find(), but shares ownership of the record.
  [[nodiscard]] std::shared_ptr<const Peer> find_shared(const Nid& nid) const;

  [[nodiscard]] bool is_same_node(const Nid& first, const Nid& second) const {
    if (first == second) return true;
    const Peer* const peer = find(first);
    return peer != nullptr && peer == find(second);
  }

  /// Returns the NIDs of the peer that owns `nid`, the primary first. For an unknown peer, the span
  /// refers to the argument.
  [[nodiscard]] std::span<const Nid> get_nids(const Nid& nid) const {
    const Peer* const peer = find(nid);
    return peer != nullptr ? std::span(peer->nids) : std::span(&nid, 1);
  }

  /// Returns the NIDs that belonged to one node with `nid` until a recent change of this table, or
  /// an empty span. Responses to earlier requests may still come from any of them.
  [[nodiscard]] std::span<const Nid> get_former_nids(const Nid& nid, Instant now) const;
  [[nodiscard]] bool is_or_was_same_node(const Nid& first, const Nid& second, Instant now) const {
    return is_same_node(first, second) ||
           std::ranges::contains(get_former_nids(first, now), second);
  }
  /// Returns true if `nid` belonged to a peer with several NIDs whose record was removed or split.
  [[nodiscard]] bool was_merged(const Nid& nid) const {
    return !former_groups_.empty() && former_groups_.contains(nid);
  }

  /// Inserts `peer`, replacing every record that shares a NID with it.
  void update_peer(const std::shared_ptr<const Peer>& peer, Instant now = {});
  [[nodiscard]] bool has_capacity_for(std::size_t nid_count) const {
    return by_nid_.size() + nid_count <= max_nids;
  }
  /// Removes the peer that owns `nid`. Returns false if there is none.
  bool remove_peer(const Nid& nid, Instant now);

  /// Returns each record once, in no particular order.
  [[nodiscard]] std::vector<std::shared_ptr<const Peer>> list_peers() const;

 private:
  struct FormerGroup {
    std::vector<Nid> nids;
    Instant expiry;
  };

  /// Removes and returns the record that owns `nid`, or returns null.
  std::shared_ptr<const Peer> extract_peer(const Nid& nid);
  void add_former_group(const Peer& peer, Instant now, Instant expiry);

  boost::unordered_flat_map<Nid, std::shared_ptr<const Peer>> by_nid_;
  /// Holds at most `max_nids` entries.
  boost::unordered_flat_map<Nid, std::shared_ptr<const FormerGroup>> former_groups_;
  Instant next_purge_time_;
};

}  // namespace ulnet::fabric
