#include "runtime/loop.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <ulnet/watched_thread.hpp>

#include "runtime/spin_budget.hpp"
#include "runtime/yield_policy.hpp"

namespace ulnet::runtime {
namespace {

using std::chrono::milliseconds;

constexpr std::size_t jobs_per_turn = 512;
constexpr std::size_t jobs_per_write = 8;
constexpr Duration time_per_write = std::chrono::microseconds(3);
constexpr std::size_t jobs_per_clock_read = 32;
constexpr std::size_t timers_per_turn = 512;
constexpr const char* io_activity = "handling input and output";

class PostedJob {
 public:
  explicit PostedJob(Callback<void()> function) : function_(std::move(function)) {}
  Job& get_job() { return job_; }

 private:
  void run() { std::unique_ptr<PostedJob>(this)->function_(); }

  Callback<void()> function_;
  Job job_{Delegate::bind<&PostedJob::run>(this)};
};

}  // namespace

bool Watch::set(int descriptor, std::uint32_t events) {
  if (entry_.descriptor >= 0 && events == entry_.events) return true;
  DirectPoller& direct_poller = loop_.get_direct_poller();
  if (direct_poller.is_target(entry_) && !direct_poller.resume_target()) return false;
  return loop_.get_epoll_set().set(entry_, descriptor, events);
}

void Watch::stop() {
  if (entry_.descriptor < 0) return;
  loop_.get_epoll_set().remove(entry_);
  DirectPoller& direct_poller = loop_.get_direct_poller();
  if (direct_poller.is_target(entry_)) direct_poller.clear_target();
}

Result<std::unique_ptr<Loop>> Loop::create(const Clock& clock, Duration max_spin) {
  Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  Descriptor wakeup_event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  // Edge-triggered, so each write causes one wake-up and the counter never has to be read.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.ptr = nullptr}};
  if (!epoll || !wakeup_event ||
      epoll_ctl(epoll.get(), EPOLL_CTL_ADD, wakeup_event.get(), &event) != 0) {
    return fail(Errc::system, "cannot create an event loop: " + describe_errno());
  }
  return std::unique_ptr<Loop>(
      new Loop(clock, max_spin, std::move(epoll), std::move(wakeup_event)));
}

Loop::Loop(const Clock& clock, Duration max_spin, Descriptor epoll, Descriptor wakeup_event)
    : clock_(clock),
      max_spin_(max_spin),
      epoch_(clock.now()),
      now_(epoch_),
      wakeup_event_(std::move(wakeup_event)),
      epoll_set_(std::move(epoll)) {}

void Loop::send(Job& job) {
  if (is_current()) {
    defer(job);
    return;
  }
  mailbox_.push(job);
  if (sleeping_.load() && sleeping_.exchange(false)) eventfd_write(wakeup_event_.get(), 1);
}

void Loop::post(Callback<void()> function) {
  send(std::make_unique<PostedJob>(std::move(function)).release()->get_job());
}

void Loop::arm(Timer& timer, Duration delay) {
  const Duration since_epoch = now_ - epoch_ + std::clamp(delay, Duration::zero(), max_timer_delay);
  timers_.arm(timer, static_cast<Tick>(std::chrono::ceil<milliseconds>(since_epoch).count()));
}

std::optional<Instant> Loop::get_next_expiry() const {
  const auto expiry = timers_.get_next_expiry();
  return expiry ? std::optional(epoch_ + milliseconds(*expiry)) : std::nullopt;
}

void Loop::run() {
  const Scope scope(*this);
  Instant idle_since = now_;
  SpinBudget spin_budget(max_spin_);
  YieldPolicy yield_policy;
  bool did_work = true;
  while (!stopping_) {
    const bool did_work_before = did_work;
    const bool may_sleep = !did_work && now_ - idle_since >= spin_budget.get();
    did_work = run_turn(may_sleep);
    if (did_work && may_sleep) spin_budget.record_wakeup(now_ - idle_since);
    if (did_work_before && !did_work) {
      idle_since = now_;
      yield_policy.begin_spin(now_);
    }
    // More work rarely follows a single busy turn, so yield to the woken thread before polling
    // again.
    if (YieldPolicy::is_yield_requested() && !(did_work && did_work_before) &&
        ready_jobs_.empty()) {
      YieldPolicy::yield_now();
      read_clock();
      yield_policy.begin_spin(now_);
      did_work |= finish_turn();
    } else if (!did_work) {
      yield_policy.yield_if_due(clock_, now_);
    }
  }
}

bool Loop::step() {
  const Scope scope(*this);
  return run_turn(false);
}

bool Loop::run_turn(bool may_sleep) {
  WatchedThread::progress(io_activity);
  bool did_work = poll(may_sleep);
  WatchedThread::doing("running timers");
  const auto tick = static_cast<Tick>(std::chrono::floor<milliseconds>(now_ - epoch_).count());
  did_work |= timers_.advance(tick, timers_per_turn) != 0;
  if (did_work) send_coalescer_.end_burst();
  return finish_turn() || did_work;
}

bool Loop::poll(bool may_sleep) {
  if (may_sleep && direct_poller_.resume_target()) return run_pollers(true) || wait_for_events();
  const Instant last_turn_start = now_;
  read_clock();
  const bool has_input = !pollers_.empty() && run_pollers(false);
  if (direct_poller_.poll(now_ - last_turn_start, !pollers_.empty())) return true;
  if (!has_jobs()) direct_poller_.back_off();
  return has_input;
}

bool Loop::run_pollers(bool before_sleep) {
  base::List<Poller, Poller> pending;
  pending.swap(pollers_);
  bool has_input = false;
  while (Poller* poller = base::pop(pending)) {
    if (!before_sleep) pollers_.push_back(*poller);
    has_input |= before_sleep ? poller->prepare_to_sleep() : poller->poll();
  }
  return has_input;
}

int Loop::get_sleep_milliseconds() const {
  if (!mailbox_.empty()) return 0;
  const auto expiry = get_next_expiry();
  if (!expiry) return -1;
  const Duration timeout =
      std::clamp<Duration>(*expiry - now_, Duration::zero(), std::chrono::hours(1));
  return static_cast<int>(std::chrono::ceil<milliseconds>(timeout).count());
}

bool Loop::wait_for_events() {
  // Set before the last mailbox check: either a sender sees `sleeping_`, or this thread sees the
  // sender's job.
  sleeping_.store(true);
  WatchedThread::rest();
  const std::size_t event_count = epoll_set_.wait(get_sleep_milliseconds());
  sleeping_.store(false, std::memory_order_relaxed);
  WatchedThread::progress(io_activity);
  read_clock();
  return direct_poller_.dispatch(event_count);
}

bool Loop::finish_turn() {
  WatchedThread::doing("running jobs");
  mailbox_.move_to(ready_jobs_);
  if (!has_jobs()) return false;
  run_jobs();
  const bool has_blocked_sender = YieldPolicy::is_yield_requested() && !end_of_turn_jobs_.empty();
  if (has_blocked_sender && send_coalescer_.record_send(now_) && ready_jobs_.empty()) {
    send_coalescer_.coalesce(now_, [this] {
      mailbox_.move_to(ready_jobs_);
      run_jobs();
      return ready_jobs_.empty();
    });
  }

  base::List<Job> jobs;
  jobs.swap(end_of_turn_jobs_);
  end_of_turn_count_ = 0;
  while (const Job* job = base::pop(jobs)) job->run();
  return true;
}

void Loop::run_jobs() {
  // Jobs deferred by I/O are added to the budget, or a fast peer could grow the queue without
  // bound.
  const std::size_t budget = jobs_per_turn + deferred_count_;
  for (std::size_t job_count = 0; !ready_jobs_.empty(); ++job_count) {
    if (job_count >= budget && !is_within_extended_budget(job_count - budget)) break;
    base::pop(ready_jobs_)->run();
  }
  deferred_count_ = 0;
}

/// A write costs as much as dozens of short jobs, so each pending write extends the job budget by
/// `jobs_per_write`. Small messages sent round-robin to many peers then still share system calls.
bool Loop::is_within_extended_budget(std::size_t extra_jobs) const {
  if (extra_jobs >= end_of_turn_count_ * jobs_per_write) return false;
  return extra_jobs % jobs_per_clock_read != 0 ||
         clock_.now() - now_ < static_cast<Duration::rep>(end_of_turn_count_) * time_per_write;
}

}  // namespace ulnet::runtime
