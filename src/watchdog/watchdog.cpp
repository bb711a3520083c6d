#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>
#include <ranges>
#include <thread>
#include <ulnet/watchdog.hpp>

#include "base/signal_blocker.hpp"
#include "runtime/sleep.hpp"
#include "runtime/thread_registry.hpp"
#include "watchdog/report.hpp"
#include "watchdog/thread_sample.hpp"

namespace ulnet {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

void record_latency(LoopLatency& latency, Duration sample) {
  for (std::size_t index = 0; index < LoopLatency::bounds.size(); ++index) {
    if (sample <= LoopLatency::bounds[index]) ++latency.at_most[index];
  }
  ++latency.count;
  latency.sum += sample;
}

/// The threads that stalled or recovered between two checks.
struct StallChanges {
  std::vector<ThreadStatus> stalled;
  std::vector<ThreadStatus> recovered;
};

}  // namespace

class Watchdog::Impl {
 public:
  explicit Impl(WatchdogOptions options)
      : options_(std::move(options)),
        period_(std::clamp<Duration>(options_.limit / 10, milliseconds(1), milliseconds(100))) {
    const base::SignalBlocker signal_blocker;
    watchdog::prepare_to_sample();
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
    pthread_setname_np(thread_.native_handle(), "ulnet-watchdog");
  }

  std::vector<ThreadStatus> get_threads() const {
    const std::lock_guard lock(mutex_);
    return threads_ | std::views::values | std::views::transform(&TrackedThread::status) |
           std::ranges::to<std::vector>();
  }

  /// Stalled threads come first.
  std::string format_all_stacks() const {
    const std::vector<ThreadStatus> watched = get_threads();
    std::vector<pid_t> ids = watchdog::list_threads();
    std::ranges::sort(ids, {}, [&](pid_t id) {
      const auto status = std::ranges::find(watched, id, &ThreadStatus::id);
      return std::pair(status == watched.end() || !status->stalled, id);
    });
    return watchdog::format_stacks(ids, watched);
  }

  std::atomic<std::uint64_t> stall_count{0};

 private:
  struct TrackedThread {
    ThreadStatus status;
    /// While a probe is pending: the thread's `response_count` when it was probed.
    std::optional<std::uint64_t> response_count;
  };

  void run(const std::stop_token& stop) {
    for (Instant last_check = steady_clock::now(); !stop.stop_requested();) {
      // If this thread was delayed too, the process was suspended or starved, so cap the elapsed
      // time.
      const Instant now = steady_clock::now();
      report_changes(check_threads(std::min(now - std::exchange(last_check, now), 2 * period_)));
      runtime::wait_for_stop(stop, period_);
    }
  }

  StallChanges check_threads(Duration elapsed) {
    const std::lock_guard lock(mutex_);
    StallChanges changes;
    std::map<pid_t, TrackedThread> exited = std::exchange(threads_, {});
    runtime::for_each_watched_thread([&](const runtime::RegisteredThread& watched) {
      threads_.insert(exited.extract(watched.id));
      TrackedThread& thread = threads_[watched.id];
      thread.status.id = watched.id;
      thread.status.name = watched.name;
      check_thread(*watched.heartbeat, elapsed, thread, changes);
    });
    for (const auto& [id, thread] : exited) {
      if (thread.status.stalled) changes.recovered.push_back(thread.status);
    }
    return changes;
  }

  void check_thread(detail::Heartbeat& heartbeat, Duration elapsed, TrackedThread& thread,
                    StallChanges& changes) {
    ThreadStatus& status = thread.status;
    const char* const activity = heartbeat.activity;
    const std::uint64_t response_count = heartbeat.response_count;
    status.activity = activity != nullptr ? activity : "";

    if (activity != nullptr && thread.response_count == response_count) {
      status.busy_for += elapsed;
      if (status.busy_for >= options_.limit && !std::exchange(status.stalled, true)) {
        ++status.stalls;
        ++stall_count;
        changes.stalled.push_back(status);
      }
    } else {
      const bool has_responded = thread.response_count && thread.response_count != response_count;
      record_latency(status.latency, has_responded ? heartbeat.last_delay.load() : Duration{});
      if (std::exchange(status.stalled, false)) changes.recovered.push_back(status);
      status.busy_for = {};
      thread.response_count = activity != nullptr ? std::optional(response_count) : std::nullopt;
    }
    if (Instant unset{}; thread.response_count) {
      heartbeat.probe_time.compare_exchange_strong(unset, steady_clock::now());
    }
  }

  void report_changes(const StallChanges& changes) {
    for (const auto& thread : changes.recovered) {
      log(LogLevel::info, watchdog::format_recovery(thread));
    }
    if (changes.stalled.empty()) return;
    std::vector<pid_t> ids;
    for (const ThreadStatus& thread : changes.stalled) {
      log(LogLevel::warning, watchdog::format_stall(thread));
      ids.push_back(thread.id);
    }
    // If the threads of a pool stall one after another, log all stacks only once per `limit`.
    const bool has_recent_full_report = steady_clock::now() - last_full_report_ < options_.limit;
    log(LogLevel::warning, has_recent_full_report ? watchdog::format_stacks(ids, changes.stalled)
                                                  : format_all_stacks());
    if (!has_recent_full_report) last_full_report_ = steady_clock::now();
  }

  void log(LogLevel level, std::string_view lines) const {
    if (!options_.log) {
      std::fwrite(lines.data(), 1, lines.size(), stderr);
      return;
    }
    for (std::size_t end = 0; (end = lines.find('\n')) != std::string_view::npos;
         lines.remove_prefix(end + 1)) {
      options_.log(level, lines.substr(0, end));
    }
  }

  WatchdogOptions options_;
  Duration period_;
  Instant last_full_report_;
  mutable std::mutex mutex_;
  std::map<pid_t, TrackedThread> threads_;
  std::jthread thread_;
};

Watchdog::Watchdog(WatchdogOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}
Watchdog::~Watchdog() = default;

bool Watchdog::healthy() const { return std::ranges::none_of(threads(), &ThreadStatus::stalled); }
std::uint64_t Watchdog::stalls() const { return impl_->stall_count; }
std::vector<ThreadStatus> Watchdog::threads() const { return impl_->get_threads(); }
std::string Watchdog::stacks() const { return impl_->format_all_stacks(); }

}  // namespace ulnet
