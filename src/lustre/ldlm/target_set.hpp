// The MDTs and OSTs of one file system, each connected on first use.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <ulnet/fs/file_system.hpp>
#include <vector>

#include "lustre/ldlm/connected_target.hpp"

namespace ulnet::lustre {

/// Use it only on its worker. Await close() before destroying it.
class TargetSet : base::Immovable {
 public:
  /// Reads the configuration again, and passes it to configure().
  using Refresher = std::function<Task<Result<void>>(std::stop_token)>;

  /// `options` must outlive the set.
  TargetSet(Worker& worker, const fs::Options& options, Refresher refresh_configuration);
  ~TargetSet();

  [[nodiscard]] Worker& get_worker() const { return worker_; }
  [[nodiscard]] const fs::Options& get_options() const { return options_; }

  /// Returns the target if it is active and has been connected before. Otherwise returns null; use
  /// connect() then. The result lasts as long as the set, whatever happens to the connection.
  [[nodiscard]] ConnectedTarget* find(TargetKind kind, std::uint32_t index) const;
  /// Like find(), but waits for the first connection, so that the target's features are known. An
  /// unknown `index` makes it read the configuration again. Fails if the target is still unknown,
  /// or is deactivated.
  Task<Result<ConnectedTarget*>> connect(TargetKind kind, std::uint32_t index,
                                         std::stop_token stop);
  /// True if the target is deactivated, or its last connection attempt has failed.
  [[nodiscard]] bool is_down(TargetKind kind, std::uint32_t index) const;
  /// Returns the indexes of the active targets, in ascending order.
  [[nodiscard]] std::vector<std::uint32_t> list_indexes(TargetKind kind) const;

  /// Replaces the list of targets, which is sorted by kind and index.
  void configure(std::span<const Target> targets);
  /// For imperative recovery: reconnects at once unless the connection is to `instance`.
  void notify_instance(TargetKind kind, std::uint32_t index, std::uint32_t instance);

  /// See TargetClient::suspend().
  void set_suspended(bool is_suspended);
  /// See LockNamespace::disconnect_if_idle(). Returns false if any target does.
  Task<bool> disconnect_if_idle();
  /// Fails all calls, and disconnects from all targets concurrently.
  Task<> close(Duration timeout);

  /// Leaves `cached_bytes` 0.
  [[nodiscard]] fs::Statistics get_statistics() const;

 private:
  struct Entry;

  [[nodiscard]] Entry* find_entry(TargetKind kind, std::uint32_t index) const;
  [[nodiscard]] std::vector<ConnectedTarget*> list_connections() const;
  void set_active(Entry& entry, bool is_active);
  Task<> deactivate(Entry& entry);

  Worker& worker_;
  const fs::Options& options_;
  Refresher refresh_configuration_;
  bool is_suspended_ = false;
  bool is_closed_ = false;
  /// Never shrinks: a target that leaves the configuration counts as deactivated.
  boost::unordered_flat_map<std::pair<TargetKind, std::uint32_t>, std::unique_ptr<Entry>> entries_;
  base::TaskGroup tasks_;
};

}  // namespace ulnet::lustre
