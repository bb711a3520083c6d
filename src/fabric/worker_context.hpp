// Per-worker state of a node. Members belong to that worker unless documented as thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "fabric/discovery.hpp"
#include "fabric/fabric.hpp"
#include "fabric/forwarder.hpp"
#include "fabric/health.hpp"
#include "fabric/initiator.hpp"
#include "fabric/local_ni.hpp"
#include "fabric/peer_table.hpp"
#include "fabric/peer_watchers.hpp"
#include "fabric/ping_publisher.hpp"
#include "fabric/route_table.hpp"
#include "fabric/router_users.hpp"
#include "fabric/selector.hpp"
#include "fabric/silent_net_detector.hpp"
#include "fabric/target.hpp"
#include "fabric/topology.hpp"
#include "fabric/withdrawn_nid_tracker.hpp"
#include "portals/partition.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class WorkerContext : base::Immovable {
 public:
  /// `config` gives the initial tunables and routes.
  WorkerContext(Fabric& shared_fabric, const Config& config, std::size_t worker_index,
                runtime::Loop& worker_loop, std::uint64_t seed);

  Result<portals::MatchEntry*> expose(const ConstBuffers& memory, const Exposure& exposure,
                                      EventHandler handler);

  /// Starts serving pings and pushes, and starts the gateway checks.
  void start();

  // Updates that every worker applies in turn; see Fabric::broadcast_update().

  void update_peer(const std::shared_ptr<const Peer>& peer);
  /// Removes the peer that owns `nid`. Returns false if there is none.
  bool remove_peer(const Nid& nid);
  void add_route(const Route& route);
  /// Returns false if there is no such route.
  bool remove_route(Net net, const Nid& gateway);
  void set_tunables(const Tunables& new_tunables);
  /// Creates a LocalNi, marked as removed, for each registered interface that has none.
  void create_local_nis();
  void set_condition(std::size_t interface, const LocalNi::Condition& condition);
  /// Sets the routing flag in the ping buffer. Forwarding still follows `tunables.routing`.
  void advertise_routing(bool routing);

  /// Thread-safe. Other threads may read only the NID, counters and credits of each.
  [[nodiscard]] std::span<const std::unique_ptr<LocalNi>> get_shared_local_nis() const {
    return {local_nis.data(), local_ni_count_.load()};
  }

  /// Fails every operation, unlinks every region, and rejects new ones. Links stay open.
  void stop();
  [[nodiscard]] bool is_stopped() const { return stopped_; }
  /// Returns true if closing any link now would lose output.
  [[nodiscard]] bool is_lingering() const;
  void close_links();

  portals::Partition regions;
  Fabric& fabric;
  const std::size_t index;
  runtime::Loop& loop;
  runtime::Log log;
  Tunables tunables;
  /// Indexed like Fabric::get_interfaces().
  std::vector<std::unique_ptr<LocalNi>> local_nis;
  PeerTable peers;
  RouteTable routes;
  const Topology topology{.local_nis = local_nis,
                          .peers = peers,
                          .routes = routes,
                          .tunables = tunables,
                          .health = health};

  // These refer to each other, but their constructors only store the references.
  Health health;
  Selector selector;
  Initiator initiator;
  Target target{*this};
  Discovery discovery;
  PingPublisher ping_publisher{*this};
  Forwarder forwarder;
  RouterUsers router_users{*this};
  SilentNetDetector silent_net_detector{*this, loop};
  PeerWatchers peer_watchers{loop, topology, health};

 private:
  void post_push_buffer(std::vector<std::byte> buffer);
  void on_routes_changed(Net net);
  void update_gateway(const std::shared_ptr<const Peer>& gateway);

  WithdrawnNidTracker withdrawn_nid_tracker_{*this};
  bool stopped_ = false;
  std::atomic<std::size_t> local_ni_count_{0};
};

}  // namespace ulnet::fabric
