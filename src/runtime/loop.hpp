// A worker's event loop. One turn polls descriptors, fires timers, runs jobs and flushes output,
// each under a budget, so ready work waits at most one or two turns.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ulnet/callback.hpp>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>
#include <utility>

#include "base/immovable.hpp"
#include "runtime/clock.hpp"
#include "runtime/descriptor.hpp"
#include "runtime/direct_poller.hpp"
#include "runtime/epoll_set.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/send_coalescer.hpp"
#include "runtime/timer_wheel.hpp"

namespace ulnet::runtime {

/// Timer delays are clamped to this value, so that adding one to the current time cannot overflow.
inline constexpr Duration max_timer_delay = std::chrono::years(100);

/// An input source that is polled without a system call, such as a completion queue in memory.
class Poller : public base::Polymorphic, public base::Hook<Poller> {
 public:
  /// Returns true if there was input. May unlink this poller, but must not destroy any poller.
  virtual bool poll() = 0;
  /// Called after the loop has unlinked this poller, before it sleeps. Must arm a descriptor
  /// notification for the next input, then poll once more and return the result.
  virtual bool prepare_to_sleep() = 0;
};

/// All methods must be called on the loop's thread unless they are marked thread-safe.
class Loop : base::Immovable {
 public:
  static Result<std::unique_ptr<Loop>> create(const Clock& clock, Duration max_spin);

  /// Makes `loop` the current loop of the calling thread until destruction.
  class Scope : base::Immovable {
   public:
    explicit Scope(Loop& loop) : previous_loop_(std::exchange(current_, &loop)) {
      loop.read_clock();
    }
    ~Scope() { current_ = previous_loop_; }

   private:
    Loop* previous_loop_;
  };

  /// Returns the loop of the calling thread, or null.
  static Loop* get_current() { return current_; }
  [[nodiscard]] bool is_current() const { return current_ == this; }

  /// Returns the start time of the current turn.
  [[nodiscard]] Instant now() const { return now_; }

  /// Runs `job` later in this turn or in the next. Does nothing if it is already queued.
  void defer(Job& job) {
    if (job.is_linked()) return;
    ready_jobs_.push_back(job);
    ++deferred_count_;
  }
  /// Like defer(), but runs `job` after the other jobs of this turn, so that their output is
  /// batched.
  void defer_to_end_of_turn(Job& job) {
    if (job.is_linked()) return;
    end_of_turn_jobs_.push_back(job);
    ++end_of_turn_count_;
  }
  /// Thread-safe. `job` must not be queued, and must stay alive until it has run.
  void send(Job& job);
  /// Thread-safe. Allocates.
  void post(Callback<void()> function);

  /// Polls `poller` in each turn, until it unlinks itself or the loop sleeps.
  void add_poller(Poller& poller) {
    if (!poller.is_linked()) pollers_.push_back(poller);
  }

  void arm(Timer& timer, Duration delay);

  /// Runs turns until stop(). When idle, spins for the spin budget and then sleeps.
  void run();
  void stop() { stopping_ = true; }
  /// Runs one turn without sleeping, for tests and simulations. Returns true if it did any work.
  bool step();
  /// Returns a lower bound on the next timer expiry. A simulation advances its clock to it.
  [[nodiscard]] std::optional<Instant> get_next_expiry() const;

  /// For the layer above, which finds its own state through get_current().
  void* owner = nullptr;

  // For Watch.
  EpollSet& get_epoll_set() { return epoll_set_; }
  DirectPoller& get_direct_poller() { return direct_poller_; }

 private:
  Loop(const Clock& clock, Duration max_spin, Descriptor epoll, Descriptor wakeup_event);

  bool run_turn(bool may_sleep);
  bool poll(bool may_sleep);
  bool run_pollers(bool before_sleep);
  bool wait_for_events();
  [[nodiscard]] int get_sleep_milliseconds() const;
  bool finish_turn();
  void run_jobs();
  [[nodiscard]] bool is_within_extended_budget(std::size_t extra_jobs) const;
  [[nodiscard]] bool has_jobs() const { return !ready_jobs_.empty() || !end_of_turn_jobs_.empty(); }
  void read_clock() { now_ = clock_.now(); }

  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
  static inline thread_local Loop* current_ = nullptr;

  const Clock& clock_;
  Duration max_spin_;
  Instant epoch_;
  Instant now_;
  Descriptor wakeup_event_;
  EpollSet epoll_set_;
  DirectPoller direct_poller_{epoll_set_};
  std::size_t deferred_count_ = 0;
  std::size_t end_of_turn_count_ = 0;
  SendCoalescer send_coalescer_{clock_, mailbox_};
  bool stopping_ = false;
  base::List<Poller, Poller> pollers_;
  base::List<Job> ready_jobs_;
  base::List<Job> end_of_turn_jobs_;
  TimerWheel timers_;

  // Written by other threads, so they are on a separate cache line.
  alignas(64) Mailbox mailbox_;
  std::atomic<bool> sleeping_{false};
};

/// Registers one descriptor with a loop. Stop or destroy it before closing the descriptor.
class Watch : base::Immovable {
 public:
  Watch(Loop& loop, Watcher& watcher) : loop_(loop), entry_{.watcher = &watcher} {}
  ~Watch() { stop(); }

  /// Starts watching `descriptor`, or changes `events`. Returns false and sets errno on failure.
  bool set(int descriptor, std::uint32_t events);
  void stop();

  /// Hints that the next input will arrive on this descriptor, so that a spinning loop mostly calls
  /// Watcher::poll() instead of epoll_wait(). See DirectPoller.
  void expect_input() {
    if (entry_.descriptor >= 0) loop_.get_direct_poller().record_input(entry_);
  }

 private:
  Loop& loop_;
  EpollEntry entry_;
};

}  // namespace ulnet::runtime
