// A client's lock, the reference that pins it, and the owner of the cache that it covers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <ulnet/time.hpp>
#include <utility>

#include "base/condition_variable.hpp"
#include "base/immovable.hpp"
#include "base/list.hpp"
#include "lustre/wire/lock.hpp"

namespace ulnet::lustre {

class LockNamespace;
struct ResourceState;

/// Is in the list of its resource, and in at most one queue of its namespace.
class Lock : public base::Hook<ResourceState>,
             public base::Hook<LockNamespace>,
             public std::enable_shared_from_this<Lock>,
             base::Immovable {
 public:
  Lock(LockNamespace& locks, Handle client_handle, const LockScope& scope, LockMode mode)
      : namespace_(locks), client_handle_(client_handle), scope_(scope), mode_(mode) {}

  /// As granted. The resource, bits, extent and mode may all differ from the request's.
  [[nodiscard]] const LockScope& get_scope() const { return scope_; }
  [[nodiscard]] LockMode get_mode() const { return mode_; }
  /// For `o_handle`. A replay changes it.
  [[nodiscard]] Handle get_server_handle() const { return server_handle_; }
  /// The attributes of the object at the time of the grant, for an extent or DOM lock.
  [[nodiscard]] const std::optional<Lvb>& get_lvb() const { return lvb_; }
  /// True if a completion callback granted the lock. It then covers nothing in the enqueue's reply.
  [[nodiscard]] bool was_delayed() const { return was_delayed_; }

 private:
  friend class LockNamespace;
  friend class LockOwner;
  friend class LockReference;

  enum class State : std::uint8_t { requested, waiting, granted, lost };

  /// Takes the scope and mode that the target chose. Returns false if they are invalid.
  bool apply_descriptor(const LockDescriptor& descriptor, LockMode mode);
  /// Returns true if this inode lock makes `other`, on the same resource, unnecessary.
  [[nodiscard]] bool supersedes(const Lock& other) const;

  LockNamespace& namespace_;
  const Handle client_handle_;
  Handle server_handle_ = 0;
  LockScope scope_;
  LockMode mode_;
  State state_ = State::requested;
  bool is_answered_ = false;
  bool was_delayed_ = false;
  /// Someone waits for this lock (CBPENDING), so it gets no new user.
  bool is_contended_ = false;
  std::uint32_t pin_count_ = 0;
  /// When the lock entered its queue.
  Instant queue_time_;
  std::optional<Lvb> lvb_;
  ResourceState* resource_ = nullptr;
  base::ConditionVariable state_changed_;
};

/// Pins a lock: a blocking callback takes effect only after the last reference is destroyed. Others
/// wait meanwhile, so keep it only for I/O under the lock, and never across another enqueue.
///
/// An eviction, a suspension or a long wait by others takes even a pinned lock. So after every
/// co_await, check is_valid() before caching anything or trusting what was read.
class LockReference {
 public:
  LockReference() = default;
  LockReference(const LockReference& other) : LockReference(other.lock_) {}
  LockReference(LockReference&&) noexcept = default;
  LockReference& operator=(LockReference other) noexcept {
    std::swap(lock_, other.lock_);
    return *this;
  }
  ~LockReference();

  /// False if the reference is empty, or the lock has been lost.
  [[nodiscard]] bool is_valid() const { return lock_ && lock_->state_ == Lock::State::granted; }
  /// False if the reference is empty.
  explicit operator bool() const { return lock_ != nullptr; }
  const Lock& operator*() const { return *lock_; }
  const Lock* operator->() const { return lock_.get(); }

 private:
  friend class LockNamespace;
  friend class LockOwner;

  explicit LockReference(std::shared_ptr<Lock> lock);

  std::shared_ptr<Lock> lock_;
};

/// Caches state under the locks of one resource on one target. A resource may have several owners.
/// Attach before or after an enqueue, but before its LockReference is destroyed.
class LockOwner : public base::Hook<ResourceState>, public base::Polymorphic {
 public:
  ~LockOwner() override { detach(); }

  /// Detaches first. `locks` must outlive the attachment.
  void attach(LockNamespace& locks, const Resource& resource);
  /// When the last owner detaches, the resource's idle locks are cancelled with later requests.
  void detach();
  [[nodiscard]] bool is_attached() const { return resource_ != nullptr; }

  // A lock counts if its mode is at least as strong as `mode`.

  /// Returns a lock that has all of `inode_bits` and for which nobody waits, or an empty reference.
  /// It becomes the most recently used.
  [[nodiscard]] LockReference match(LockMode mode, std::uint64_t inode_bits) const;
  [[nodiscard]] LockReference match(LockMode mode, const Extent& extent) const;
  /// Returns the bits of all locks together, including those for which someone waits.
  [[nodiscard]] std::uint64_t get_inode_bits(LockMode mode = LockMode::concurrent_read) const;
  /// Returns the granted locks, including those for which someone waits.
  [[nodiscard]] const base::List<Lock, ResourceState>& get_locks() const;

 protected:
  LockOwner() = default;

 private:
  friend class LockNamespace;

  /// Drops whatever only `lock` covered; get_locks() no longer has it. Called once for each lock,
  /// before its cancel is sent, and never from inside a member of LockOwner or LockReference or an
  /// enqueue. It may destroy any owner, including this one. Not called for an idle inode lock that
  /// is dropped because another one covers as much.
  virtual void on_lock_lost(const Lock& lock) = 0;

  template <class Predicate>
  [[nodiscard]] LockReference match_if(LockMode mode, const Predicate& is_suitable) const;

  ResourceState* resource_ = nullptr;
};

/// Exists while a resource has a lock or an owner.
struct ResourceState : base::Immovable {
  ResourceState(LockNamespace& lock_namespace, const Resource& resource)
      : parent(lock_namespace), name(resource) {}

  LockNamespace& parent;
  const Resource name;
  base::List<Lock, ResourceState> locks;
  base::List<LockOwner, ResourceState> owners;
  bool is_notifying = false;
};

}  // namespace ulnet::lustre
