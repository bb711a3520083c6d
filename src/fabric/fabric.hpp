// State shared by all workers of a node. Sending or receiving a message locks and writes nothing
// here.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <ulnet/config.hpp>
#include <ulnet/error.hpp>
#include <vector>

#include "fabric/driver.hpp"
#include "fabric/gateway_map.hpp"
#include "fabric/static_config.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class WorkerContext;

struct Interface {
  Nid nid;
  Driver* driver = nullptr;
};

/// The index of `0@lo` on every node.
inline constexpr std::size_t loopback_interface = 0;
inline constexpr std::size_t max_interfaces = 256;

class Fabric : base::Immovable {
 public:
  /// Keeps only the static part of `config`; the rest gives initial values. `seed` makes this run's
  /// handles differ from those of the previous run.
  Fabric(const Config& config, Sharing sharing, std::vector<Interface> interfaces,
         std::span<const std::unique_ptr<runtime::Loop>> loops, std::uint64_t seed);
  ~Fabric();

  [[nodiscard]] const StaticConfig& get_config() const { return config_; }
  [[nodiscard]] NodeContext& get_node_context() { return node_context_; }
  [[nodiscard]] GatewayMap& get_gateway_map() { return gateway_map_; }
  /// Every interface ever registered. LocalNi::Condition::removed marks the removed ones.
  [[nodiscard]] std::span<const Interface> get_interfaces() const {
    return {interfaces_.data(), interface_count_.load()};
  }
  [[nodiscard]] std::optional<std::size_t> find_interface(const Nid& nid) const;
  [[nodiscard]] bool is_local_nid(const Nid& nid) const;

  /// Unlike get_interfaces(), also reaches an interface that is registered but not committed.
  [[nodiscard]] const Interface& get_interface(std::size_t index) const {
    return interfaces_[index];
  }

  // Callers serialize these three. An interface keeps its index if it is removed and added again.

  /// Returns the index, or nullopt if `max_interfaces` are already committed. The next new
  /// interface reuses an index that was never committed.
  std::optional<std::size_t> register_interface(const Interface& interface);
  /// Makes a registered interface a local NID.
  void commit_interface(std::size_t interface);
  void unregister_interface(std::size_t interface) { unregistered_[interface] = true; }

  [[nodiscard]] std::size_t get_worker_count() const { return contexts_.size(); }
  [[nodiscard]] WorkerContext& get_context(std::size_t worker) const { return *contexts_[worker]; }
  /// Returns the worker that owns every path to `next_hop`. Consecutive addresses, and the same
  /// host address on consecutive subnets, map to different workers.
  [[nodiscard]] std::size_t get_worker_index(const Nid& next_hop) const {
    const Nid::Address& address = next_hop.address();
    const std::uint32_t address_sum = address[0] + address[3];
    return contexts_.size() == 1 ? 0 : (address_sum + (address_sum >> 8U)) % contexts_.size();
  }

  /// Thread-safe. Runs `update` on each worker in index order, then `on_complete` on the last. All
  /// updates use that order, so the workers' copies of the tables agree.
  void broadcast_update(std::function<void(WorkerContext&)> update,
                        Callback<void()> on_complete = {});

  /// Thread-safe. Marking an interface down closes its links and pushes the change to peers.
  void set_interface_up(std::size_t interface, bool up, const std::string& reason = {});

  /// A client that only pings needs no discovery responder. Both methods are thread-safe.
  void require_responder() { is_responder_required_ = true; }
  [[nodiscard]] bool is_responder_required() const { return is_responder_required_; }

  [[nodiscard]] bool is_lazy(Portal portal) const;
  void set_lazy(Portal portal, bool lazy);

 private:
  void broadcast_from(std::size_t worker, std::function<void(WorkerContext&)> update,
                      Callback<void()> on_complete);

  const StaticConfig config_;
  NodeContext node_context_{*this};
  GatewayMap gateway_map_;
  /// Never resized, so that workers can read it while interfaces are registered.
  std::vector<Interface> interfaces_;
  std::atomic<std::size_t> interface_count_;
  std::array<std::atomic<bool>, max_interfaces> unregistered_{};
  std::atomic<std::uint64_t> lazy_portals_{0};
  std::atomic<bool> is_responder_required_{false};
  std::vector<std::unique_ptr<WorkerContext>> contexts_;
};

}  // namespace ulnet::fabric
