// The values of the tests of `lfs find`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <ulnet/fs/attributes.hpp>
#include <utility>
#include <vector>

#include "cli/callers/caller.hpp"

namespace ulnet::cli {

/// The numbers from `min` to `max`. Wide enough for any size or time, with no overflow.
struct Interval {
  __extension__ using Number = __int128;
  static constexpr Number infinity = Number{1} << 100U;

  [[nodiscard]] bool contains(Number number) const { return number >= min && number <= max; }
  [[nodiscard]] bool contains(fs::Timestamp time) const {
    return contains(time.time_since_epoch().count());
  }

  Number min = -infinity;
  Number max = infinity;
};

// `+N` means more than N, and `-N` less than N. A value is first rounded up to the unit of N.

Result<Interval> parse_count_interval(std::string_view text);
/// Without a suffix, the unit is `default_unit_bytes`.
Result<Interval> parse_size_interval(std::string_view text, std::uint64_t default_unit_bytes);
/// Parses an age such as `+7` days or `-1h30m`, and returns the times that have it at `now`.
Result<Interval> parse_age_interval(std::string_view text, fs::Timestamp now);

/// Parses `@SECONDS`, or a date and a time in the time zone of `caller`.
Result<fs::Timestamp> parse_date(const std::string& text, Caller& caller, fs::Timestamp now);
/// Parses a list such as `0,2-5,lustre-OST0007`. `kind` is `OST` or `MDT`.
Result<std::vector<Interval>> parse_targets(std::string_view text, std::string_view kind);
/// Parses an octal mode, or a symbolic one such as `u+rw,go=r`.
Result<std::uint32_t> parse_permissions(std::string_view text);
/// Parses a list such as `raid0,released`, and returns its fs::pattern bits.
Result<std::uint32_t> parse_patterns(std::string_view text);

}  // namespace ulnet::cli
