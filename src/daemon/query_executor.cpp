#include "daemon/query_executor.hpp"

#include <algorithm>
#include <format>

#include "base/text.hpp"

namespace ulnet::daemon {
namespace {

constexpr int pause_factor = 3;
constexpr Duration max_paced_pause = std::chrono::milliseconds(250);

}  // namespace

QueryExecutor::QueryExecutor(Pacing pacing)
    : max_pause_(pacing == Pacing::paced ? max_paced_pause : Duration::zero()),
      thread_([this] { run_queries(); }) {}

QueryExecutor::~QueryExecutor() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
  state_changed_.notify_all();
}

Result<void> QueryExecutor::submit_and_wait(Duration timeout, std::function<void()> query) {
  const Instant deadline = std::chrono::steady_clock::now() + timeout + max_pause_;
  std::unique_lock lock(mutex_);
  if (state_changed_.wait_until(lock, deadline, [this] { return !query_; })) {
    query_ = std::move(query);
    state_changed_.notify_all();
    const std::uint64_t previous_count = completed_count_;
    const auto is_complete = [&] { return completed_count_ > previous_count; };
    if (state_changed_.wait_until(lock, deadline, is_complete)) return {};
  }
  return fail(Errc::timed_out,
              std::format("the node's workers did not respond within {:g} s; see `ulnet stacks`",
                          base::to_seconds(timeout)));
}

void QueryExecutor::run_queries() {
  pthread_setname_np(pthread_self(), "query");
  for (std::unique_lock lock(mutex_);;) {
    state_changed_.wait(lock, [this] { return is_closing_ || query_; });
    if (is_closing_) return;
    lock.unlock();
    const Instant start = std::chrono::steady_clock::now();
    query_();
    const Duration pause =
        std::min(pause_factor * (std::chrono::steady_clock::now() - start), max_pause_);
    lock.lock();
    query_ = nullptr;
    ++completed_count_;
    state_changed_.notify_all();
    if (pause > Duration::zero()) {
      state_changed_.wait_for(lock, pause, [this] { return is_closing_; });
    }
  }
}

}  // namespace ulnet::daemon
