// One MGS, MDT or OST as its clients see it: their connections, open handles and locks, and the
// recovery of those after a restart.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "memfs/cluster.hpp"
#include "memfs/locks/lock_server.hpp"
#include "memfs/store/store.hpp"

namespace ulnet::memfs {

inline constexpr std::uint16_t max_modifying_rpcs = 64;
inline constexpr std::uint64_t max_object_bytes = fs::end_of_file / 2;

class TargetServer;

/// In the order that a client goes through them.
enum class RecoveryStep : std::uint8_t { requests, locks, done };

/// Running requests keep it alive after its removal.
struct Client : LockHolder,
                base::Hook<>,
                boost::intrusive_ref_counter<Client, boost::thread_unsafe_counter> {
  Client(TargetServer& server, rpc::Export& exported)
      : LockHolder{.connection = &exported}, target(server) {}

  [[nodiscard]] bool has_feature(std::uint64_t flag) const { return (features.flags & flag) != 0; }
  [[nodiscard]] bool has_feature2(std::uint64_t flag) const {
    return (features.flags2 & flag) != 0;
  }
  [[nodiscard]] bool is_removed() const { return connection->host_state == nullptr; }
  [[nodiscard]] const std::string& get_uuid() const { return connection->caller.uuid; }

  TargetServer& target;
  /// As negotiated.
  rpc::Features features;
  RecoveryStep recovery_step = RecoveryStep::done;
  /// During recovery, the server's handles by the client's, because a replay may be repeated.
  boost::unordered_flat_map<Handle, Handle> replayed_locks;
  boost::unordered_flat_map<Handle, fs::Fid> open_files;
};

class TargetServer final : LockServer::Owner {
 public:
  TargetServer(ClusterState& cluster, const TargetId& target_id);

  /// See rpc::TargetHost.
  Result<std::uint32_t> connect(rpc::Export& connection, const Nid& local_nid,
                                rpc::Features& features);
  void remove_client(Client& client, rpc::RemovalCause cause);
  /// For a fault of the client, which the report counts.
  void evict(LockHolder& holder, std::string_view reason) override;
  void evict_all();

  void stop();
  /// Needs a stopped target.
  void start(const StartOptions& options);
  [[nodiscard]] bool is_recovering() const { return is_running_ && !awaited_clients_.empty(); }
  /// Returns true if `client` had that lock when the target stopped.
  [[nodiscard]] bool had_lock(const Client& client, Handle client_handle) const;
  /// Records that `client` has replayed everything, and waits until all have.
  Task<> finish_replay(Client& client);
  /// Evicts the clients that have not finished their replay.
  void end_recovery();

  Handle open(Client& client, Inode& inode);
  /// Returns false if `client` has no such handle.
  bool close(Client& client, Handle handle);

  /// Returns null unless the inode exists on this target.
  [[nodiscard]] Inode* find_inode(const fs::Fid& fid) const;
  /// Returns nullopt if there is no such object.
  [[nodiscard]] std::optional<lustre::Lvb> find_lvb(const lustre::Resource& resource) const;
  std::optional<lustre::Lvb> get_lvb(const Lock& lock) override;

  /// Adds the figures that describe the present.
  void add_to_report(Report& report) const;
  [[nodiscard]] std::uint32_t get_instance() const { return instance_; }

  const TargetId id;
  const TargetName name;
  Volume& volume;
  LockServer locks;
  /// Every transaction is committed at once.
  rpc::Transno last_transno = 0;
  std::uint64_t rpc_count = 0;

 private:
  rpc::Xid start_callback(std::uint32_t opcode) override;
  Result<void> negotiate(rpc::Features& features) const;
  void release_open_file(const fs::Fid& fid);

  ClusterState& cluster_;
  bool is_running_ = true;
  std::optional<Nid> only_nid_;
  std::uint32_t instance_ = 1;
  Handle next_open_handle_ = 1;
  /// Holds a reference to each.
  base::List<Client> clients_;

  /// Lustre's `last_rcvd`: the UUIDs that recovery waits for, each with its names for its locks.
  std::map<std::string, boost::unordered_flat_set<Handle>> awaited_clients_;
  /// The files that were open at the stop. They survive their last link until recovery ends.
  std::vector<fs::Fid> retained_files_;
  base::ConditionVariable recovery_ended_;
  Timer recovery_timer_;
};

}  // namespace ulnet::memfs
