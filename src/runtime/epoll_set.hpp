#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/immovable.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::runtime {

/// Receives a descriptor's readiness events. They are level-triggered, so a handler should do a
/// bounded amount of work and return.
class Watcher : public base::Polymorphic {
 public:
  /// `events` is a mask of EPOLL* flags.
  virtual void on_ready(std::uint32_t events) = 0;
  /// Attempts a read without a readiness event. Returns true if there was input. See
  /// Watch::expect_input().
  virtual bool poll() { return false; }
};

/// The registration of one descriptor. epoll stores its address.
struct EpollEntry {
  Watcher* watcher = nullptr;
  /// -1 while not registered.
  int descriptor = -1;
  std::uint32_t events = 0;
};

/// An epoll instance, and the batch of events that is being dispatched.
class EpollSet : base::Immovable {
 public:
  explicit EpollSet(Descriptor epoll) : epoll_(std::move(epoll)) {}

  /// Registers `entry`, or changes its `events`. Returns false and sets errno on failure.
  bool set(EpollEntry& entry, int descriptor, std::uint32_t events);
  /// Unregisters `entry`, and discards any event for it that remains in the current batch.
  void remove(EpollEntry& entry);
  /// Suspended entries count as registered.
  [[nodiscard]] bool empty() const { return entry_count_ == 0; }

  /// Removes a registered `entry` from the kernel's set until resume(). Both return false on
  /// failure.
  bool suspend(EpollEntry& entry) { return control(EPOLL_CTL_DEL, entry, entry.descriptor, 0); }
  bool resume(EpollEntry& entry) {
    return control(EPOLL_CTL_ADD, entry, entry.descriptor, entry.events);
  }

  /// Fetches a batch of events for dispatch(), and returns its size. A `timeout_milliseconds` of -1
  /// means no timeout.
  std::size_t wait(int timeout_milliseconds) {
    const int count = epoll_wait(epoll_.get(), batch_.data(), static_cast<int>(batch_.size()),
                                 timeout_milliseconds);
    batch_size_ = count > 0 ? static_cast<std::size_t>(count) : 0;
    return batch_size_;
  }

  /// Calls Watcher::on_ready() for each event of the batch.
  void dispatch() {
    for (const epoll_event& event : std::span(batch_).first(batch_size_)) {
      // The pointer is null for the loop's wake-up event and for discarded events.
      if (const auto* entry = static_cast<const EpollEntry*>(event.data.ptr)) {
        entry->watcher->on_ready(event.events);
      }
    }
    batch_size_ = 0;
  }

 private:
  bool control(int operation, EpollEntry& entry, int descriptor, std::uint32_t events);

  Descriptor epoll_;
  std::size_t entry_count_ = 0;
  std::size_t batch_size_ = 0;
  std::array<epoll_event, 64> batch_{};
};

}  // namespace ulnet::runtime
