// The file system client's connection to the MGS, which keeps its TargetSet up to date.
#pragma once

#include <array>
#include <cstdint>
#include <stop_token>
#include <string>
#include <ulnet/fs/address.hpp>
#include <ulnet/fs/file_system.hpp>

#include "base/semaphore.hpp"
#include "lustre/ldlm/target_set.hpp"
#include "lustre/mgc/configuration.hpp"

namespace ulnet::lustre {

/// The MGS announces a change by revoking a lock. Only a layout with an unknown target makes a call
/// wait for the MGS. Use it only on its worker, and await close() before destroying it.
class ManagementClient : base::Immovable {
 public:
  /// `options` and `targets` must outlive it.
  ManagementClient(Worker& worker, const fs::Address& address, const fs::Options& options,
                   TargetSet& targets);

  /// Reads the configuration for the first time. Fails if the targets require a security flavor.
  Task<Result<void>> connect(std::stop_token stop);
  /// Completes when the TargetSet has a configuration that was read after this call began.
  Task<Result<void>> refresh(std::stop_token stop);

  [[nodiscard]] const Configuration& get_configuration() const { return configuration_; }
  /// What applies to this node. Each refresh updates the result in place.
  [[nodiscard]] const RootSquash& get_root_squash() const { return root_squash_; }

  /// Follows changes in the background, until disconnect_if_idle(). May be repeated.
  void start_watching();
  /// See LockNamespace::disconnect_if_idle().
  Task<bool> disconnect_if_idle();
  void set_suspended(bool is_suspended) { mgs_.set_suspended(is_suspended); }
  Task<> close(Duration timeout);

 private:
  class ConfigLock final : public LockOwner {
   public:
    ConfigLock(ManagementClient& client, std::string_view name, ConfigResource kind);
    /// Does nothing if the lock is held.
    Task<Result<void>> acquire(std::stop_token stop);
    [[nodiscard]] bool is_held() const { return !get_locks().empty(); }

   private:
    void on_lock_lost(const Lock& /*lock*/) override { client_.mark_stale(); }

    ManagementClient& client_;
    const Result<LockScope> scope_;
  };

  void mark_stale();
  void stop_watching();
  Task<> watch(std::stop_token stop);
  Task<Result<void>> read_configuration(std::stop_token stop);
  Task<Result<void>> acquire_locks(std::stop_token stop);
  Task<> update_root_squash();

  const std::string fs_name_;
  TargetSet& targets_;
  ConnectedTarget mgs_;
  Configuration configuration_;
  RootSquash root_squash_;
  std::array<ConfigLock, 3> config_locks_;

  base::Mutex refresh_mutex_;
  /// Refreshes are numbered from 1, in the order in which they start.
  std::uint64_t last_started_refresh_ = 0;
  std::uint64_t last_completed_refresh_ = 0;
  /// A lock has been lost or could not be taken, so the configuration may have changed.
  bool is_stale_ = false;
  base::ConditionVariable became_stale_;
  /// Has no state while nothing watches.
  std::stop_source watching_{std::nostopstate};
  base::TaskGroup tasks_;
};

}  // namespace ulnet::lustre
