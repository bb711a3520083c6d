// The life of a granted lock: pins, the LRU list, and cancellation.
#include "lustre/ldlm/lock_namespace.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>

namespace ulnet::lustre {

LockNamespace::LockNamespace(TargetClient& target, const LockLimits& limits)
    : target_(target),
      limits_(limits),
      cancels_(target),
      expiry_timer_(target.get_worker(), [this] { drop_expired_locks(); }) {
  target.add_observer(*this);
  target.set_callback_handler([this](IncomingCall& call) { handle_callback(call); });
}

Task<bool> LockNamespace::disconnect_if_idle() {
  // DISCONNECT releases the locks too, so they need cancels only if it is not sent.
  const std::vector<Handle> handles = drop_all_locks();
  if (co_await target_.disconnect_if_idle()) co_return true;
  for (const Handle handle : handles) cancels_.add_urgent(handle);
  co_return target_.is_down();
}

Task<> LockNamespace::close(Duration timeout) {
  drop_all_locks();
  // If DISCONNECT fails, the target evicts the client later.
  std::ignore = co_await target_.close(timeout);
  co_await tasks_.join();
  drop_all_locks();
  co_await cancels_.join();
}

void LockNamespace::on_evicted() { drop_all_locks(); }

Lock* LockNamespace::find_lock(Handle client_handle) const {
  const auto entry = locks_.find(client_handle);
  return entry != locks_.end() ? entry->second.get() : nullptr;
}

std::vector<std::shared_ptr<Lock>> LockNamespace::list_locks() const {
  return locks_ | std::views::values | std::ranges::to<std::vector>();
}

ResourceState& LockNamespace::get_resource(const Resource& resource) {
  std::unique_ptr<ResourceState>& state = resources_[resource];
  if (!state) state = std::make_unique<ResourceState>(*this, resource);
  return *state;
}

void LockNamespace::add_to_resource(Lock& lock) {
  lock.resource_ = &get_resource(lock.scope_.get_resource());
  lock.resource_->locks.push_front(lock);
}

void LockNamespace::release_if_unowned(ResourceState& resource) {
  if (resource.is_notifying || !resource.owners.empty()) return;
  for (auto next = resource.locks.begin(); next != resource.locks.end();) {
    Lock& lock = *next++;
    if (lock.pin_count_ == 0) remove_lock(lock);
  }
  if (resource.locks.empty()) resources_.erase(Resource(resource.name));
}

void LockNamespace::pin(Lock& lock) {
  if (lock.pin_count_++ == 0) dequeue(lock);
}

void LockNamespace::unpin(Lock& lock) {
  if (--lock.pin_count_ > 0) return;
  if (lock.resource_ == nullptr) {
    remove_lock(lock);  // The enqueue has failed, or was abandoned while it was blocked.
  } else if (lock.is_contended_) {
    dequeue(lock);
    released_locks_.push_back(lock);
    schedule_cleanup();
  } else {
    make_idle(lock);
  }
}

void LockNamespace::make_idle(Lock& lock) {
  // Every intent returns a new lock, so opening one file repeatedly would accumulate them.
  base::List<Lock, ResourceState>& siblings = lock.resource_->locks;
  for (auto next = siblings.begin(); next != siblings.end();) {
    Lock& sibling = *next++;
    if (sibling.pin_count_ == 0 && !sibling.is_contended_ && lock.supersedes(sibling)) {
      remove_lock(sibling);
    } else if (sibling.supersedes(lock)) {
      remove_lock(lock);
      return;
    }
  }
  lock.queue_time_ = target_.get_worker().now();
  idle_locks_.push_back(lock);
  if (++idle_count_ > limits_.max_idle_count) schedule_cleanup();
  if (!expiry_timer_.running()) expiry_timer_.start(limits_.max_idle_time);
}

void LockNamespace::mark_contended(Lock& lock) {
  if (lock.is_contended_) return;
  dequeue(lock);
  lock.is_contended_ = true;
  lock.queue_time_ = target_.get_worker().now();
  (lock.pin_count_ > 0 ? contended_locks_ : released_locks_).push_back(lock);
  schedule_cleanup();
}

void LockNamespace::dequeue(Lock& lock) {
  base::Hook<LockNamespace>& hook = lock;
  if (hook.is_linked() && !lock.is_contended_) --idle_count_;
  hook.unlink();
}

std::shared_ptr<Lock> LockNamespace::remove_lock(Lock& lock) {
  const bool is_urgent = lock.is_contended_ || lock.state_ == Lock::State::waiting;
  if (const Handle handle = lock.server_handle_; handle != 0) {
    is_urgent ? cancels_.add_urgent(handle) : cancels_.add(handle);
  }
  dequeue(lock);
  static_cast<base::Hook<ResourceState>&>(lock).unlink();
  lock.resource_ = nullptr;
  lock.state_ = Lock::State::lost;
  lock.state_changed_.notify_all();
  std::shared_ptr<Lock> removed = lock.shared_from_this();
  locks_.erase(lock.client_handle_);
  return removed;
}

void LockNamespace::drop_lock(Lock& lock) {
  if (lock.state_ == Lock::State::lost) return;
  ResourceState* const resource = lock.resource_;
  const std::shared_ptr<Lock> removed = remove_lock(lock);
  if (resource == nullptr) return;

  // An owner may detach any other while it is notified.
  base::List<LockOwner, ResourceState> remaining_owners;
  remaining_owners.swap(resource->owners);
  resource->is_notifying = true;
  while (LockOwner* const owner = base::pop(remaining_owners)) {
    resource->owners.push_back(*owner);
    owner->on_lock_lost(*removed);
  }
  resource->is_notifying = false;
  release_if_unowned(*resource);
}

std::vector<Handle> LockNamespace::drop_all_locks() {
  for (const std::shared_ptr<Lock>& lock : list_locks()) {
    // Without a handle, the target has granted nothing yet, and the enqueue's result decides.
    if (lock->server_handle_ != 0) drop_lock(*lock);
  }
  expiry_timer_.cancel();
  return cancels_.take_all();
}

void LockNamespace::schedule_cleanup() {
  if (!std::exchange(is_cleanup_scheduled_, true)) tasks_.spawn(clean_up_after_yield());
}

Task<> LockNamespace::clean_up_after_yield() {
  co_await resume_on(target_.get_worker());
  is_cleanup_scheduled_ = false;
  while (!released_locks_.empty()) drop_lock(released_locks_.front());
  while (idle_count_ > limits_.max_idle_count) drop_lock(idle_locks_.front());
  drop_expired_locks();
}

void LockNamespace::drop_expired_locks() {
  const Instant now = target_.get_worker().now();
  const auto get_remaining_time = [now](const LockQueue& queue, Duration limit) {
    return queue.empty() ? Duration::max() : limit - (now - queue.front().queue_time_);
  };
  while (get_remaining_time(contended_locks_, limits_.max_contended_time) <= Duration::zero()) {
    drop_lock(contended_locks_.front());
  }
  while (get_remaining_time(idle_locks_, limits_.max_idle_time) <= Duration::zero()) {
    drop_lock(idle_locks_.front());
  }
  if (idle_locks_.empty() && contended_locks_.empty()) return;
  expiry_timer_.start(std::min(get_remaining_time(contended_locks_, limits_.max_contended_time),
                               get_remaining_time(idle_locks_, limits_.max_idle_time)));
}

}  // namespace ulnet::lustre
