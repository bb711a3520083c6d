// The state behind a FileSystem, and its life cycle.
#pragma once

#include <cstddef>
#include <memory>
#include <stop_token>
#include <ulnet/fs/file_system.hpp>
#include <utility>

#include "base/immovable.hpp"
#include "base/list.hpp"
#include "base/semaphore.hpp"
#include "base/task_group.hpp"
#include "lustre/ldlm/target_set.hpp"

namespace ulnet::lustre {
class ManagementClient;
}

namespace ulnet::fs {

class DataLayer;
class Metadata;

/// Use it only on its worker. Any thread may destroy the last pointer to it, after disconnect().
class Mount : base::Immovable {
  struct StopLink;

 public:
  /// A call in progress. While it exists the mount is not idle, and disconnect() does not complete.
  class [[nodiscard]] Call {
   public:
    Call(Call&& other) noexcept
        : mount_(std::exchange(other.mount_, nullptr)), stop_(std::move(other.stop_)) {}
    Call& operator=(Call&&) = delete;
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    /// Is signalled by the caller's token, and by disconnect().
    [[nodiscard]] std::stop_token get_stop() const;

   private:
    friend class Mount;
    Call(Mount& mount, std::shared_ptr<StopLink> stop) : mount_(&mount), stop_(std::move(stop)) {}

    Mount* mount_;
    std::shared_ptr<StopLink> stop_;
  };

  /// See FileSystem::connect(). Must run on `worker`.
  static Task<Result<std::shared_ptr<Mount>>> connect(Worker& worker, Context context,
                                                      Address address, Options options);
  ~Mount();

  /// Any thread may call it.
  [[nodiscard]] Worker& get_worker() const { return worker_; }
  /// As it was at connect(). Any thread may call it.
  [[nodiscard]] const DefaultStriping& get_default_striping() const { return default_striping_; }
  [[nodiscard]] const Options& get_options() const { return options_; }
  [[nodiscard]] Metadata& get_metadata() const { return *metadata_; }
  [[nodiscard]] DataLayer& get_data() const { return *data_; }

  /// Fails with Errc::stopped once disconnect() has started. The mount must outlive the result.
  Result<Call> begin_call(const std::stop_token& stop);

  // These implement the members of FileSystem with the same names, and need no Call.

  Task<Result<Usage>> get_usage(std::stop_token stop);
  [[nodiscard]] Statistics get_statistics() const;
  Task<> suspend();
  Task<> resume();
  /// May be repeated, and completes when the first call does.
  Task<> disconnect();

 private:
  Mount(Worker& worker, const Address& address, Options options);

  static void destroy_on_worker(Mount* mount);
  Task<Result<void>> connect_root(Context context, std::string subdirectory);
  void end_call();
  Task<> watch_for_idleness();
  /// Returns false if some connection has to stay.
  Task<bool> release_connections();
  /// Holds back new RPCs, and gives up open handles, locks and connections as far as it can.
  Task<> quiesce();
  Task<> close_handles(Duration timeout);

  Worker& worker_;
  const Options options_;
  lustre::TargetSet targets_;
  std::unique_ptr<lustre::ManagementClient> management_;
  std::unique_ptr<Metadata> metadata_;
  std::unique_ptr<DataLayer> data_;
  DefaultStriping default_striping_;

  /// Serializes suspension, resumption, disconnection and the idle timeout.
  base::Mutex transition_mutex_;
  bool is_suspended_ = false;
  bool is_disconnected_ = false;
  std::stop_source disconnecting_;
  /// Most programs pass the same token to every call.
  std::shared_ptr<StopLink> last_stop_link_;

  std::size_t call_count_ = 0;
  Instant last_call_time_;
  base::ConditionVariable calls_finished_;
  base::TaskGroup tasks_;
};

}  // namespace ulnet::fs
