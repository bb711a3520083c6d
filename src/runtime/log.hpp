#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <ulnet/config.hpp>

#include "runtime/loop.hpp"

namespace ulnet::runtime {

/// Forwards one loop's log lines to the application's handler. Peers can trigger most lines, so the
/// rate is limited.
class Log : base::Immovable {
 public:
  Log(Loop& loop, const LogHandler& handler) : loop_(loop), handler_(handler) {}

  void info(std::string_view line) { write(LogLevel::info, line); }
  void warning(std::string_view line) { write(LogLevel::warning, line); }

 private:
  void write(LogLevel level, std::string_view line);
  void end_period();

  Loop& loop_;
  const LogHandler& handler_;
  /// Indexed by LogLevel, so that routine lines cannot displace warnings.
  std::array<std::size_t, 2> line_counts_{};
  Timer period_timer_{Delegate::bind<&Log::end_period>(this)};
};

}  // namespace ulnet::runtime
