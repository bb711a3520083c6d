// The lock namespace of one target: Lustre's LDLM server.
#pragma once

#include <boost/unordered/unordered_map.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>

#include "base/list.hpp"
#include "base/task_group.hpp"
#include "lustre/wire/lock.hpp"
#include "rpc/server/reverse_call.hpp"

namespace ulnet::memfs {

using lustre::Handle;
using lustre::LockMode;

class LockServer;
struct LockHolder;
struct LockQueues;

/// Who a lock without a client is for.
enum class LocalUse : std::uint8_t {
  request,
  /// A Tree, which acts as one client: its locks are compatible with each other, and do not queue
  /// behind waiting ones, which may be waiting for its other locks.
  tree,
};

struct Lock : base::Hook<LockQueues>, base::Hook<LockHolder> {
  Lock(Handle server_handle, const lustre::LockScope& lock_scope, LockMode lock_mode)
      : handle(server_handle), scope(lock_scope), mode(lock_mode) {}

  const Handle handle;
  lustre::LockScope scope;
  const LockMode mode;
  LocalUse use = LocalUse::request;
  bool is_granted = false;
  /// The client has been, or is being, told to cancel it.
  bool is_revoked = false;
  /// Null for a local lock.
  LockHolder* holder = nullptr;
  Handle client_handle = 0;
  LockQueues* queues = nullptr;
  /// While a local lock waits.
  base::ConditionVariable* granted = nullptr;
  /// Ends the lock's callbacks when it is removed.
  std::stop_source callbacks{std::nostopstate};

  [[nodiscard]] lustre::LockDescriptor make_descriptor() const {
    return scope.make_descriptor(mode, is_granted ? mode : LockMode::none);
  }
};

/// The locks on one resource.
struct LockQueues {
  base::List<Lock, LockQueues> granted;
  base::List<Lock, LockQueues> waiting;
  /// While no lock has a mode other than PR or CR, another such lock needs no search.
  std::size_t writer_count = 0;
};

/// The part of a client that the lock server knows.
struct LockHolder {
  boost::intrusive_ptr<rpc::Export> connection;
  base::List<Lock, LockHolder> locks{};
};

struct LockReleaser {
  void operator()(Lock* lock) const;
  LockServer* server = nullptr;
};
/// A granted lock of the server itself.
using LocalLock = std::unique_ptr<Lock, LockReleaser>;

class LockServer : base::Immovable {
 public:
  class Owner : public base::Polymorphic {
   public:
    /// Returns the attributes that come with `lock`, if its kind has any.
    virtual std::optional<lustre::Lvb> get_lvb(const Lock& lock) = 0;
    /// Must call remove_locks().
    virtual void evict(LockHolder& holder, std::string_view reason) = 0;
    /// Returns the XID of a callback that is about to be sent.
    virtual rpc::Xid start_callback(std::uint32_t opcode) = 0;
  };

  struct Options {
    /// See rpc::Protocol::role.
    std::uint8_t role = 0;
    Duration callback_timeout{};
    /// Distinguishes the handles of different targets.
    Handle first_handle = 1;
  };

  /// Callbacks run in `tasks`.
  LockServer(Worker& worker, base::TaskGroup& tasks, Owner& owner, const Options& options)
      : worker_(worker),
        tasks_(tasks),
        owner_(owner),
        options_(options),
        next_handle_(options.first_handle) {}

  /// Returns true if a new lock would be granted at once.
  [[nodiscard]] bool is_available(const lustre::LockScope& scope, LockMode mode) const;
  /// Returns the widest extent around that of `scope` that no further lock conflicts with.
  [[nodiscard]] lustre::LockScope expand_extent(const lustre::LockScope& scope,
                                                LockMode mode) const;

  /// Revokes the locks that conflict, and waits for them.
  Task<LocalLock> acquire(lustre::LockScope scope, LockMode mode, LocalUse use = LocalUse::request);
  /// Adds those of `inode_bits` that are available to `lock`.
  void add_available_bits(Lock& lock, std::uint64_t inode_bits) const;
  /// Gives `lock` to a client. If it is then revoked, the reply must say so.
  const Lock& transfer(LocalLock lock, LockHolder& holder, Handle client_handle);

  /// If the lock has to wait, a completion callback reports its grant.
  const Lock& enqueue(const lustre::LockScope& scope, LockMode mode, LockHolder& holder,
                      Handle client_handle);
  /// Restores a lock from before a restart. As in Lustre, conflicts are not checked.
  const Lock& replay(const lustre::LockScope& scope, LockMode mode, LockHolder& holder,
                     Handle client_handle, bool is_granted);
  /// Returns false if `holder` has no such lock.
  bool cancel(const LockHolder& holder, Handle handle);
  void remove_locks(LockHolder& holder);
  void remove(Lock& lock);

  /// Grants nothing until resume(), because clients have locks that they have yet to replay.
  void pause() { is_paused_ = true; }
  void resume();

  /// Returns null if there is none.
  [[nodiscard]] const Lock* find_lock(Handle handle) const;
  [[nodiscard]] bool has_granted_lock(const LockHolder& holder,
                                      const lustre::LockScope& scope) const;

 private:
  Lock& create_lock(const lustre::LockScope& scope, LockMode mode);
  void assign(Lock& lock, LockHolder& holder, Handle client_handle);
  /// Grants `lock`, or queues it and revokes what blocks it.
  void submit(Lock& lock);
  [[nodiscard]] bool is_blocked(const Lock& lock, const LockQueues& queues) const;
  void revoke_conflicting_locks(const Lock& waiting_lock);
  void grant_waiting_locks(LockQueues& queues);
  /// Marks a client's new lock as revoked if another lock waits for it.
  void revoke_if_contended(Lock& lock);

  /// Evicts the holder unless it replies to `request` and, for a revoked lock, then cancels in
  /// time. Without a `method`, it only waits for the cancel.
  void start_callback(Lock& lock, const rpc::Method<>* method, const rpc::Contents& request);
  Task<> run_callback(Handle handle, rpc::ReverseCall call, bool expects_cancel);

  Worker& worker_;
  base::TaskGroup& tasks_;
  Owner& owner_;
  const Options options_;
  Handle next_handle_;
  bool is_paused_ = false;
  boost::unordered_map<lustre::Resource, LockQueues> resources_;
  boost::unordered_map<Handle, Lock> locks_;
};

}  // namespace ulnet::memfs
