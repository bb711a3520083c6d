#include "cli/files/stat_format.hpp"

#include <algorithm>
#include <charconv>
#include <format>

namespace ulnet::cli {
namespace {

constexpr std::size_t max_field_width = 4096;
constexpr std::size_t nanosecond_digit_count = 9;

/// Removes at most `max_length` digits from `text`. The result saturates.
std::optional<std::size_t> take_digits(std::string_view& text, int base, std::size_t max_length) {
  std::size_t number = SIZE_MAX;
  const std::string_view digits = text.substr(0, max_length);
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, base);
  if (error == std::errc::invalid_argument) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - digits.begin()));
  return number;
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes what follows a backslash from `text`, and returns the character that it stands for.
char take_escape(std::string_view& text) {
  if (text.empty()) return '\\';
  if (const auto code = take_digits(text, 8, 3)) return static_cast<char>(*code);
  const char letter = text.front();
  text.remove_prefix(1);
  if (letter == 'x') return static_cast<char>(take_digits(text, 16, 2).value_or('x'));
  const std::size_t index = std::string_view("abefnrtv").find(letter);
  return index == std::string_view::npos ? letter : std::string_view("\a\b\033\f\n\r\t\v")[index];
}

/// Removes what follows a percent sign from `text`.
Result<void> take_directive(std::string_view& text, StatDirective& directive) {
  const std::string_view start = text;
  directive.flags = text.substr(0, text.find_first_not_of("#-+ 0'"));
  text.remove_prefix(directive.flags.size());
  directive.width = take_digits(text, 10, text.size()).value_or(0);
  if (take_prefix(text, ".")) {
    directive.precision = take_digits(text, 10, text.size());
    const bool is_time = !text.empty() && std::string_view("WXYZ").contains(text.front());
    if (!directive.precision) directive.precision = is_time ? nanosecond_digit_count : 0;
  }
  const std::string_view pair = text.substr(0, 2);
  const bool is_device_part = pair == "Hd" || pair == "Ld" || pair == "Hr" || pair == "Lr";
  directive.name = text.substr(0, is_device_part ? 2 : 1);
  text.remove_prefix(directive.name.size());
  if (directive.name.empty() || directive.name == "%" ||
      std::max(directive.width, directive.precision.value_or(0)) > max_field_width) {
    return fail(
        Errc::invalid_argument,
        std::format("invalid directive {:?}", "%" + std::string(start.begin(), text.begin())));
  }
  return {};
}

std::string format_stat_number(const StatNumber& number, const StatDirective& directive) {
  using enum StatNumber::Notation;
  const std::size_t precision = directive.precision.value_or(0);
  const bool has_prefix = directive.flags.contains('#') && number.value != 0;
  const bool is_zero_padded = directive.flags.contains('0') && !directive.flags.contains('-');
  if (number.notation == seconds) {
    const std::string fraction = precision == 0 ? "" : "." + std::string(precision, '0');
    const std::size_t width = is_zero_padded ? std::max(directive.width, fraction.size()) : 0;
    return std::format("{:0{}}{}", static_cast<std::int64_t>(number.value),
                       width - std::min(width, fraction.size()), fraction);
  }
  const std::size_t width = is_zero_padded && !directive.precision ? directive.width : precision;
  if (number.notation == decimal) return std::format("{:0{}}", number.value, width);
  if (number.notation == octal) {
    return has_prefix ? std::format("{:#0{}o}", number.value, width)
                      : std::format("{:0{}o}", number.value, width);
  }
  return has_prefix ? std::format("{:#0{}x}", number.value, width)
                    : std::format("{:0{}x}", number.value, width);
}

}  // namespace

std::string StatDirective::format(const StatValue& value) const {
  const auto* const number = std::get_if<StatNumber>(&value);
  std::string text = number != nullptr
                         ? format_stat_number(*number, *this)
                         : std::get<std::string>(value).substr(0, precision.value_or(SIZE_MAX));
  if (text.size() < width) {
    text.insert(flags.contains('-') ? text.size() : 0, width - text.size(), ' ');
  }
  return text;
}

Result<StatFormat> parse_stat_format(std::string_view text, bool has_escapes) {
  StatFormat format(1);
  while (!text.empty()) {
    if (take_prefix(text, "%%")) {
      format.back().literal += '%';
    } else if (text.size() > 1 && take_prefix(text, "%")) {
      if (auto result = take_directive(text, format.back()); !result) return fail(result.error());
      format.emplace_back();
    } else if (has_escapes && take_prefix(text, "\\")) {
      format.back().literal += take_escape(text);
    } else {
      format.back().literal += text.front();
      text.remove_prefix(1);
    }
  }
  return format;
}

}  // namespace ulnet::cli
