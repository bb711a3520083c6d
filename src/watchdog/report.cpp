#include "watchdog/report.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <format>
#include <map>

#include "base/text.hpp"
#include "watchdog/thread_sample.hpp"

namespace ulnet::watchdog {
namespace {

using base::to_seconds;

/// Names come from the application and from ELF files, so they may contain any byte.
std::string sanitize(std::string_view text) { return base::to_printable(text, "\""); }

class StackWriter {
 public:
  void add(pid_t id, const ThreadStatus* watched) {
    const auto thread = sample_thread(id, symbols_);
    if (!thread) return;
    text += std::format("ulnet thread {} \"{}\" state {}", id,
                        sanitize(watched != nullptr ? watched->name : thread->name), thread->state);
    if (!thread->wait_channel.empty()) text += std::format(" ({})", sanitize(thread->wait_channel));
    if (watched != nullptr) add_activity(*watched);
    text += '\n';
    if (add_frames(thread->stack) && thread->futex != 0) add_mutex(thread->futex);
    if (!thread->is_complete) text += "  stack truncated: cannot unwind further\n";
  }

  std::string text;

 private:
  void add_activity(const ThreadStatus& watched) {
    if (watched.activity.empty()) {
      text += ", waiting for work";
    } else if (watched.stalled) {
      text += std::format(", stalled for {:.1f} s while {}", to_seconds(watched.busy_for),
                          sanitize(watched.activity));
    } else {
      text += ", " + sanitize(watched.activity);
    }
  }

  /// Returns true if the thread is in pthread_mutex_lock().
  bool add_frames(const Stack& stack) {
    bool is_locking_mutex = false;
    std::size_t frame_index = 0;
    for (const Address frame : stack) {
      // A return address may belong to the next line or function, so look up the preceding byte.
      const Address address = frame_index == 0 ? frame : frame - 1;
      const auto [cached, is_new] = location_cache_.try_emplace(address);
      if (is_new) cached->second = symbols_.resolve(address);
      for (const CodeLocation& location : cached->second) {
        is_locking_mutex |= frame_index < 4 && location.function.ends_with("pthread_mutex_lock");
        text += sanitize(std::format("  #{} {:#x} in {}{}{} [{}]", frame_index++, address,
                                     location.function.empty() ? "??" : location.function,
                                     location.source.empty() ? "" : " at ", location.source,
                                     location.module));
        text += '\n';
      }
    }
    return is_locking_mutex;
  }

  /// A glibc mutex starts with its futex word, and records the ID of the owning thread.
  void add_mutex(Address mutex) {
    const std::uint64_t word =
        symbols_.read_word(mutex + offsetof(pthread_mutex_t, __data.__owner)).value_or(0);
    pid_t owner = 0;
    std::memcpy(&owner, &word, sizeof owner);
    text += std::format("  waits for mutex {:#x}", mutex);
    text += owner > 0 ? std::format(" held by thread {}\n", owner) : "\n";
  }

  Symbols symbols_;
  std::map<Address, std::vector<CodeLocation>> location_cache_;
};

}  // namespace

std::string format_stall(const ThreadStatus& thread) {
  return std::format("ulnet watchdog: thread {} \"{}\" stalled for {:.1f} s while {}\n", thread.id,
                     sanitize(thread.name), to_seconds(thread.busy_for), sanitize(thread.activity));
}

std::string format_recovery(const ThreadStatus& thread) {
  return std::format("ulnet watchdog: thread {} \"{}\" recovered after {:.1f} s\n", thread.id,
                     sanitize(thread.name), to_seconds(thread.busy_for));
}

std::string format_stacks(std::span<const pid_t> ids, std::span<const ThreadStatus> watched) {
  StackWriter writer;
  if (ids.empty()) return "cannot read thread stacks: /proc is not mounted\n";
  for (const pid_t id : ids) {
    const auto status = std::ranges::find(watched, id, &ThreadStatus::id);
    writer.add(id, status == watched.end() ? nullptr : &*status);
  }
  return std::move(writer.text);
}

}  // namespace ulnet::watchdog
