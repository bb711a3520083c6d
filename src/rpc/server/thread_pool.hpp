// Threads for blocking handlers. The dispatchers bound the queue with `max_running`.
//
// Waking a thread costs more than the rest of a call. Requests are therefore submitted in batches,
// and one thread is woken at a time; it wakes the next only if the queue is still not empty.
//
// Urgent requests run first, and the other two classes alternate.
#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <thread>
#include <ulnet/pending.hpp>
#include <vector>

#include "base/list.hpp"
#include "rpc/server/server_request.hpp"

namespace ulnet::rpc {

class ThreadPool {
 public:
  using Batch = PerCallClass<base::List<ServerRequest, ThreadPoolTag>>;

  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Grows the pool to `thread_count`, of which at most `max_bulk_count` run bulk calls at a time.
  /// Like workers, the threads block asynchronous signals.
  void start(std::size_t thread_count, std::size_t max_bulk_count);
  [[nodiscard]] std::size_t get_max_bulk_count() const { return max_bulk_count_; }
  /// Moves all requests of `batch` to the queue.
  void submit(Batch& batch);

 private:
  void run_thread();
  /// Returns the class of the next request to run, if any can run.
  [[nodiscard]] std::optional<CallClass> select_class() const;
  void unlock_and_wake_thread(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  Batch queues_;
  CallClass last_class_ = CallClass::bulk;
  std::size_t bulk_count_ = 0;
  std::size_t max_bulk_count_ = 1;
  /// A stack: the most recently idle thread may still be spinning.
  std::vector<Signal*> idle_threads_;
  /// An idle thread has been signalled, and has not yet checked the queue.
  bool is_wakeup_pending_ = false;
  bool is_stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace ulnet::rpc
