// A simulated machine, which runs one real node at a time.
#pragma once

#include <memory>
#include <ulnet/node.hpp>

#include "simulation/network.hpp"

namespace ulnet::simulation {

class Host : base::Immovable {
 public:
  Host(Scheduler& scheduler, Network& network, Config node_config)
      : config(std::move(node_config)), scheduler_(scheduler), network_(network) {}
  ~Host() { stop(); }

  /// Both are idempotent.
  void start();
  void stop();
  /// Like SIGSTOP: the node runs nothing for `duration`, and its connections stay open.
  void suspend(Duration duration);

  /// Returns null while the host is stopped.
  [[nodiscard]] const Node* get_node() const { return node_.get(); }
  [[nodiscard]] Worker& pick_worker() const;
  /// Incremented by each stop(), so that holders of a Worker reference can detect that it is
  /// dangling.
  [[nodiscard]] std::size_t get_stop_count() const { return stop_count_; }

  [[nodiscard]] bool has_nid(const Nid& nid) const;
  /// Returns the NIDs of `peer` that this host can reach, directly or through a router.
  [[nodiscard]] std::vector<Nid> get_reachable_nids(const Host& peer) const;
  /// Names a resource that is still in use. Returns null if all credits, buffers and handles are
  /// released and all routes are up.
  [[nodiscard]] const char* find_busy_resource() const;

  const Config config;

 private:
  Scheduler& scheduler_;
  Network& network_;
  std::unique_ptr<Node> node_;
  std::size_t stop_count_ = 0;
};

/// Runs `function` synchronously, with `worker` as the current worker.
void run_on_worker(const Worker& worker, const std::function<void()>& function);

}  // namespace ulnet::simulation
