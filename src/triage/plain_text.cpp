#include "triage/plain_text.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <vector>

namespace ulnet::triage {
namespace {

struct Escape {
  std::string_view encoded;
  std::string_view decoded;
};

/// Line endings, and the escapes of quoted-printable mail, JSON, rsyslog, HTML and word processors.
constexpr auto escapes = std::to_array<Escape>({
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"=\n", ""},
    {"=\r\n", ""},
    {"=20\n", "\n"},
    {"=20\r\n", "\n"},
    {"=3D", "="},
    {"=09", " "},
    {"=C2=A0", " "},
    {"\\n", "\n"},
    {"\\r", ""},
    {"\\t", " "},
    {"\\\"", "\""},
    {"\\/", "/"},
    {"#012", "\n"},
    {"#011", " "},
    {"&lt;", "<"},
    {"&gt;", ">"},
    {"&quot;", "\""},
    {"&amp;", "&"},
    {"&nbsp;", " "},
    {"&#43;", "+"},
    {"\xe2\x80\x9c", "\""},
    {"\xe2\x80\x9d", "\""},
    {"\xe2\x80\x8b", ""},
    {"\xe2\x80\x93", "-"},
    {"\xc2\xa0", " "},
});

constexpr auto is_plain = [] {
  std::array<bool, 256> plain{};
  for (std::size_t byte = ' '; byte <= '~'; ++byte) plain[byte] = true;
  plain['\n'] = true;
  for (const Escape& escape : escapes) plain[static_cast<unsigned char>(escape.encoded[0])] = false;
  return plain;
}();

/// Returns the length of the terminal escape sequence at the start of `remaining`.
std::size_t get_terminal_escape_length(std::string_view remaining) {
  remaining = remaining.substr(0, 256);
  std::size_t last = 0;
  if (remaining.starts_with("\x1b[")) last = remaining.find_first_not_of("0123456789;:?<=>!", 2);
  if (remaining.starts_with("\x1b]")) last = remaining.find_first_of("\a\\\n");
  if (remaining.starts_with("\x1b(")) last = 2;
  return last < remaining.size() ? last + 1 : 1;
}

/// Decodes the first character or escape of `remaining` into `text`. Returns the bytes consumed.
std::size_t decode_next(std::string_view remaining, std::string& text) {
  if (remaining[0] == '\x1b') return get_terminal_escape_length(remaining);
  for (const auto& [encoded, decoded] : escapes) {
    if (encoded[0] == remaining[0] && remaining.starts_with(encoded)) {
      text += decoded;
      return encoded.size();
    }
  }
  text += remaining[0] >= ' ' && remaining[0] <= '~' ? remaining[0] : ' ';
  return 1;
}

void append_decoded(std::string_view remaining, std::string& text) {
  while (!remaining.empty()) {
    std::size_t plain_length = 0;
    while (plain_length < remaining.size() &&
           is_plain[static_cast<unsigned char>(remaining[plain_length])]) {
      ++plain_length;
    }
    text += remaining.substr(0, plain_length);
    remaining.remove_prefix(plain_length);
    if (!remaining.empty()) remaining.remove_prefix(decode_next(remaining, text));
  }
}

using Lines = std::vector<std::string_view>;

std::size_t get_quote_length(std::string_view line) {
  return line.starts_with('>') ? std::min(line.find_first_not_of("> "), line.size()) : 0;
}
std::string_view strip_quote(std::string_view line) { return line.substr(get_quote_length(line)); }
std::string_view get_line_prefix(std::string_view line) { return strip_quote(line).substr(0, 4); }

/// Returns true if the break between `line` and `next` splits an address, an offset or a bracketed
/// token.
bool is_token_split(std::string_view line, std::string_view next) {
  static const RE2 token_pattern(
      R"([0-9a-f]{16}|(\d{4}:)?\[<?[\w/:.-]+>?\]|[\w.:]+\+0x[0-9a-f]+/0x[0-9a-f]+)");
  const std::string_view head = line.substr(line.rfind(' ') + 1);
  const std::string_view tail = next.substr(0, next.find(' '));
  return !head.empty() && !tail.empty() && !RE2::FullMatch(head, token_pattern) &&
         !RE2::FullMatch(tail, token_pattern) &&
         RE2::FullMatch(std::string(head).append(tail), token_pattern);
}

/// A terminal or `fold` breaks every long line at exactly `width`. A mail client breaks between
/// words, so many of its lines are slightly shorter than `width`.
bool is_folded(const Lines& lines, std::size_t width) {
  std::size_t full_width_count = 0;
  std::size_t near_width_count = 0;
  bool has_continuation_run = false;
  for (std::size_t index = 0; index + 1 < lines.size() && full_width_count < 100; ++index) {
    if (lines[index].size() < width) {
      near_width_count += lines[index].size() + 4 > width ? 1U : 0U;
      continue;
    }
    ++full_width_count;
    if (is_token_split(lines[index], strip_quote(lines[index + 1]))) return true;
    has_continuation_run |= index > 0 && lines[index - 1].size() == width &&
                            lines[index + 1].size() == width &&
                            get_line_prefix(lines[index - 1]) != get_line_prefix(lines[index]) &&
                            get_line_prefix(lines[index - 1]) != get_line_prefix(lines[index + 1]);
  }
  return has_continuation_run && full_width_count > 2 * near_width_count;
}

void join_folded_lines(std::string& text, std::size_t start) {
  constexpr std::size_t max_terminal_width = 250;
  Lines lines;
  std::size_t width = 0;
  for (std::string_view remaining = std::string_view(text).substr(start); !remaining.empty();) {
    lines.push_back(remaining.substr(0, remaining.find('\n')));
    width = std::max(width, lines.back().size());
    if (width > max_terminal_width) return;
    remaining.remove_prefix(std::min(lines.back().size() + 1, remaining.size()));
  }
  if (!is_folded(lines, width)) return;

  // An unfolded line may also be exactly `width` long.
  static const RE2 line_start_pattern(R"(( *#\d+ | *R\w\w: |PID: ).*)");
  std::string joined;
  for (std::size_t index = 0; index < lines.size(); joined += '\n') {
    const std::string_view first = lines[index];
    const std::string_view quote_prefix = first.substr(0, get_quote_length(first));
    joined += first;
    for (++index; index < lines.size() && lines[index - 1].size() == width &&
                  get_line_prefix(lines[index]) != get_line_prefix(first) &&
                  !RE2::FullMatch(strip_quote(lines[index]), line_start_pattern);
         ++index) {
      joined +=
          lines[index].substr(lines[index].starts_with(quote_prefix) ? quote_prefix.size() : 0);
    }
  }
  text.resize(start);
  text += joined;
}

}  // namespace

void append_plain_text(std::string_view bytes, std::string& text) {
  // Reports are ASCII, so removing the NUL bytes converts UTF-16.
  std::string without_nul;
  if (bytes.contains('\0')) {
    without_nul = bytes;
    std::erase(without_nul, '\0');
    bytes = without_nul;
  }
  const std::size_t start = text.size();
  append_decoded(bytes, text);
  join_folded_lines(text, start);
}

}  // namespace ulnet::triage
