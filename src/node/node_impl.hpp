// The components of a node. A simulation supplies its own clock and drivers, and steps the loops
// itself.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <ulnet/node.hpp>
#include <vector>

#include "fabric/worker_context.hpp"
#include "node/claims.hpp"
#include "node/interface_manager.hpp"

namespace ulnet {
namespace node {

struct Environment {
  std::shared_ptr<const runtime::Clock> clock;
  /// Returns null for a net type that has no driver.
  std::function<std::unique_ptr<fabric::Driver>(NetType)> make_driver;
  std::uint64_t seed = 0;
  /// If false, the node claims no NID and starts no thread.
  bool uses_host = true;
};

class ContextWorker final : public Worker {
 public:
  explicit ContextWorker(fabric::WorkerContext& worker_context) : context(worker_context) {
    context.loop.owner = static_cast<Worker*>(this);
  }
  fabric::WorkerContext& context;
  /// Worker::defer_shutdown() returns copies.
  const std::shared_ptr<void> shutdown_token = std::make_shared<char>();
};

inline fabric::WorkerContext& get_context(const Worker& worker) {
  return static_cast<const ContextWorker&>(worker).context;
}

/// Calls `read` with a worker's copy of the tables. Uses the calling worker, if any, so that one
/// worker never blocks on another.
template <class Read>
auto read_tables(const Node& node, Read read) {
  std::size_t index = node.worker_count() - 1;
  while (index > 0 && !node.worker(index).is_current()) --index;  // Falls back to worker 0.
  Worker& worker = node.worker(index);
  return worker.call([&] { return read(get_context(worker)); });
}

}  // namespace node

class Node::Impl : base::Immovable {
 public:
  static Result<Node> create(Config config, node::Environment environment);
  ~Impl();

  [[nodiscard]] fabric::Fabric& get_fabric() const { return *fabric_; }
  [[nodiscard]] Worker& get_worker(std::size_t index) const { return *workers_.at(index); }
  static Impl& from_node(const Node& node) { return *node.impl_; }

  // The steps of adding and removing an interface. The caller holds `control_mutex`.

  /// Claims `nid` and returns the interface index.
  Result<std::size_t> register_interface(const Nid& nid);
  void unregister_interface(std::size_t interface);
  /// These two run on worker 0.
  Result<void> start_interface(std::size_t interface) {
    return interface_manager_->start_interface(interface);
  }
  void stop_interface(std::size_t interface) { interface_manager_->stop_interface(interface); }
  Result<void> monitor_links();

  std::mutex control_mutex;
  /// The error that made a node with NodeRole::automatic a client.
  Result<void> owner_result;

 private:
  Impl() = default;
  Result<fabric::Interface> make_interface(const Nid& nid);
  Result<void> claim_nid(const Nid& nid, const fabric::StaticConfig& config);
  Result<std::vector<fabric::Interface>> make_interfaces(const Config& config);
  Result<void> start_contexts(const Config& config);
  Result<void> start_threads();
  void stop_threads();
  void run_until_idle();

  node::Environment environment_;
  node::Claims claims_;
  std::vector<std::unique_ptr<runtime::Loop>> loops_;
  std::map<NetType, std::unique_ptr<fabric::Driver>> drivers_;
  std::unique_ptr<fabric::Fabric> fabric_;
  std::vector<std::unique_ptr<node::ContextWorker>> workers_;
  std::unique_ptr<node::InterfaceManager> interface_manager_;
  std::vector<std::thread> threads_;
};

}  // namespace ulnet
