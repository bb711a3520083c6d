// Process-wide setup: signal handling and resource limits.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <initializer_list>
#include <stop_token>
#include <thread>

namespace ulnet::cli {

/// Converts SIGINT, SIGTERM and, unless it is ignored, SIGHUP into a stop request. Must be
/// constructed before any other thread starts.
class InterruptHandler {
 public:
  /// The process exits `exit_timeout` after the first signal, or at a signal that follows the first
  /// by at least 1 s.
  explicit InterruptHandler(std::chrono::nanoseconds exit_timeout);
  InterruptHandler(const InterruptHandler&) = delete;
  InterruptHandler& operator=(const InterruptHandler&) = delete;
  InterruptHandler(InterruptHandler&&) = delete;
  InterruptHandler& operator=(InterruptHandler&&) = delete;
  ~InterruptHandler();

  [[nodiscard]] std::stop_token get_token() const { return stop_source_.get_token(); }
  /// Requests a stop without a signal.
  void request_stop() { stop_source_.request_stop(); }
  /// Returns the first signal, or 0.
  [[nodiscard]] int get_signal() const { return first_signal_; }
  /// Blocks until a stop is requested.
  void wait() const;
  /// Blocks for at most `timeout`. Returns true if a stop was requested.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout) const;

 private:
  std::stop_source stop_source_;
  std::atomic<int> first_signal_{0};
  std::jthread signal_thread_;
};

sigset_t make_signal_set(std::initializer_list<int> numbers);
/// Changes the calling thread's mask. `how` is SIG_BLOCK or SIG_UNBLOCK.
void set_signal_mask(int how, std::initializer_list<int> numbers);
bool is_signal_ignored(int number);
/// Raises a signal that the calling thread blocks. Returns if the process survives it.
void take_default_action(int number);

/// Makes writes to standard output fail, including one in which `writer` is blocked.
void abort_standard_output(pthread_t writer);

/// Must be called before any thread is started, because it briefly changes the umask.
mode_t read_umask();

/// Raises RLIMIT_NOFILE to the hard limit. Each peer uses up to three descriptors, and the usual
/// soft limit is 1024.
void raise_descriptor_limit();

/// Occupies each of descriptors 0 to 2 that is closed, so that no socket gets its number and
/// receives the program's output. I/O on it still fails.
void reserve_standard_descriptors();

}  // namespace ulnet::cli
