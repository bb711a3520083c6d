#pragma once

#include <condition_variable>
#include <format>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "cli/callers/caller.hpp"

namespace ulnet::cli {

/// Passes lines from a worker, which must not block, to the caller's standard error.
class NoticePrinter {
 public:
  explicit NoticePrinter(Caller& caller) : caller_(caller) {}

  /// Drops `line` if the reader is far behind.
  void add_line(std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (queued_text_.size() < max_queued_bytes) queued_text_ += std::format("ulnet: {}\n", line);
    // Most commands have no notice, and so start no thread.
    try {
      if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&NoticePrinter::run, this));
    } catch (const std::system_error&) {
      return;  // A lack of threads must not terminate the daemon. The next line tries again.
    }
    text_queued_.notify_one();
  }

 private:
  static constexpr std::size_t max_queued_bytes = std::size_t{64} << 10U;

  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (text_queued_.wait(lock, stop, [this] { return !queued_text_.empty(); })) {
      const std::string text = std::exchange(queued_text_, {});
      lock.unlock();
      caller_.print_error(text);
      lock.lock();
    }
  }

  Caller& caller_;
  std::mutex mutex_;
  std::condition_variable_any text_queued_;
  std::string queued_text_;
  std::jthread thread_;
};

}  // namespace ulnet::cli
