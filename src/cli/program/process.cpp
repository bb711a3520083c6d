#include "cli/program/process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ulnet/pending.hpp>

#include "base/signal_blocker.hpp"
#include "runtime/descriptor.hpp"
#include "runtime/sleep.hpp"

namespace ulnet::cli {
namespace {

/// timeout(1) signals the process and then its process group, and a closing terminal can also send
/// two signals. Both mean one request.
constexpr std::chrono::seconds duplicate_signal_window{1};
constexpr timespec exit_poll_period{.tv_sec = 0, .tv_nsec = 100'000'000};

sigset_t get_stop_signals() {
  sigset_t signals = make_signal_set({SIGINT, SIGTERM});
  // A blocked signal is queued even if it is ignored, as SIGHUP is under nohup(1).
  if (!is_signal_ignored(SIGHUP)) sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

InterruptHandler::InterruptHandler(std::chrono::nanoseconds exit_timeout) {
  const sigset_t signals = get_stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const base::SignalBlocker blocker;
  signal_thread_ = std::jthread([=, this](const std::stop_token& shutdown_token) {
    int first_signal = 0;
    if (sigwait(&signals, &first_signal) != 0 || shutdown_token.stop_requested()) return;
    first_signal_ = first_signal;
    stop_source_.request_stop();
    for (const auto start = std::chrono::steady_clock::now();;) {
      const auto elapsed = std::chrono::steady_clock::now() - start;
      const bool is_signalled = sigtimedwait(&signals, nullptr, &exit_poll_period) > 0;
      if (shutdown_token.stop_requested()) return;
      if (elapsed >= exit_timeout || (is_signalled && elapsed >= duplicate_signal_window)) {
        std::_Exit(128 + first_signal);
      }
    }
  });
}

InterruptHandler::~InterruptHandler() {
  signal_thread_.request_stop();
  pthread_kill(signal_thread_.native_handle(), SIGINT);
}

void InterruptHandler::wait() const {
  Signal stopped;
  const std::stop_callback on_stop(get_token(), [&stopped] { stopped.raise(); });
  stopped.wait();
}

bool InterruptHandler::wait_for(std::chrono::nanoseconds timeout) const {
  return runtime::wait_for_stop(get_token(), timeout);
}

sigset_t make_signal_set(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  return signals;
}

void set_signal_mask(int how, std::initializer_list<int> numbers) {
  const sigset_t signals = make_signal_set(numbers);
  pthread_sigmask(how, &signals, nullptr);
}

bool is_signal_ignored(int number) {
  struct sigaction action{};
  sigaction(number, nullptr, &action);
  return action.sa_handler == SIG_IGN;
}

void take_default_action(int number) {
  std::raise(number);
  set_signal_mask(SIG_UNBLOCK, {number});
  set_signal_mask(SIG_BLOCK, {number});
}

void abort_standard_output(pthread_t writer) {
  dup2(runtime::Descriptor(open("/", O_PATH | O_CLOEXEC)).get(), STDOUT_FILENO);
  // The handler restarts the write, which then finds the new descriptor.
  std::signal(SIGRTMIN, [](int /*number*/) {});
  pthread_kill(writer, SIGRTMIN);
}

mode_t read_umask() {
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  umask(mask);
  return mask;
}

void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() returns the lowest free number.
    if (fcntl(descriptor, F_GETFD) < 0) open("/", O_PATH);
  }
}

}  // namespace ulnet::cli
