#include "cli/files/quoting.hpp"

#include <algorithm>
#include <bit>
#include <format>
#include <iterator>

namespace ulnet::cli {
namespace {

struct Character {
  char32_t code_point = 0;
  /// 0 if the encoding is invalid.
  std::size_t length = 0;
};

Character decode_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length == 1 || length > std::min(text.size(), 4UZ)) return {};
  char32_t code_point = lead & (0x7fU >> length);
  for (const char character : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(character);
    if (std::countl_one(byte) != 1) return {};
    code_point = (code_point << 6U) | (byte & 0x3fU);
  }
  const bool is_overlong = code_point < (length == 2 ? 0x80U : 1U << ((5 * length) - 4));
  const bool is_surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
  if (is_overlong || is_surrogate || code_point > 0x10ffff) return {};
  return {code_point, length};
}

/// Returns the length of the first character of `text`, or 0 if it is not printable.
std::size_t get_printable_length(std::string_view text) {
  const auto [code_point, length] = decode_character(text);
  const bool is_control = code_point < 0x20 || (code_point >= 0x7f && code_point < 0xa0);
  const bool changes_direction = code_point == 0x61c || code_point == 0x200e ||
                                 code_point == 0x200f ||
                                 (code_point >= 0x2028 && code_point <= 0x202e) ||
                                 (code_point >= 0x2066 && code_point <= 0x2069);
  return is_control || changes_direction ? 0 : length;
}

/// Removes the longest printable prefix from `text`, and returns it.
std::string_view take_printable(std::string_view& text) {
  std::size_t end = 0;
  while (end < text.size()) {
    const std::size_t length = get_printable_length(text.substr(end));
    if (length == 0) break;
    end += length;
  }
  const std::string_view prefix = text.substr(0, end);
  text.remove_prefix(end);
  return prefix;
}

/// Removes the longest unprintable prefix from `text`, and returns it with C escapes.
std::string take_unprintable(std::string_view& text) {
  std::string escaped;
  for (; !text.empty() && get_printable_length(text) == 0; text.remove_prefix(1)) {
    const auto byte = static_cast<unsigned char>(text.front());
    if (byte >= '\a' && byte <= '\r') {
      escaped += {'\\', std::string_view("abtnvfr")[byte - '\a']};
    } else {
      std::format_to(std::back_inserter(escaped), "\\{:03o}", byte);
    }
  }
  return escaped;
}

bool is_printable(std::string_view text) {
  take_printable(text);
  return text.empty();
}

}  // namespace

std::string quote(std::string_view name) {
  if (name.contains('\'') && is_printable(name) &&
      name.find_first_of("!\"$&()*;<=>?[\\^`{|}") == std::string_view::npos &&
      name.find_first_of("#~", 1) == std::string_view::npos) {
    return std::format("\"{}\"", name);
  }
  std::string quoted = "'";
  bool is_in_escape = false;
  while (!name.empty()) {
    for (const char character : take_printable(name)) {
      if (character == '\'') {
        quoted += "'\\'";
      } else if (is_in_escape) {
        quoted += "''";
      }
      quoted += character;
      is_in_escape = false;
    }
    is_in_escape = !name.empty();
    if (is_in_escape) quoted += "'$'" + take_unprintable(name);
  }
  return quoted + "'";
}

std::string quote_if_needed(std::string_view name) {
  const bool is_literal = !name.empty() && name != "{" && name != "}" && name.front() != '#' &&
                          name.front() != '~' && is_printable(name) &&
                          name.find_first_of(" !\"$&'()*;<=>?[\\^`|") == std::string_view::npos;
  return is_literal ? std::string(name) : quote(name);
}

std::string escape_unprintable(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    escaped += take_printable(text);
    escaped += take_unprintable(text);
  }
  return escaped;
}

std::size_t get_display_width(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return text.size();
  // std::format knows the width of each character, and reveals it by the padding that it adds.
  const std::size_t field_width = text.size();
  return field_width - (std::formatted_size("{:{}}", text, field_width) - text.size());
}

std::size_t get_utf8_length(std::string_view text) { return decode_character(text).length; }

}  // namespace ulnet::cli
