#include "copy/job_queue.hpp"

#include <chrono>

namespace ulnet::copy {
namespace {

// The awaiters of a batch hold their buffers until it ends, so a large one would stall the reads.
constexpr std::size_t max_batch_job_count = 64;
constexpr std::size_t max_batch_bytes = std::size_t{1} << 20U;
constexpr std::chrono::milliseconds idle_period{250};

}  // namespace

void JobQueue::run(Task<> task, const std::function<void()>& finish_batch) {
  worker_.post([this, task = std::move(task)]() mutable {
    detail::start(std::move(task), [this] {
      // Notifies under the lock, because run() may return and destroy the queue right after it.
      const std::lock_guard lock(mutex_);
      is_complete_ = true;
      changed_.notify_one();
    });
  });
  for (std::vector<Job*> batch; wait_for_batch(batch);) {
    for (Job* const job : batch) job->function_();
    finish_batch();
    if (batch.empty()) continue;
    worker_.post([finished_jobs = std::exchange(batch, {})] {
      for (const Job* const job : finished_jobs) job->continuation_.resume();
    });
  }
}

void JobQueue::push(Job& job) {
  if (unpublished_jobs_.empty()) worker_.post([this] { publish(); });
  unpublished_jobs_.push_back(&job);
}

void JobQueue::publish() {
  {
    const std::lock_guard lock(mutex_);
    jobs_.append_range(unpublished_jobs_);
  }
  unpublished_jobs_.clear();
  changed_.notify_one();
}

bool JobQueue::wait_for_batch(std::vector<Job*>& batch) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, idle_period, [this] { return is_complete_ || !jobs_.empty(); });
  for (std::size_t bytes = 0;
       !jobs_.empty() && batch.size() < max_batch_job_count && bytes < max_batch_bytes;) {
    bytes += jobs_.front()->data_bytes_;
    batch.push_back(jobs_.front());
    jobs_.pop_front();
  }
  return !is_complete_;
}

}  // namespace ulnet::copy
