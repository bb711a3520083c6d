#pragma once

#include <memory>
#include <string_view>
#include <thread>
#include <ulnet/config.hpp>

namespace ulnet::daemon {

struct LogOptions {
  enum class Format : std::uint8_t {
    plain,    ///< UTC timestamp, level and message.
    journal,  ///< systemd priority prefix and message.
    bare,     ///< Only the message.
  };
  LogLevel min_level = LogLevel::info;
  Format format = Format::plain;
};

/// Writes lines to a file descriptor on a dedicated thread, so that a full pipe or a paused
/// terminal cannot block a worker. Lines that overflow the queue are dropped and counted.
class LogWriter {
 public:
  LogWriter(int descriptor, LogOptions options);
  LogWriter(const LogWriter&) = delete;
  LogWriter& operator=(const LogWriter&) = delete;
  LogWriter(LogWriter&&) = delete;
  LogWriter& operator=(LogWriter&&) = delete;
  /// Calls flush().
  ~LogWriter();

  /// Waits for the queued lines to be written, but only briefly if the output is blocked. Returns
  /// false if some remain.
  [[nodiscard]] bool flush() const;

  /// The handler escapes non-printable characters, so each message is one line.
  [[nodiscard]] LogHandler make_handler() const;
  /// For messages that peers can trigger and that are not rate-limited at their source.
  [[nodiscard]] LogHandler make_rate_limited_handler() const;

 private:
  struct Queue;
  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace ulnet::daemon
