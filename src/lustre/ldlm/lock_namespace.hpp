// The client's locks on one target: enqueues, callbacks, the LRU list and replay.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <ulnet/timer.hpp>
#include <utility>
#include <vector>

#include "base/task_group.hpp"
#include "lustre/ldlm/cancel_queue.hpp"
#include "lustre/ldlm/lock.hpp"
#include "lustre/target/target_client.hpp"

namespace ulnet::lustre {

struct LockLimits {
  std::size_t max_idle_count = 4096;
  Duration max_idle_time = std::chrono::seconds(600);
  /// How long a reference may delay a cancel. A target evicts after 50 s at the earliest.
  Duration max_contended_time = std::chrono::seconds(20);
};

struct EnqueueOptions {
  LockScope scope;
  LockMode mode = LockMode::protected_read;
  /// `lock_flag::` bits, such as has_intent.
  std::uint32_t flags = 0;
};

template <class Contents>
struct Enqueued {
  Reply<Contents> reply;
  /// Empty if the target granted none. It may already be invalid.
  LockReference lock;
};

struct Glimpse {
  Lvb lvb;
  /// Empty if a writer holds a lock on the object.
  LockReference lock;
};

/// Use it only on the target's worker. Await close() before destroying it.
class LockNamespace final : TargetObserver {
 public:
  explicit LockNamespace(TargetClient& target, const LockLimits& limits = {});

  /// Enqueues a lock without an intent, and waits for the grant. It does not look for a cached one;
  /// see LockOwner::match(). The result is valid.
  Task<Result<LockReference>> acquire(LockScope scope, LockMode mode, std::stop_token stop);
  /// Asks an OST for the attributes of the object of `scope`, without revoking any lock.
  Task<Result<Glimpse>> glimpse(LockScope scope, std::stop_token stop);

  /// Sets `request.lock`, sends `request`, and waits for the grant if the lock is blocked. Unless
  /// it is, the caller resumes inside the reply's event. Repeats an intent whose status is
  /// EINPROGRESS, and leaves any other status to the caller.
  ///
  /// Once sent, the call is not interruptible: wrap the caller in finish_in_background().
  template <class Request, class Contents>
  Task<Result<Enqueued<Contents>>> enqueue(rpc::Method<Request, Contents> method, Request& request,
                                           EnqueueOptions lock_options, CallOptions options = {}) {
    options.must_finish = true;
    for (unsigned retry_count = 0;; ++retry_count) {
      LockReference lock = begin_enqueue(lock_options, get_lock_request(request));
      auto reply = co_await target_.call(method, request, options);
      if (!reply) co_return fail(std::move(reply.error()));
      const LockReply& lock_reply = reply->contents.lock;
      if (reply->get_status() != 0 || !apply_reply(*lock.lock_, lock_reply, get_lvb(*reply))) {
        lock = {};
      } else if (lock->state_ == Lock::State::waiting) {
        auto waited = co_await wait_for_completion(*lock.lock_, options.stop);
        if (!waited) co_return fail(std::move(waited.error()));
      }
      if (lock_reply.get_intent_errno() != EINPROGRESS) {
        if (lock.is_valid()) add_to_resource(*lock.lock_);
        co_return Enqueued<Contents>{std::move(*reply), std::move(lock)};
      }
      lock = {};
      auto slept = co_await wait_before_retry(retry_count, options.stop);
      if (!slept) co_return fail(std::move(slept.error()));
    }
  }

  /// Gives up all locks, even pinned ones, and then the connection. Returns false if calls or open
  /// files keep the client connected to a running target; the locks are then cancelled.
  Task<bool> disconnect_if_idle();
  /// Gives up all locks, and closes the TargetClient.
  Task<> close(Duration timeout);

  [[nodiscard]] std::size_t get_lock_count() const { return locks_.size(); }

 private:
  friend class LockOwner;
  friend class LockReference;

  using LockQueue = base::List<Lock, LockNamespace>;

  static LockRequest& get_lock_request(LockRequest& request) { return request; }
  static LockRequest& get_lock_request(auto& request) { return request.lock; }
  static std::optional<Lvb> get_lvb(const auto& reply) {
    if constexpr (requires { reply.contents.lvb; }) return reply.contents.lvb;
    return std::nullopt;
  }

  // enqueue.cpp
  LockReference begin_enqueue(const EnqueueOptions& options, LockRequest& request);
  /// Returns false if `reply` describes no usable lock.
  bool apply_reply(Lock& lock, const LockReply& reply, const std::optional<Lvb>& lvb);
  Task<Result<void>> wait_for_completion(Lock& lock, std::stop_token stop);
  Task<Result<void>> wait_before_retry(unsigned retry_count, std::stop_token stop);
  using PlainResult = Result<Enqueued<ldlm::EnqueueReply>>;
  Task<PlainResult> enqueue_plain(EnqueueOptions options, std::stop_token stop);
  /// Is interruptible, and repeats the enqueue if the lock is lost before the caller gets it.
  Task<PlainResult> enqueue_until_valid(EnqueueOptions options, std::stop_token stop);
  void handle_callback(IncomingCall& call);
  /// Return the status of the callback's reply.
  int handle_blocking_callback(const LockRequest& request);
  int handle_completion_callback(const ldlm::CompletionRequest& request);
  Task<> replay_locks() override;
  Task<Result<void>> replay_lock(std::shared_ptr<Lock> lock);

  // lock_namespace.cpp
  [[nodiscard]] Lock* find_lock(Handle client_handle) const;
  ResourceState& get_resource(const Resource& resource);
  void add_to_resource(Lock& lock);
  void release_if_unowned(ResourceState& resource);
  void pin(Lock& lock);
  void unpin(Lock& lock);
  void make_idle(Lock& lock);
  void mark_contended(Lock& lock);
  void dequeue(Lock& lock);
  /// Removes `lock` from everything, and queues its cancel. Returns the last reference to it.
  std::shared_ptr<Lock> remove_lock(Lock& lock);
  /// Removes `lock`, and tells its owners.
  void drop_lock(Lock& lock);
  [[nodiscard]] std::vector<std::shared_ptr<Lock>> list_locks() const;
  /// Drops all locks, and returns the cancels that have not been sent.
  std::vector<Handle> drop_all_locks();
  void schedule_cleanup();
  Task<> clean_up_after_yield();
  void drop_expired_locks();
  void on_evicted() override;

  TargetClient& target_;
  const LockLimits limits_;
  CancelQueue cancels_;

  Handle last_handle_ = 0;
  boost::unordered_flat_map<Handle, std::shared_ptr<Lock>> locks_;
  boost::unordered_flat_map<Resource, std::unique_ptr<ResourceState>> resources_;
  /// The locks with no pin for which nobody waits, least recently used first.
  LockQueue idle_locks_;
  std::size_t idle_count_ = 0;
  /// The pinned locks for which someone waits, oldest first.
  LockQueue contended_locks_;
  /// Contended locks whose last pin has gone.
  LockQueue released_locks_;

  bool is_cleanup_scheduled_ = false;
  Timer expiry_timer_;
  base::TaskGroup tasks_;
};

}  // namespace ulnet::lustre
