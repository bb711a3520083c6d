// Parsers for option values, for use with Flags::add_option().
#pragma once

#include <cstdint>
#include <format>
#include <functional>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>
#include <utility>
#include <vector>

namespace ulnet::cli {

using NumberParser = std::function<Result<std::uint64_t>(std::string_view)>;
using NumberList = std::vector<std::uint64_t>;
using ListParser = std::function<Result<NumberList>(std::string_view)>;

NumberParser make_integer_parser(std::uint64_t min_value, std::uint64_t max_value);
/// Parses a byte count with an optional binary suffix K, M, G or T, and optional `iB` or `B`.
NumberParser make_size_parser(std::uint64_t min_value, std::uint64_t max_value);
/// Parses one or more items with `parse_item`, as in `4K,64K,1M`.
ListParser make_list_parser(NumberParser parse_item, char separator = ',');
/// Parses a positive, possibly fractional number of seconds.
Result<Duration> parse_seconds(std::string_view text);

/// The inverse of parse_seconds(), for `Flags::Option::default_value`.
std::string format_seconds_value(Duration duration);
/// The inverse of make_size_parser(): `4096` becomes `4K`.
std::string format_size_value(std::uint64_t bytes);

inline Result<std::string> parse_string(const std::string& text) { return text; }

template <class T>
auto make_choice_parser(std::vector<std::pair<std::string, T>> choices) {
  return [choices = std::move(choices)](std::string_view text) -> Result<T> {
    std::string names;
    for (const auto& [name, value] : choices) {
      if (name == text) return value;
      names += (names.empty() ? "" : ", ") + name;
    }
    return fail(Errc::invalid_argument, std::format("must be one of {}, got {:?}", names, text));
  };
}

}  // namespace ulnet::cli
