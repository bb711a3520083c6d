// Peer discovery: learns each peer's NIDs and their status from ping replies and pushes.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <memory>
#include <span>
#include <stop_token>
#include <ulnet/operations.hpp>
#include <ulnet/region.hpp>
#include <ulnet/task.hpp>
#include <vector>

#include "fabric/peer_table.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class Fabric;
class Initiator;
class PingPublisher;
class RouterUsers;
class Selector;

struct PingRequest {
  Nid peer;
  /// The wildcard allows any local NID.
  Nid source{};
  Instant deadline;
  std::stop_token stop{};
  /// For discover(): if true, pushes the local NIDs even to a known peer.
  bool push = true;
  /// If true, a ulnet router counts this node among its users.
  bool is_gateway_check = false;
};

class Discovery : base::Immovable {
 public:
  Discovery(Fabric& fabric, runtime::Loop& loop, runtime::Log& log, const PeerTable& peers,
            const Tunables& tunables, Initiator& initiator, PingPublisher& ping_publisher,
            Selector& selector, RouterUsers& router_users);

  Task<Result<PeerInfo>> ping(PingRequest request);
  Task<Result<PeerInfo>> discover(PingRequest request);
  /// Discovers an unknown `peer` in the background, if this node has several NIDs. That suffices
  /// for any pair of nodes, because a node with several NIDs also calls this for each unknown
  /// sender. A Multi-Rail peer whose record was removed is also discovered: it will not push again.
  void schedule_discovery(const Nid& peer);

  /// Handles a push whose payload is `bytes`.
  void on_push(const Event& event, std::span<const std::byte> bytes);

 private:
  Task<> record_push(Nid peer, PeerInfo peer_info);
  /// Completes when every worker has the record.
  Task<> publish_peer(Nid peer, PeerInfo peer_info);
  [[nodiscard]] Peer make_peer_record(const Nid& peer, PeerInfo peer_info) const;
  [[nodiscard]] bool can_merge_nids(const Nid& peer, const Peer& reported) const;
  [[nodiscard]] bool accepts_pushes(const PeerInfo& peer) const;

  void expire_attempts();

  Fabric& fabric_;
  runtime::Loop& loop_;
  runtime::Log& log_;
  const PeerTable& peers_;
  const Tunables& tunables_;
  Initiator& initiator_;
  PingPublisher& ping_publisher_;
  Selector& selector_;
  RouterUsers& router_users_;

  /// The earliest time of the next discovery attempt for each unknown peer.
  boost::unordered_flat_map<Nid, Instant> retry_times_;
  runtime::Timer expiry_timer_{runtime::Delegate::bind<&Discovery::expire_attempts>(this)};
};

}  // namespace ulnet::fabric
