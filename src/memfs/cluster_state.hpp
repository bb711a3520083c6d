// Everything behind a Cluster. After start(), it belongs to `worker`.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/semaphore.hpp"
#include "memfs/configuration.hpp"
#include "memfs/delay_queue.hpp"
#include "memfs/target_server.hpp"
#include "rpc/server/server.hpp"

namespace ulnet::memfs {

class ClusterState final : rpc::TargetHost {
 public:
  ClusterState(const Node& node, Options cluster_options);

  /// Creates the targets and the root, and starts serving.
  Result<void> start();
  /// Completes when nothing refers to the state any more.
  Task<> shut_down();

  Result<void> add_target(const TargetId& id, OstOptions placement);
  [[nodiscard]] TargetServer& get_target(const TargetId& id) { return targets.at(id); }
  Result<TargetServer*> find_target(std::string_view name);
  /// Enters the target's instance in the NID table, with the host that has `nid` or else this node.
  void register_target(const TargetServer& target, const std::optional<Nid>& nid);
  /// Makes clients read that part of the configuration again. Does not wait for them.
  void revoke_configuration(std::string_view name, lustre::ConfigResource kind);

  /// Returns the fault to inject into a request, and counts it.
  std::optional<Fault> take_fault(std::uint32_t opcode, const TargetServer& target);
  void clear_faults();
  void count_request(std::uint32_t opcode, TargetServer& target);
  void record_trap(const Client& client, std::string_view description);
  void record_eviction(const Client& client, std::string_view reason);
  void remove_export(rpc::Export& connection);

  Worker& worker;
  const std::vector<Nid> nids;
  /// Only `reply_delay` changes.
  Options options;
  Store store{options.capacity_bytes, options.directory_hash_bits};
  Configuration configuration{options.name};
  /// Requests, callbacks and the calls of a Tree.
  base::TaskGroup tasks;
  std::map<TargetId, TargetServer> targets;

  /// Makes the changes of a Tree one at a time, so none has to look a path up again after a wait.
  base::Mutex tree_mutex;
  /// By Tree::hold_locks().
  std::vector<LocalLock> held_locks;

  std::vector<Fault> faults;
  /// The number of calls of clear_faults().
  std::uint64_t fault_generation = 0;
  base::ConditionVariable faults_cleared;
  DelayQueue delayed_replies{worker};
  /// The counters only.
  Report report;
  rpc::Xid last_callback_xid = 0;

 private:
  Result<std::uint32_t> connect(rpc::Export& connection, const rpc::Origin& origin,
                                rpc::Features& features) override;
  void on_export_removed(rpc::Export& connection, rpc::RemovalCause cause) override;
  [[nodiscard]] Result<void> validate_options() const;
  Task<> cycle_configuration_lock(lustre::LockScope scope);
  void warn(const std::string& text) const;

  std::shared_ptr<rpc::Server> server_;
  std::map<std::string, TargetServer*, std::less<>> targets_by_uuid_;
};

}  // namespace ulnet::memfs
