// The format strings of `stat`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <variant>
#include <vector>

namespace ulnet::cli {

struct StatNumber {
  enum class Notation : std::uint8_t { decimal, octal, hexadecimal, seconds };
  std::uint64_t value = 0;
  Notation notation = Notation::decimal;
};
using StatValue = std::variant<std::string, StatNumber>;

/// Literal text, and then a directive such as `%-10s`.
struct StatDirective {
  /// Returns `value` with the width and the precision applied.
  [[nodiscard]] std::string format(const StatValue& value) const;

  std::string literal;
  /// For example `s` or `Hr`. Empty if the format ends after `literal`.
  std::string name{};
  std::string flags{};
  std::size_t width = 0;
  std::optional<std::size_t> precision{};
};
using StatFormat = std::vector<StatDirective>;

/// With `has_escapes`, interprets backslashes, as `stat --printf` does.
Result<StatFormat> parse_stat_format(std::string_view text, bool has_escapes);

}  // namespace ulnet::cli
