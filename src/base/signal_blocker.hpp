#pragma once

#include <pthread.h>

#include <csignal>

#include "base/immovable.hpp"

namespace ulnet::base {

/// Requests a backtrace from a thread. It is ignored by default, so a stray signal is harmless.
inline constexpr int stack_signal = SIGURG;

/// Blocks asynchronous signals in the calling thread until destroyed. Threads created meanwhile
/// inherit the mask, so those signals are delivered to the application's threads.
class SignalBlocker : Immovable {
 public:
  SignalBlocker() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF, stack_signal}) {
      sigdelset(&blocked, number);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &previous_mask_);
  }
  ~SignalBlocker() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

 private:
  sigset_t previous_mask_{};
};

}  // namespace ulnet::base
