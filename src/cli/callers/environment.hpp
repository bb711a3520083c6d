// The settings of a command's process that change its results. The client sends them to the daemon.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <tuple>
#include <ulnet/packed.hpp>

namespace ulnet::cli {

struct Environment {
  static Environment read_current(std::uint32_t current_umask);

  /// 0 if standard output is not a terminal.
  std::uint32_t terminal_width = 0;
  std::uint32_t umask = 077;
  std::uint64_t capabilities = 0;
  /// For example `Europe/Paris`.
  Text<128> time_zone{};
  /// The current offset, for a `time_zone` that the time zone database lacks.
  std::int32_t utc_offset_seconds = 0;

  auto fields() {
    return std::tie(terminal_width, umask, capabilities, time_zone, utc_offset_seconds);
  }
};

/// The time zone of another process.
class TimeZone {
 public:
  explicit TimeZone(const Environment& environment);
  [[nodiscard]] std::tm to_local_time(std::chrono::sys_seconds time) const;

 private:
  const std::chrono::time_zone* zone_ = nullptr;
  std::chrono::seconds fixed_offset_;
};

/// Returns the width of the terminal on standard output, or 0 if there is none.
std::uint32_t read_terminal_width();

}  // namespace ulnet::cli
