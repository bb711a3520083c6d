#include "daemon/log_writer.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <format>
#include <mutex>
#include <string>
#include <utility>

namespace ulnet::daemon {
namespace {

constexpr std::size_t max_queued_bytes = std::size_t{1} << 20U;
constexpr Duration rate_limit_period = std::chrono::seconds(10);
constexpr std::size_t lines_per_period = 50;
constexpr Duration blocked_flush_timeout = std::chrono::milliseconds(200);
constexpr Duration flush_timeout = std::chrono::seconds(1);

/// Handles EAGAIN: another process that shares `descriptor` may have set O_NONBLOCK.
void write_all(int descriptor, std::string_view text) {
  for (pollfd output{.fd = descriptor, .events = POLLOUT}; !text.empty();) {
    const ssize_t written_bytes = ::write(output.fd, text.data(), text.size());
    if (written_bytes >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written_bytes));
    } else if (errno == EAGAIN) {
      poll(&output, 1, -1);
    } else {
      return;
    }
  }
}

bool is_blocked(int descriptor) {
  pollfd output{.fd = descriptor, .events = POLLOUT};
  return poll(&output, 1, 0) == 0;
}

std::string format_prefix(LogOptions::Format format, LogLevel level) {
  if (format == LogOptions::Format::bare) return "";
  if (format == LogOptions::Format::journal) return level == LogLevel::info ? "<6>" : "<4>";
  const auto now = std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now());
  return std::format("{:%FT%T}Z {}: ", now, level == LogLevel::info ? "info" : "warning");
}

}  // namespace

struct LogWriter::Queue {
  Queue(int output, LogOptions log_options) : descriptor(output), options(log_options) {}

  void append_line(LogLevel level, std::string_view line) {
    text += format_prefix(options.format, level);
    for (const char character : line) {
      if (character >= ' ' && character <= '~') {
        text += character;
      } else {
        text += std::format("\\x{:02x}", static_cast<unsigned char>(character));
      }
    }
    text += '\n';
  }

  void enqueue_line(LogLevel level, std::string_view line, bool is_rate_limited) {
    if (level < options.min_level) return;
    const std::lock_guard lock(mutex);
    if (const Instant now = std::chrono::steady_clock::now(); now >= period_end) {
      period_end = now + rate_limit_period;
      lines_in_period = 0;
    }
    if (text.size() >= max_queued_bytes ||
        (is_rate_limited && ++lines_in_period > lines_per_period)) {
      ++dropped_line_count;
      return;
    }
    append_line(level, line);
    state_changed.notify_all();
  }

  void drain() {
    std::unique_lock lock(mutex);
    while (!is_closing || !text.empty() || dropped_line_count > 0) {
      state_changed.wait(lock, [this] { return is_closing || !text.empty(); });
      if (dropped_line_count > 0) {
        append_line(LogLevel::warning,
                    std::format("{} log lines were dropped", std::exchange(dropped_line_count, 0)));
      }
      const std::string batch = std::exchange(text, {});
      is_writing = true;
      lock.unlock();
      write_all(descriptor, batch);
      lock.lock();
      is_writing = false;
      state_changed.notify_all();
    }
  }

  int descriptor;
  LogOptions options;
  std::mutex mutex;
  std::condition_variable state_changed;
  std::string text;
  std::size_t dropped_line_count = 0;
  Instant period_end;
  std::size_t lines_in_period = 0;
  bool is_closing = false;
  bool is_writing = false;
};

LogWriter::LogWriter(int descriptor, LogOptions options)
    : queue_(std::make_shared<Queue>(descriptor, options)),
      thread_([queue = queue_] { queue->drain(); }) {}

LogWriter::~LogWriter() {
  {
    const std::lock_guard lock(queue_->mutex);
    queue_->is_closing = true;
    queue_->state_changed.notify_all();
  }
  if (flush()) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

bool LogWriter::flush() const {
  std::unique_lock lock(queue_->mutex);
  const auto wait_for_flush = [&](Duration timeout) {
    return queue_->state_changed.wait_for(lock, timeout, [this] {
      return queue_->text.empty() && !queue_->is_writing &&
             (!queue_->is_closing || queue_->dropped_line_count == 0);
    });
  };
  return wait_for_flush(blocked_flush_timeout) ||
         (!is_blocked(queue_->descriptor) && wait_for_flush(flush_timeout));
}

LogHandler LogWriter::make_handler() const {
  return [queue = queue_](LogLevel level, std::string_view line) {
    queue->enqueue_line(level, line, false);
  };
}

LogHandler LogWriter::make_rate_limited_handler() const {
  return [queue = queue_](LogLevel level, std::string_view line) {
    queue->enqueue_line(level, line, true);
  };
}

}  // namespace ulnet::daemon
