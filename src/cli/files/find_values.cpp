#include "cli/files/find_values.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <ctime>
#include <format>
#include <ranges>
#include <ulnet/fs/layout.hpp>

#include "cli/program/values.hpp"

namespace ulnet::cli {
namespace {

constexpr std::int64_t day_seconds = std::int64_t{24} * 3600;

std::unexpected<Error> fail_to_parse(std::string_view text, std::string_view expected) {
  return fail(Errc::invalid_argument, std::format("{:?} is not {}", text, expected));
}

/// Removes a leading `+` or `-` from `text`, and returns 1, -1 or 0.
int take_sign(std::string_view& text) {
  if (!text.starts_with('+') && !text.starts_with('-')) return 0;
  const int sign = text.front() == '+' ? 1 : -1;
  text.remove_prefix(1);
  return sign;
}

std::optional<std::uint64_t> take_unsigned(std::string_view& text, int base = 10) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc{}) return std::nullopt;
  text = {end, text.end()};
  return number;
}

Interval make_interval(int sign, Interval::Number limit, Interval::Number unit) {
  if (sign > 0) return {.min = limit + 1};
  if (sign < 0) return {.max = limit - unit};
  return {.min = limit - unit + 1, .max = limit};
}

std::optional<std::uint64_t> get_size_unit(std::string suffix) {
  for (char& character : suffix) character = static_cast<char>(std::tolower(character));
  if (suffix == "c") return 1;
  if (suffix == "b") return S_BLKSIZE;
  const std::size_t power = std::string_view("kmgtpe").find(suffix.front());
  suffix.erase(0, 1);
  if (power == std::string::npos || !std::string_view("ib").contains(suffix)) return std::nullopt;
  return std::uint64_t{1} << (10 * (power + 1));
}

std::optional<std::int64_t> get_age_unit(char suffix) {
  constexpr std::array<std::int64_t, 6> units{
      1, 60, 3600, day_seconds, 7 * day_seconds, 365 * day_seconds};
  const std::size_t index = std::string_view("smhdwy").find(suffix);
  return index == std::string_view::npos ? std::nullopt : std::optional(units.at(index));
}

std::optional<Interval> parse_target(std::string_view text, std::string_view kind) {
  if (const std::size_t position = text.rfind(kind); position != std::string_view::npos) {
    text.remove_prefix(position + kind.size());
    const auto index = take_unsigned(text, 16);
    if (!index || !(text.empty() || text == "_UUID")) return std::nullopt;
    return Interval{*index, *index};
  }
  const bool is_hexadecimal = text.starts_with("0x");
  if (is_hexadecimal) text.remove_prefix(2);
  const auto first = take_unsigned(text, is_hexadecimal ? 16 : 10);
  const int sign = take_sign(text);
  const auto last = sign < 0 ? take_unsigned(text) : first;
  if (!first || !last || *last < *first || sign > 0 || !text.empty()) return std::nullopt;
  return Interval{*first, *last};
}

/// Returns the union of the `bits` of the leading `letters` of `text`, which it removes.
std::uint32_t take_mode_bits(std::string_view& text, std::string_view letters,
                             std::initializer_list<std::uint32_t> bits) {
  std::uint32_t mode = 0;
  for (; !text.empty() && letters.contains(text.front()); text.remove_prefix(1)) {
    mode |= bits.begin()[letters.find(text.front())];
  }
  return mode;
}

/// Applies a clause such as `go+r-w` to `mode`. Returns false if it is invalid.
bool apply_mode_clause(std::string_view clause, std::uint32_t& mode) {
  std::uint32_t classes = take_mode_bits(clause, "ugoa", {04700, 02070, 01007, 07777});
  if (classes == 0) classes = ALLPERMS;
  if (clause.empty()) return false;
  while (!clause.empty()) {
    const char operation = clause.front();
    if (!std::string_view("+-=").contains(operation)) return false;
    clause.remove_prefix(1);
    const std::uint32_t bits = take_mode_bits(clause, "rwxst", {0444, 0222, 0111, 06000, 01000});
    if (operation == '=') mode &= ~classes;
    mode = operation == '-' ? mode & ~(bits & classes) : mode | (bits & classes);
  }
  return true;
}

}  // namespace

Result<Interval> parse_count_interval(std::string_view text) {
  std::string_view rest = text;
  const int sign = take_sign(rest);
  const auto count = take_unsigned(rest);
  if (!count || !rest.empty()) return fail_to_parse(text, "a number such as 4, +4 or -4");
  return make_interval(sign, *count, 1);
}

Result<Interval> parse_size_interval(std::string_view text, std::uint64_t default_unit_bytes) {
  std::string_view rest = text;
  const int sign = take_sign(rest);
  const auto count = take_unsigned(rest);
  double fraction = 0;
  if (rest.starts_with('.')) {
    rest = {std::from_chars(rest.begin(), rest.end(), fraction, std::chars_format::fixed).ptr,
            rest.end()};
  }
  const auto unit = rest.empty() ? default_unit_bytes : get_size_unit(std::string(rest));
  if (!count || !unit || *count > UINT64_MAX / *unit) {
    return fail_to_parse(text, "a size such as 100c, +4k or -1.5G");
  }
  const auto fraction_bytes = static_cast<std::uint64_t>(fraction * static_cast<double>(*unit));
  return make_interval(sign, (Interval::Number{*count} * *unit) + fraction_bytes, *unit);
}

Result<Interval> parse_age_interval(std::string_view text, fs::Timestamp now) {
  std::string_view rest = text;
  const int sign = take_sign(rest);
  Interval::Number time = now.time_since_epoch().count();
  std::int64_t smallest_unit = day_seconds;
  while (const auto count = take_unsigned(rest)) {
    const auto unit = get_age_unit(rest.empty() ? 'd' : rest.front());
    if (!unit) break;
    time -= Interval::Number{*count} * *unit;
    smallest_unit = std::min(smallest_unit, *unit);
    if (rest.size() <= 1) return make_interval(-sign, time, smallest_unit);
    rest.remove_prefix(1);
  }
  return fail_to_parse(text, "an age such as 7 (days), +2w or -1h30m");
}

Result<fs::Timestamp> parse_date(const std::string& text, Caller& caller, fs::Timestamp now) {
  std::int64_t seconds = 0;
  const std::string_view digits = std::string_view(text).substr(text.starts_with('@') ? 1 : 0);
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), seconds);
  if (error == std::errc{} && end == digits.end()) {
    return fs::Timestamp(std::chrono::seconds(seconds));
  }
  for (const char* const format : {"%F %T", "%FT%T", "%F %R", "%F", "%T", "%R"}) {
    std::tm fields = caller.to_local_time(now);
    fields.tm_hour = fields.tm_min = fields.tm_sec = 0;
    const char* const rest = strptime(text.c_str(), format, &fields);
    if (rest == nullptr || *rest != '\0') continue;
    // mktime() would use the zone of the daemon. The second pass corrects for a change of offset.
    const fs::Timestamp as_utc{std::chrono::seconds(timegm(&fields))};
    fs::Timestamp time = as_utc;
    for (int pass = 0; pass < 2; ++pass) {
      time = as_utc - std::chrono::seconds(caller.to_local_time(time).tm_gmtoff);
    }
    return time;
  }
  return fail_to_parse(text, "a time such as '2026-01-31 23:59:59', 23:59 or @1800000000");
}

Result<std::vector<Interval>> parse_targets(std::string_view text, std::string_view kind) {
  std::vector<Interval> targets;
  for (const auto item : text | std::views::split(',')) {
    const auto target = parse_target(std::string_view(item), kind);
    if (!target) {
      targets.clear();
      break;
    }
    targets.push_back(*target);
  }
  if (!targets.empty()) return targets;
  return fail_to_parse(text, std::format("a list such as 0,2-5,{}0007", kind));
}

Result<std::uint32_t> parse_permissions(std::string_view text) {
  std::string_view rest = text;
  if (const auto octal = take_unsigned(rest, 8); octal && rest.empty() && *octal <= ALLPERMS) {
    return static_cast<std::uint32_t>(*octal);
  }
  std::uint32_t mode = 0;
  bool is_valid = !text.empty();
  for (const auto clause : text | std::views::split(',')) {
    is_valid &= apply_mode_clause(std::string_view(clause), mode);
  }
  if (!is_valid) return fail_to_parse(text, "a mode such as 644 or u+rw,go=r");
  return mode;
}

Result<std::uint32_t> parse_patterns(std::string_view text) {
  const auto parse_pattern =
      make_choice_parser<std::uint64_t>({{"raid0", fs::pattern::raid0},
                                         {"mdt", fs::pattern::mdt},
                                         {"overstriped", fs::pattern::overstriped},
                                         {"overstriping", fs::pattern::overstriped},
                                         {"parity", fs::pattern::parity},
                                         {"compress", fs::pattern::compressed},
                                         {"hole", fs::pattern::hole},
                                         {"released", fs::pattern::released}});
  return make_list_parser(parse_pattern)(text).transform([](const NumberList& patterns) {
    return static_cast<std::uint32_t>(std::ranges::fold_left(patterns, 0UL, std::bit_or{}));
  });
}

}  // namespace ulnet::cli
