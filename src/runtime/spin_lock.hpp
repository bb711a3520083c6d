#pragma once

#include <atomic>
#include <thread>

namespace ulnet::runtime {

/// Issues the CPU's spin-wait hint.
inline void cpu_relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elifdef __aarch64__
  asm volatile("yield");
#endif
}

/// For locks that are rarely contended. Application code never runs while one is held.
class SpinLock {
 public:
  void lock() {
    if (locked_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      lock_contended();
    }
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void lock_contended() {
    for (unsigned attempt_count = 0; locked_.load(std::memory_order_relaxed) ||
                                     locked_.exchange(true, std::memory_order_acquire);
         ++attempt_count) {
      // The holder has probably been preempted, possibly by this thread.
      if (attempt_count > 100) std::this_thread::yield();
      cpu_relax();
    }
  }

  std::atomic<bool> locked_{false};
};

}  // namespace ulnet::runtime
