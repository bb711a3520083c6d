// Starts a node's interfaces, immediately or when their addresses appear, and monitors their links.
#pragma once

#include <memory>
#include <vector>

#include "fabric/fabric.hpp"
#include "node/link_monitor.hpp"

namespace ulnet::node {

class InterfaceManager : base::Immovable {
 public:
  /// `query_host` is false for a simulated node.
  InterfaceManager(fabric::Fabric& fabric, bool query_host)
      : fabric_(fabric), query_host_(query_host) {}

  // Called on worker 0.

  /// Call before WorkerContext::start(), so that workers begin with the actual link states.
  Result<void> start_interfaces();
  /// Starts and commits an interface that was registered on a running node.
  Result<void> start_interface(std::size_t interface);
  void stop_interface(std::size_t interface);

  /// Restarts link monitoring for the current interfaces. Blocks.
  Result<void> monitor_links();

 private:
  /// Indexed by interface. Empty if there is no link to monitor.
  [[nodiscard]] std::vector<Nid> get_monitored_nids() const;
  Result<void> start_driver(std::size_t interface);
  void on_link_state(std::size_t interface, const LinkState& state);
  void retry_start();

  fabric::Fabric& fabric_;
  bool query_host_;
  std::vector<std::size_t> pending_interfaces_;
  runtime::Timer retry_timer_{runtime::Delegate::bind<&InterfaceManager::retry_start>(this)};
  std::unique_ptr<LinkMonitor> monitor_;
};

}  // namespace ulnet::node
