// Path health, including the router checker.
//
// A path goes down when its connections fail or a probe fails. It comes up when a probe (a
// discovery over that path) succeeds. Paths to gateways are probed continuously. Other paths are
// probed only while traffic could use them, so a departed node is not probed forever.
//
// The worker that owns a path decides its state and publishes it to the other workers.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <string>
#include <ulnet/operations.hpp>
#include <ulnet/status.hpp>
#include <vector>

#include "base/immovable.hpp"
#include "fabric/selected_path.hpp"
#include "fabric/topology.hpp"
#include "runtime/log.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class Discovery;
class Fabric;
class Selector;

class Health : base::Immovable {
 public:
  static constexpr Duration probe_duration = std::chrono::seconds(20);

  Health(const Fabric& fabric, runtime::Loop& loop, runtime::Log& log, const Topology& topology,
         Selector& selector, Discovery& discovery);
  ~Health();

  /// Monitors a path that has an alternative. The result is valid until evict_unused().
  PathHealth& monitor_path(const PathKey& path_key);
  /// Probes the path until it is up or `probe_duration` has elapsed.
  void schedule_probe(const PathKey& path_key);
  /// Returns true if this worker probes a path to `next_hop`.
  [[nodiscard]] bool is_probing(const Nid& next_hop) const;
  /// Starts probing the paths to `gateway`, the NID of a route, that this worker owns. With
  /// `immediately`, existing probes do not wait for their interval.
  void check_gateway(const Nid& gateway, bool immediately = false);
  void check_gateways();
  void evict_unused();
  /// Ends probing, and ignores later link failures.
  void stop() { stopped_ = true; }

  // Called on the worker that owns the path.

  void on_link_failure(const PathKey& path_key, const Error& error);
  /// Called for the first message received since the path was created or went down.
  void on_first_receive(const PathKey& path_key);

  [[nodiscard]] const PathHealth* find(const PathKey& path_key) const;
  [[nodiscard]] RouteStatus get_route_status(const Route& route) const;
  [[nodiscard]] std::vector<RailStatus> list_rails() const;

 private:
  class Probe;

  PathHealth& get_or_create_health(const PathKey& path_key);
  Probe& get_or_create_probe(const PathKey& path_key);
  void publish_state(const PathKey& path_key, State state, const std::string& reason);
  void record_state(const PathKey& path_key, State state, const std::string& reason);
  /// Returns the Health of the worker that owns the path.
  [[nodiscard]] Health& get_owner(const PathKey& path_key) const;

  const Fabric& fabric_;
  runtime::Loop& loop_;
  runtime::Log& log_;
  const Topology& topology_;
  Selector& selector_;
  Discovery& discovery_;
  bool stopped_ = false;
  boost::unordered_flat_map<PathKey, std::unique_ptr<PathHealth>> paths_;
  boost::unordered_flat_map<PathKey, std::unique_ptr<Probe>> probes_;
};

}  // namespace ulnet::fabric
