#include "memfs/locks/lock_server.hpp"

#include <algorithm>
#include <cerrno>
#include <format>
#include <utility>

namespace ulnet::memfs {
namespace {

using lustre::LockType;
namespace ldlm = lustre::ldlm;

constexpr rpc::Method<> blocking_method = rpc::detail::erase_types(ldlm::blocking_callback);
constexpr rpc::Method<> completion_method = rpc::detail::erase_types(ldlm::completion_callback);

bool is_reader(LockMode mode) {
  return mode == LockMode::protected_read || mode == LockMode::concurrent_read;
}

bool overlaps(const lustre::LockScope& first, const lustre::LockScope& second) {
  if (first.get_type() == LockType::inode_bits) {
    return (first.get_inode_bits() & second.get_inode_bits()) != 0;
  }
  return first.get_extent().overlaps(second.get_extent());
}

bool conflicts(const Lock& first, const Lock& second) {
  return &first != &second && !lustre::are_compatible(first.mode, second.mode) &&
         overlaps(first.scope, second.scope) &&
         (first.use != LocalUse::tree || second.use != LocalUse::tree);
}

/// Returns `scope` with another extent or other inode bits.
lustre::LockScope change_policy(const lustre::LockScope& scope, LockMode mode,
                                std::uint64_t first_word, std::uint64_t second_word) {
  lustre::LockDescriptor descriptor = scope.make_descriptor(mode);
  descriptor.policy = {first_word, second_word};
  return lustre::LockScope::from_descriptor(descriptor).value_or(scope);
}

}  // namespace

void LockReleaser::operator()(Lock* lock) const { server->remove(*lock); }

bool LockServer::is_blocked(const Lock& lock, const LockQueues& queues) const {
  if (is_paused_) return true;
  if (queues.writer_count == 0 && is_reader(lock.mode)) return false;
  const auto is_conflict = [&lock](const Lock& other) { return conflicts(lock, other); };
  if (std::ranges::any_of(queues.granted, is_conflict)) return true;
  if (lock.use == LocalUse::tree) return false;
  for (const Lock& earlier : queues.waiting) {
    if (&earlier == &lock) break;
    if (is_conflict(earlier)) return true;
  }
  return false;
}

bool LockServer::is_available(const lustre::LockScope& scope, LockMode mode) const {
  const auto entry = resources_.find(scope.get_resource());
  return entry == resources_.end() ? !is_paused_ : !is_blocked(Lock(0, scope, mode), entry->second);
}

lustre::LockScope LockServer::expand_extent(const lustre::LockScope& scope, LockMode mode) const {
  const lustre::Extent& required = scope.get_extent();
  lustre::Extent widest;
  const auto exclude = [&](const Lock& other) {
    if (lustre::are_compatible(mode, other.mode)) return;
    const lustre::Extent& taken = other.scope.get_extent();
    if (taken.first < required.first) {
      widest.first = std::max(widest.first, std::min(taken.last, required.first - 1) + 1);
    }
    if (taken.last > required.last) {
      widest.last = std::min(widest.last, std::max(taken.first, required.last + 1) - 1);
    }
  };
  if (const auto entry = resources_.find(scope.get_resource()); entry != resources_.end()) {
    std::ranges::for_each(entry->second.granted, exclude);
    std::ranges::for_each(entry->second.waiting, exclude);
  }
  return change_policy(scope, mode, widest.first, widest.last);
}

Lock& LockServer::create_lock(const lustre::LockScope& scope, LockMode mode) {
  const Handle handle = next_handle_++;
  Lock& lock = locks_.try_emplace(handle, handle, scope, mode).first->second;
  lock.queues = &resources_[scope.get_resource()];
  if (!is_reader(mode)) ++lock.queues->writer_count;
  return lock;
}

void LockServer::assign(Lock& lock, LockHolder& holder, Handle client_handle) {
  lock.holder = &holder;
  lock.client_handle = client_handle;
  holder.locks.push_back(lock);
}

void LockServer::submit(Lock& lock) {
  lock.is_granted = !is_blocked(lock, *lock.queues);
  (lock.is_granted ? lock.queues->granted : lock.queues->waiting).push_back(lock);
  if (!lock.is_granted && !is_paused_) revoke_conflicting_locks(lock);
}

Task<LocalLock> LockServer::acquire(lustre::LockScope scope, LockMode mode, LocalUse use) {
  Lock& lock = create_lock(scope, mode);
  lock.use = use;
  submit(lock);
  if (!lock.is_granted) {
    base::ConditionVariable granted;
    lock.granted = &granted;
    co_await granted.wait();
    lock.granted = nullptr;
  }
  co_return LocalLock(&lock, {this});
}

void LockServer::add_available_bits(Lock& lock, std::uint64_t inode_bits) const {
  if (lock.queues->writer_count > 0) {
    const auto exclude = [&](const Lock& other) {
      if (!lustre::are_compatible(lock.mode, other.mode)) {
        inode_bits &= ~other.scope.get_inode_bits();
      }
    };
    std::ranges::for_each(lock.queues->granted, exclude);
    std::ranges::for_each(lock.queues->waiting, exclude);
  }
  lock.scope = change_policy(lock.scope, lock.mode, lock.scope.get_inode_bits() | inode_bits, 0);
}

const Lock& LockServer::transfer(LocalLock lock, LockHolder& holder, Handle client_handle) {
  Lock& transferred = *lock.release();
  assign(transferred, holder, client_handle);
  revoke_if_contended(transferred);
  if (transferred.is_revoked) start_callback(transferred, nullptr, rpc::Contents(rpc::Nothing{}));
  return transferred;
}

const Lock& LockServer::enqueue(const lustre::LockScope& scope, LockMode mode, LockHolder& holder,
                                Handle client_handle) {
  Lock& lock = create_lock(scope, mode);
  assign(lock, holder, client_handle);
  submit(lock);
  return lock;
}

const Lock& LockServer::replay(const lustre::LockScope& scope, LockMode mode, LockHolder& holder,
                               Handle client_handle, bool is_granted) {
  Lock& lock = create_lock(scope, mode);
  assign(lock, holder, client_handle);
  lock.is_granted = is_granted;
  (is_granted ? lock.queues->granted : lock.queues->waiting).push_back(lock);
  return lock;
}

bool LockServer::cancel(const LockHolder& holder, Handle handle) {
  const auto entry = locks_.find(handle);
  if (entry == locks_.end() || entry->second.holder != &holder) return false;
  remove(entry->second);
  return true;
}

/// Waiting locks go first, so that none is granted.
void LockServer::remove_locks(LockHolder& holder) {
  holder.locks.sort([](const Lock& first, const Lock& second) {
    return std::pair(first.is_granted, second.handle) < std::pair(second.is_granted, first.handle);
  });
  while (!holder.locks.empty()) remove(holder.locks.front());
}

void LockServer::remove(Lock& lock) {
  LockQueues& queues = *lock.queues;
  const lustre::Resource resource = lock.scope.get_resource();
  const Handle handle = lock.handle;
  if (!is_reader(lock.mode)) --queues.writer_count;
  lock.callbacks.request_stop();
  locks_.erase(handle);
  if (!queues.waiting.empty()) {
    grant_waiting_locks(queues);
  } else if (queues.granted.empty()) {
    resources_.erase(resource);
  }
}

void LockServer::resume() {
  if (!std::exchange(is_paused_, false)) return;
  for (auto& [resource, queues] : resources_) {
    grant_waiting_locks(queues);
    for (const Lock& lock : queues.waiting) revoke_conflicting_locks(lock);
  }
}

const Lock* LockServer::find_lock(Handle handle) const {
  const auto entry = locks_.find(handle);
  return entry != locks_.end() ? &entry->second : nullptr;
}

bool LockServer::has_granted_lock(const LockHolder& holder, const lustre::LockScope& scope) const {
  const auto entry = resources_.find(scope.get_resource());
  return entry != resources_.end() &&
         std::ranges::any_of(entry->second.granted, [&](const Lock& lock) {
           return lock.holder == &holder && overlaps(lock.scope, scope);
         });
}

void LockServer::revoke_conflicting_locks(const Lock& waiting_lock) {
  for (Lock& lock : waiting_lock.queues->granted) {
    if (lock.holder == nullptr || lock.is_revoked || !conflicts(lock, waiting_lock)) continue;
    lock.is_revoked = true;
    const auto request = lustre::LockRequest::make_callback(waiting_lock.make_descriptor(), 0,
                                                            lock.client_handle, lock.handle);
    start_callback(lock, &blocking_method, rpc::Contents(request));
  }
}

void LockServer::revoke_if_contended(Lock& lock) {
  lock.is_revoked = std::ranges::any_of(
      lock.queues->waiting, [&lock](const Lock& other) { return conflicts(lock, other); });
}

void LockServer::grant_waiting_locks(LockQueues& queues) {
  for (auto position = queues.waiting.begin(); position != queues.waiting.end();) {
    Lock& lock = *position++;
    if (is_blocked(lock, queues)) continue;
    lock.base::Hook<LockQueues>::unlink();
    queues.granted.push_back(lock);
    lock.is_granted = true;
    if (lock.holder == nullptr) {
      lock.granted->notify_all();
      continue;
    }
    revoke_if_contended(lock);
    const ldlm::CompletionRequest request{
        .lock = lustre::LockRequest::make_callback(
            lock.make_descriptor(), lock.is_revoked ? lustre::lock_flag::callback_sent : 0,
            lock.client_handle, lock.handle),
        .lvb = owner_.get_lvb(lock)};
    start_callback(lock, &completion_method, rpc::Contents(request));
  }
}

void LockServer::start_callback(Lock& lock, const rpc::Method<>* method,
                                const rpc::Contents& request) {
  if (!lock.callbacks.stop_possible()) lock.callbacks = {};
  rpc::ReverseCall call{.method = {},
                        .role = options_.role,
                        .deadline = worker_.now() + options_.callback_timeout,
                        .stop = lock.callbacks.get_token()};
  if (method != nullptr) {
    call.method = *method;
    call.xid = owner_.start_callback(method->opcode);
    call.message.write(request);
  }
  tasks_.spawn(run_callback(lock.handle, std::move(call), lock.is_revoked));
}

Task<> LockServer::run_callback(Handle handle, rpc::ReverseCall call, bool expects_cancel) {
  const std::stop_token removed = call.stop;
  const Instant deadline = call.deadline;
  const std::uint32_t opcode = call.method.opcode;
  // The caller is iterating over locks, which an eviction would remove.
  co_await resume_on(worker_);
  if (removed.stop_requested()) co_return;
  Lock& lock = locks_.at(handle);

  if (opcode != 0) {
    const auto status =
        co_await rpc::call_client(worker_, lock.holder->connection, std::move(call));
    if (removed.stop_requested() || (!status && status.error().code == Errc::stopped)) co_return;
    if (status == -EINVAL) {
      remove(lock);  // The client no longer has it.
      co_return;
    }
    if (status != 0) {
      owner_.evict(*lock.holder,
                   status ? std::format("it answered opcode {} with status {}", opcode, *status)
                          : status.error().message);
      co_return;
    }
  }
  if (!expects_cancel) co_return;
  const auto slept =
      co_await worker_.sleep(std::max(deadline - worker_.now(), Duration{}), &removed);
  if (slept && !removed.stop_requested()) {
    owner_.evict(*lock.holder, "it did not cancel a lock within callback_timeout");
  }
}

}  // namespace ulnet::memfs
