#include "cli/files/copy_progress.hpp"

#include <format>
#include <utility>

#include "base/text.hpp"
#include "cli/files/attribute_text.hpp"

namespace ulnet::cli {
namespace {

constexpr std::chrono::milliseconds progress_period{200};
constexpr double new_rate_weight = 0.2;
constexpr std::string_view erase_line_sequence = "\r\033[K";

}  // namespace

void ProgressLine::update() {
  if (!is_enabled_) return;
  const Instant now = std::chrono::steady_clock::now();
  if (now - last_update_time_ < progress_period) return;
  const std::uint64_t copied_bytes = progress_.copied_bytes;
  const double rate =
      static_cast<double>(copied_bytes - std::exchange(last_copied_bytes_, copied_bytes)) /
      base::to_seconds(now - std::exchange(last_update_time_, now));
  bytes_per_second_ += (rate - bytes_per_second_) * (bytes_per_second_ == 0 ? 1 : new_rate_weight);

  const std::uint64_t file_count = progress_.file_count;
  std::string line = std::format("{} {}, {}", file_count, file_count == 1 ? "file" : "files",
                                 format_human_size(copied_bytes));
  const std::uint64_t found_bytes = progress_.found_bytes;
  if (progress_.is_traversal_complete && found_bytes > 0) {
    line += std::format(" of {} ({:.0f}%)", format_human_size(found_bytes),
                        100 * static_cast<double>(copied_bytes) / static_cast<double>(found_bytes));
  }
  const std::string rate_text = format_human_size(static_cast<std::uint64_t>(bytes_per_second_));
  caller_.print_error(std::format("{}{}, {}/s", erase_line_sequence, line, rate_text));
  is_visible_ = true;
}

void ProgressLine::erase() {
  if (std::exchange(is_visible_, false)) caller_.print_error(erase_line_sequence);
}

}  // namespace ulnet::cli
