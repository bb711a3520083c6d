// Samples the state and stack of the threads of this process, without their cooperation.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "watchdog/symbols.hpp"

namespace ulnet::watchdog {

struct ThreadSample {
  std::string name;
  /// As `ps` shows it: R, S, D and so on.
  char state = '?';
  /// The kernel function in which the thread sleeps, if the kernel reports it.
  std::string wait_channel;
  /// The address of the futex on which the thread sleeps, or 0.
  Address futex = 0;
  Stack stack;
  /// If false, `stack` is truncated or empty.
  bool is_complete = false;
};

/// Does the initialisation that needs a new thread and the dynamic loader's lock, which may be
/// unavailable during a stall.
void prepare_to_sample();

std::vector<pid_t> list_threads();
/// Returns nullopt if `thread` has exited.
std::optional<ThreadSample> sample_thread(pid_t thread, Symbols& symbols);

}  // namespace ulnet::watchdog
