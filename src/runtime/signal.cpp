// Signal uses a futex, because std::atomic::notify_one() and std::binary_semaphore::release() may
// access their object after the waiter has observed the change and destroyed it.
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>
#include <ulnet/pending.hpp>

#include "base/check.hpp"
#include "runtime/loop.hpp"
#include "runtime/yield_policy.hpp"

namespace ulnet {
namespace {

constexpr std::uint32_t spinning = 0;
constexpr std::uint32_t sleeping = 1;
constexpr std::uint32_t raised = 2;

/// About two round trips on a fast network. Sleeping and waking would cost about as much.
constexpr Duration spin_timeout = std::chrono::microseconds(50);

void call_futex(std::atomic<std::uint32_t>* word, int operation, std::uint32_t value) {
  syscall(SYS_futex, word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

void Signal::raise() {
  std::atomic<std::uint32_t>* const word = &state_;
  if (word->exchange(raised) == sleeping) call_futex(word, FUTEX_WAKE_PRIVATE, 1);
  runtime::YieldPolicy::request_yield();
}

bool Signal::may_wait() { return runtime::Loop::get_current() == nullptr; }

void Signal::wait() {
  base::check(may_wait(),
              "a blocking call is not made on a worker: use a callback or co_await, and expose "
              "and unlink a region on its own worker");
  const Instant spin_deadline = std::chrono::steady_clock::now() + spin_timeout;
  while (state_.load() != raised && std::chrono::steady_clock::now() < spin_deadline) {
    std::this_thread::yield();
  }
  std::uint32_t expected = spinning;
  if (!state_.compare_exchange_strong(expected, sleeping)) return;
  while (state_.load() != raised) call_futex(&state_, FUTEX_WAIT_PRIVATE, sleeping);
}

}  // namespace ulnet
