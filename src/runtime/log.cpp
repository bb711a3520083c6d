#include "runtime/log.hpp"

#include <format>
#include <utility>

#include "base/text.hpp"

namespace ulnet::runtime {
namespace {

constexpr Duration rate_limit_period = std::chrono::seconds(10);
constexpr std::size_t max_lines_per_period = 50;

}  // namespace

void Log::write(LogLevel level, std::string_view line) {
  if (!handler_) return;
  if (!period_timer_.is_armed()) loop_.arm(period_timer_, rate_limit_period);
  if (++line_counts_.at(std::to_underlying(level)) <= max_lines_per_period) handler_(level, line);
}

void Log::end_period() {
  for (const LogLevel level : {LogLevel::info, LogLevel::warning}) {
    const std::size_t line_count = std::exchange(line_counts_.at(std::to_underlying(level)), 0);
    if (line_count <= max_lines_per_period) continue;
    handler_(level,
             std::format("suppressed {} log lines in the last {} s",
                         line_count - max_lines_per_period, base::to_seconds(rate_limit_period)));
  }
}

}  // namespace ulnet::runtime
