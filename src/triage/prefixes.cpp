#include "triage/prefixes.hpp"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "triage/text_cursor.hpp"

namespace ulnet::triage {
namespace {

class PrefixExtractor {
 public:
  PrefixExtractor(std::string& text, std::vector<LinePrefix>& prefixes)
      : text_(text), prefixes_(prefixes) {}

  void extract_from(std::size_t position) {
    position = parse_line_start(position);
    const char* const text = text_.c_str();
    while ((position += std::strcspn(text + position, "[:\n")) < text_.size()) {
      const char c = text[position++];
      if (c == '[') {
        position = parse_bracket(position);
      } else if (c == ':' && position > 2 && is_digit(text_[position - 2])) {
        position = parse_time_of_day(position);
      } else if (c == '\n') {
        position = parse_line_start(position);
      }
    }
  }

 private:
  // Each parse function takes the position after its delimiter, and returns the position at which
  // to continue.

  /// Mail quoting, a priority such as `<4>`, and /dev/kmsg's `4,812,99000123,-;`.
  std::size_t parse_line_start(std::size_t begin) {
    TextCursor cursor(text_, begin);
    while (cursor.peek() == '>' || cursor.peek() == ' ') ++cursor.position;
    cursor.consume("kernel:");
    const std::size_t end = blank_range(begin, cursor.position);
    if (cursor.consume("<")) {
      return cursor.read_decimal() && cursor.consume(">") ? blank_range(end, cursor.position) : end;
    }
    if (!cursor.read_decimal() || !cursor.consume(",") || !cursor.read_decimal() ||
        !cursor.consume(",")) {
      return end;
    }
    const auto microseconds = cursor.read_decimal();
    const std::size_t flags = cursor.position;
    const std::size_t semicolon = cursor.read_until_gap().find(';');
    if (!microseconds || semicolon == std::string_view::npos) return end;
    add_prefix(end, flags + semicolon + 1).timestamp.uptime =
        static_cast<double>(*microseconds) / 1e6;
    return flags + semicolon + 1;
  }

  /// `[ 12.345678]` is the uptime; `[ T123]` or `[ C4]` is the printk caller.
  std::size_t parse_bracket(std::size_t begin) {
    TextCursor cursor(text_, begin);
    const char first = cursor.skip_gap().peek();
    const std::size_t content_begin = cursor.position;
    if (first == 'T' || first == 'C') {
      ++cursor.position;
      if (!cursor.read_decimal() || !cursor.consume("]")) return begin;
      std::string caller = text_.substr(content_begin, cursor.position - content_begin);
      add_prefix(begin - 1, cursor.position).caller = std::move(caller);
      return cursor.position;
    }
    const auto seconds = cursor.read_decimal();
    if (!seconds || !cursor.consume(".")) return begin;
    const std::size_t fraction_begin = cursor.position;
    const auto microseconds = cursor.read_decimal();
    if (!microseconds || cursor.position - fraction_begin != 6 || !cursor.consume("]")) {
      return begin;
    }
    add_prefix(begin - 1, cursor.position).timestamp.uptime =
        static_cast<double>(*seconds) + (static_cast<double>(*microseconds) / 1e6);
    return cursor.position;
  }

  /// `12:34:56` in `[Mon May  6 12:34:56 2024]`, or in syslog's `May  6 12:34:56 host kernel:`.
  std::size_t parse_time_of_day(std::size_t after_colon) {
    TextCursor cursor(text_, after_colon - 3);
    std::uint64_t seconds = 0;
    for (std::size_t part = 0; part < 3; ++part) {
      const auto value = cursor.read_decimal();
      if (!value || cursor.position + 1 != after_colon + (3 * part) ||
          (part < 2 && !cursor.consume(":"))) {
        return after_colon;
      }
      seconds = (seconds * 60) + *value;
    }
    std::size_t end = cursor.position;
    std::string host;
    const bool in_brackets = cursor.read_until_gap().ends_with(']');
    // The year, the tag or the host.
    const std::string_view next = in_brackets ? "" : cursor.skip_gap().read_until_gap();
    if (in_brackets || next == "kernel:" || (next.size() == 5 && next.ends_with(']'))) {
      end = cursor.position;
    } else if (cursor.skip_gap().consume("kernel:")) {
      host = next;
      end = cursor.position;
    }
    LinePrefix& prefix = add_prefix(find_date_start(after_colon - 3), end);
    prefix.timestamp.time_of_day = static_cast<double>(seconds);
    if (!host.empty()) prefix.host = std::move(host);
    return end;
  }

  /// The date before `time` is `2024-05-06T`, or `May  6 ` optionally preceded by `[Mon `.
  [[nodiscard]] std::size_t find_date_start(std::size_t time) const {
    const auto is_name = [](std::string_view word) {
      return word.size() == 3 && word[0] >= 'A' && word[0] <= 'Z' && word[1] >= 'a';
    };
    TextCursor cursor(text_, time);
    std::size_t begin = time;
    if (time >= 11 && cursor.peek_behind(4) == '-' && cursor.peek_behind(7) == '-') {
      begin = time - 11;
    } else if (cursor.rewind_gap().rewind_word().size() <= 2 &&
               is_name(cursor.rewind_gap().rewind_word())) {
      begin = cursor.position;
      if (is_name(cursor.rewind_gap().rewind_word()) && cursor.peek_behind() == '[') {
        begin = cursor.position;
      }
    }
    return begin - (TextCursor(text_, begin).peek_behind() == '[' ? 1 : 0);
  }

  std::size_t blank_range(std::size_t begin, std::size_t end) {
    std::fill(&text_[begin], &text_[end], ' ');
    return end;
  }

  /// Adjacent ranges are merged into one LinePrefix.
  LinePrefix& add_prefix(std::size_t begin, std::size_t end) {
    blank_range(begin, end);
    if (prefixes_.empty() || begin > prefixes_.back().end + 1) prefixes_.emplace_back();
    prefixes_.back().end = end;
    return prefixes_.back();
  }

  std::string& text_;
  std::vector<LinePrefix>& prefixes_;
};

}  // namespace

void extract_prefixes(std::string& text, std::size_t start, std::vector<LinePrefix>& prefixes) {
  PrefixExtractor(text, prefixes).extract_from(start);
}

}  // namespace ulnet::triage
