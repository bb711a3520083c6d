#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <charconv>
#include <format>
#include <set>

#include "base/text.hpp"
#include "config/text.hpp"
#include "triage/known_bugs.hpp"
#include "triage/text_cursor.hpp"

namespace ulnet::triage {
namespace {

std::unexpected<Error> fail_invalid(std::string message) {
  return fail(Errc::invalid_argument, std::move(message));
}

std::string to_lower_case(std::string_view text) { return boost::to_lower_copy(std::string(text)); }

/// Each name in `text` must be in `allowed` or, if `allowed` is empty, be a valid function name.
Result<void> parse_alternatives(std::string_view text, KnownBug::Alternatives& alternatives,
                                std::span<const std::string_view> allowed = {}) {
  for (const std::string_view name : config::split(text, "|")) {
    if (!allowed.empty() && !std::ranges::contains(allowed, name)) {
      return fail_invalid(std::format("{:?} is not one of {}", name, base::join(allowed, ", ")));
    }
    const auto is_name_character = [](char c) {
      return (is_word_character(c) && c != '.') || c == ':';
    };
    if (allowed.empty() && !std::ranges::all_of(name, is_name_character)) {
      return fail_invalid(std::format(
          "{:?} is not a valid function name: omit any offset, module or suffix", name));
    }
    alternatives.emplace_back(name);
  }
  return {};
}

Result<void> set_field(KnownBug& bug, std::string_view key, std::string_view value) {
  constexpr auto string_fields =
      std::to_array<std::pair<std::string_view, std::string KnownBug::*>>({
          {"summary", &KnownBug::summary},
          {"fixed", &KnownBug::fixed},
          {"backport", &KnownBug::backport},
          {"commit", &KnownBug::commit},
          {"comm", &KnownBug::comm},
          {"assertion", &KnownBug::assertion},
      });
  for (const auto& [name, field] : string_fields) {
    if (name != key) continue;
    bug.*field = value;
    return {};
  }
  if (key == "kind") return parse_alternatives(to_lower_case(value), bug.kind, report_kind_names);
  if (key == "lock") return parse_alternatives(to_lower_case(value), bug.lock, lock_type_names);
  if (key == "function") return parse_alternatives(value, bug.function);
  if (key == "stack") {
    for (const std::string_view frame : config::split(value, ",")) {
      if (auto result = parse_alternatives(frame, bug.stack.emplace_back()); !result) return result;
    }
    return {};
  }
  if (key == "tasks") {
    const auto [end, error] = std::from_chars(value.begin(), value.end(), bug.min_task_count);
    if (error == std::errc{} && end == value.end() && bug.min_task_count > 0) return {};
    return fail_invalid(std::format("tasks must be a positive integer, got {:?}", value));
  }
  return fail_invalid(
      std::format("unknown key {:?}: use summary, fixed, backport, commit, kind, "
                  "function, stack, assertion, comm, lock or tasks",
                  key));
}

Result<void> parse_setting(std::string_view line, KnownBug& bug, std::set<std::string>& seen_keys) {
  if (line.find_first_of("=:") == std::string_view::npos) {
    return fail_invalid(std::format("expected [TICKET] or key = value, got {:?}", line));
  }
  const std::string key = to_lower_case(config::trim(config::take_until(line, "=:")));
  std::string_view value = config::trim(line);
  if (value.size() > 1 && (value[0] == '"' || value[0] == '\'') && value.back() == value[0]) {
    value = value.substr(1, value.size() - 2);
  }
  if (!seen_keys.insert(key).second) return fail_invalid(std::format("duplicate key {:?}", key));
  return set_field(bug, key, value);
}

}  // namespace

std::string_view get_built_in_known_bugs() {
  return
#include <known_bugs.inc>
      ;
}

Result<std::vector<KnownBug>> parse_known_bugs(std::string_view file, std::string_view bytes) {
  const auto text = config::to_plain_text(bytes);
  if (!text) return fail_invalid(std::format("{}: {}", file, text.error().message));
  std::vector<KnownBug> bugs;
  std::set<std::string> seen_keys;
  std::string_view remaining = *text;
  for (std::size_t line_number = 1; !remaining.empty(); ++line_number) {
    const std::string_view line = config::strip_comment(config::take_until(remaining, "\n"));
    if (line.empty() || line.starts_with(';')) continue;
    if (line.starts_with('[') && line.ends_with(']')) {
      bugs.emplace_back().ticket = config::trim(line.substr(1, line.size() - 2));
      seen_keys.clear();
      continue;
    }
    const auto result = bugs.empty() ? fail_invalid("expected a [TICKET] line before the first key")
                                     : parse_setting(line, bugs.back(), seen_keys);
    if (!result) {
      return fail_invalid(std::format("{}:{}: {}", file, line_number, result.error().message));
    }
  }
  for (const KnownBug& bug : bugs) {
    if (bug.function.empty() && bug.stack.empty() && bug.assertion.empty()) {
      return fail_invalid(
          std::format("{}: [{}] needs a function, stack or assertion key", file, bug.ticket));
    }
  }
  return bugs;
}

}  // namespace ulnet::triage
