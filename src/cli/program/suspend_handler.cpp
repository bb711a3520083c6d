#include "cli/program/suspend_handler.hpp"

#include <csignal>

#include "cli/program/process.hpp"

namespace ulnet::cli {
namespace {

/// Ends the handler's thread. A SIGCONT would discard a SIGTSTP, and Valgrind reserves SIGRTMAX.
int get_exit_signal() { return SIGRTMIN + 1; }

/// The kernel discards a pending SIGCONT when it generates SIGTSTP, so one that is pending is
/// newer.
bool is_continue_pending() {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, SIGCONT) == 1;
}

}  // namespace

SuspendHandler::SuspendHandler(std::function<void()> before_stop,
                               std::function<void()> after_stop) {
  if (is_signal_ignored(SIGTSTP)) return;
  set_signal_mask(SIG_BLOCK, {SIGTSTP, SIGCONT, get_exit_signal()});
  signal_thread_ =
      std::jthread([before_stop = std::move(before_stop), after_stop = std::move(after_stop)] {
        const sigset_t signals = make_signal_set({SIGTSTP, get_exit_signal()});
        for (int number = 0; sigwait(&signals, &number) == 0 && number == SIGTSTP;) {
          before_stop();
          if (!is_continue_pending()) take_default_action(SIGTSTP);
          after_stop();
        }
      });
}

SuspendHandler::~SuspendHandler() {
  if (!signal_thread_.joinable()) return;
  pthread_kill(signal_thread_.native_handle(), get_exit_signal());
  signal_thread_.join();
  set_signal_mask(SIG_UNBLOCK, {SIGTSTP});
}

}  // namespace ulnet::cli
