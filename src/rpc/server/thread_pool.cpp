#include "rpc/server/thread_pool.hpp"

#include <ranges>
#include <string>
#include <ulnet/watched_thread.hpp>
#include <utility>

#include "base/signal_blocker.hpp"

namespace ulnet::rpc {

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  for (Signal* thread : idle_threads_) thread->raise();
}

void ThreadPool::start(std::size_t thread_count, std::size_t max_bulk_count) {
  const std::lock_guard lock(mutex_);
  max_bulk_count_ = max_bulk_count;
  const base::SignalBlocker signal_blocker;
  while (threads_.size() < thread_count) {
    threads_.emplace_back([this, index = threads_.size()] {
      const WatchedThread watched_thread("ulnet-rpc-" + std::to_string(index));
      run_thread();
    });
  }
}

void ThreadPool::submit(Batch& batch) {
  std::unique_lock lock(mutex_);
  for (auto [queue, requests] : std::views::zip(queues_.values, batch.values)) {
    queue.splice(queue.end(), requests);
  }
  unlock_and_wake_thread(lock);
}

std::optional<CallClass> ThreadPool::select_class() const {
  using enum CallClass;
  if (!queues_[urgent].empty()) return urgent;
  const bool can_run_bulk = !queues_[bulk].empty() && bulk_count_ < max_bulk_count_;
  if (!queues_[plain].empty() && (!can_run_bulk || last_class_ == bulk)) return plain;
  return can_run_bulk ? std::optional(bulk) : std::nullopt;
}

void ThreadPool::run_thread() {
  std::unique_lock lock(mutex_);
  while (!is_stopping_) {
    const std::optional<CallClass> call_class = select_class();
    if (!call_class) {
      Signal wakeup;
      idle_threads_.push_back(&wakeup);
      lock.unlock();
      wakeup.wait();
      lock.lock();
      is_wakeup_pending_ = false;
      continue;
    }
    ServerRequest& request = *base::pop(queues_[*call_class]);
    last_class_ = *call_class;
    if (call_class == CallClass::bulk) ++bulk_count_;
    unlock_and_wake_thread(lock);
    WatchedThread::progress("handling a request");
    request.run_on_pool();
    WatchedThread::rest();
    lock.lock();
    if (call_class == CallClass::bulk) --bulk_count_;
  }
}

void ThreadPool::unlock_and_wake_thread(std::unique_lock<std::mutex>& lock) {
  Signal* idle_thread = nullptr;
  if (!idle_threads_.empty() && select_class() && !std::exchange(is_wakeup_pending_, true)) {
    idle_thread = idle_threads_.back();
    idle_threads_.pop_back();
  }
  lock.unlock();
  if (idle_thread != nullptr) idle_thread->raise();
}

}  // namespace ulnet::rpc
