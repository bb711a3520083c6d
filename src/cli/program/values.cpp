#include "cli/program/values.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>
#include <optional>

#include "base/text.hpp"

namespace ulnet::cli {
namespace {

/// Returns log2 of the multiplier for a `unit` such as `K`, `kb` or `KiB`.
std::optional<std::size_t> get_unit_shift(std::string unit) {
  for (char& character : unit) character = static_cast<char>(std::tolower(character));
  if (unit.empty() || unit == "b") return 0;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  unit.erase(0, 1);
  if (power == std::string::npos || !(unit.empty() || unit == "b" || unit == "ib")) return {};
  return 10 * (power + 1);
}

NumberParser make_number_parser(std::uint64_t min_value, std::uint64_t max_value, bool is_size) {
  return [=](std::string_view text) -> Result<std::uint64_t> {
    std::uint64_t count = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
    const auto shift = get_unit_shift({end, text.end()});
    if (error == std::errc{} && shift && (is_size || end == text.end()) &&
        count <= max_value >> *shift && count << *shift >= min_value) {
      return count << *shift;
    }
    return fail(Errc::invalid_argument,
                std::format("{:?} is not {} from {} to {}", text,
                            is_size ? "a size (such as 64, 4K or 1M)" : "an integer", min_value,
                            max_value));
  };
}

}  // namespace

NumberParser make_integer_parser(std::uint64_t min_value, std::uint64_t max_value) {
  return make_number_parser(min_value, max_value, false);
}

NumberParser make_size_parser(std::uint64_t min_value, std::uint64_t max_value) {
  return make_number_parser(min_value, max_value, true);
}

ListParser make_list_parser(NumberParser parse_item, char separator) {
  return
      [parse_item = std::move(parse_item), separator](std::string_view text) -> Result<NumberList> {
        NumberList numbers;
        for (std::size_t offset = 0; offset <= text.size();) {
          const std::size_t end = std::min(text.find(separator, offset), text.size());
          const auto number = parse_item(text.substr(offset, end - offset));
          if (!number) return fail(number.error());
          numbers.push_back(*number);
          offset = end + 1;
        }
        return numbers;
      };
}

Result<Duration> parse_seconds(std::string_view text) {
  constexpr double max_seconds = 365.0 * 24 * 3600;
  double seconds = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), seconds);
  if (error == std::errc{} && end == text.end() && seconds > 0 && seconds <= max_seconds) {
    return std::chrono::ceil<Duration>(std::chrono::duration<double>(seconds));
  }
  return fail(Errc::invalid_argument,
              std::format("{:?} is not a positive number of seconds, such as 5 or 0.2", text));
}

std::string format_seconds_value(Duration duration) {
  return std::format("{:g}", base::to_seconds(duration));
}

std::string format_size_value(std::uint64_t bytes) {
  std::string unit;
  for (const char larger_unit : {'K', 'M', 'G', 'T'}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger_unit;
  }
  return std::to_string(bytes) + unit;
}

}  // namespace ulnet::cli
