#pragma once

#include <chrono>
#include <cstddef>
#include <ulnet/time.hpp>

#include "base/immovable.hpp"
#include "runtime/epoll_set.hpp"
#include "runtime/spin_lock.hpp"

namespace ulnet::runtime {

/// Decides how a spinning loop checks its descriptors.
///
/// The descriptor that had the last input is read directly, through Watcher::poll(), which saves
/// one epoll_wait() per message. After `hits_to_suspend` consecutive inputs it is also suspended
/// from epoll, which saves the kernel a wake-up callback per packet. The other descriptors are
/// still checked every few turns.
class DirectPoller : base::Immovable {
 public:
  explicit DirectPoller(EpollSet& epoll_set) : epoll_set_(epoll_set) {}

  /// Records an input on `entry`, and makes it the target of direct polling.
  void record_input(EpollEntry& entry) {
    if (&entry != target_) {
      set_target(&entry);
    } else if (!is_suspended_ && ++hit_count_ >= hits_to_suspend && entry.events == EPOLLIN) {
      is_suspended_ = epoll_set_.suspend(entry);
    }
  }

  [[nodiscard]] bool is_target(const EpollEntry& entry) const { return &entry == target_; }

  /// Forgets the target, after it has been removed from the EpollSet.
  void clear_target() {
    is_suspended_ = false;
    set_target(nullptr);
  }

  /// Returns a suspended target to epoll. Returns false if epoll_ctl() fails: the target is then
  /// still polled directly, and the loop must not sleep.
  bool resume_target() {
    hit_count_ = 0;
    if (is_suspended_) is_suspended_ = !epoll_set_.resume(*target_);
    return !is_suspended_;
  }

  /// Checks the descriptors that are due in this turn, without blocking. `has_pollers` is true if
  /// the loop is also polling devices. Returns true if there was an event.
  bool poll(Duration last_turn_duration, bool has_pollers) {
    if (epoll_set_.empty()) return false;
    if (target_ == nullptr) return (!has_pollers || is_epoll_due()) && poll_epoll();
    if (!is_suspended_) return is_epoll_due() ? poll_epoll() : target_->watcher->poll();

    // A long turn has usually sent a message, whose reply cannot have arrived yet.
    bool had_event = false;
    if (++turn_count_ >= turns_per_epoll_when_suspended ||
        last_turn_duration >= long_turn_duration) {
      turn_count_ = 0;
      had_event = poll_epoll();
    }
    return (is_suspended_ && target_->watcher->poll()) || had_event;
  }

  /// Dispatches the `event_count` events that EpollSet::wait() returned. Returns true if there were
  /// any.
  bool dispatch(std::size_t event_count) {
    if (event_count == 0) return false;
    epoll_set_.dispatch();
    // With several active descriptors, polling one directly would only delay the others.
    if (event_count > 1) set_target(nullptr);
    return true;
  }

  /// Delays the next poll() of a suspended target. Each poll takes the socket lock, which delivery
  /// of the awaited packet also needs.
  void back_off() const {
    if (!is_suspended_) return;
    for (unsigned count = 0; count < pauses_between_polls; ++count) cpu_relax();
  }

 private:
  /// While a descriptor or a device is polled directly, epoll is checked once per this many turns.
  static constexpr unsigned turns_per_epoll = 4;
  /// Suspending and resuming a descriptor costs about what this many messages save.
  static constexpr unsigned hits_to_suspend = 16;
  /// While the target is suspended, epoll is checked at this interval and after each long turn.
  static constexpr unsigned turns_per_epoll_when_suspended = 32;
  static constexpr Duration long_turn_duration = std::chrono::microseconds(2);
  static constexpr unsigned pauses_between_polls = 8;

  void set_target(EpollEntry* entry) {
    if (resume_target()) target_ = entry;
  }
  bool is_epoll_due() { return ++turn_count_ % turns_per_epoll == 0; }
  bool poll_epoll() { return dispatch(epoll_set_.wait(0)); }

  EpollSet& epoll_set_;
  EpollEntry* target_ = nullptr;
  /// The number of consecutive inputs on `target_`.
  unsigned hit_count_ = 0;
  unsigned turn_count_ = 0;
  bool is_suspended_ = false;
};

}  // namespace ulnet::runtime
