// Formatting helpers for log lines and error messages.
#pragma once

#include <algorithm>
#include <chrono>
#include <format>
#include <iterator>
#include <ranges>
#include <string>
#include <string_view>
#include <ulnet/time.hpp>
#include <utility>

namespace ulnet::base {

/// Formats each element of `elements` with "{}", and puts `separator` between them.
template <std::ranges::input_range Range>
std::string join(Range&& elements, std::string_view separator) {
  std::string text;
  std::string_view prefix;
  for (const auto& element : std::forward<Range>(elements)) {
    std::format_to(std::back_inserter(text), "{}{}", std::exchange(prefix, separator), element);
  }
  return text;
}

constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// Returns `text` with `?` in place of each byte that is not printable ASCII or is in `forbidden`.
inline std::string to_printable(std::string_view text, std::string_view forbidden = {}) {
  const auto is_invalid = [forbidden](char byte) {
    return byte < ' ' || byte > '~' || forbidden.contains(byte);
  };
  std::string result(text);
  std::ranges::replace_if(result, is_invalid, '?');
  return result;
}

}  // namespace ulnet::base
