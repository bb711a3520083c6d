#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <span>
#include <thread>
#include <vector>

namespace ulnet::probe {

using BlockingJob = std::function<void()>;

/// Runs `jobs` on a bounded number of threads, and returns when all have finished.
inline void run_in_parallel(std::span<const BlockingJob> jobs) {
  constexpr std::size_t max_threads = 32;
  std::atomic<std::size_t> next_index{0};
  std::vector<std::jthread> threads(std::min(jobs.size(), max_threads));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t index = next_index++; index < jobs.size(); index = next_index++) {
        jobs[index]();
      }
    });
  }
}

}  // namespace ulnet::probe
