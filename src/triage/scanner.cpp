#include "triage/scanner.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "triage/collector.hpp"
#include "triage/plain_text.hpp"
#include "triage/prefixes.hpp"
#include "triage/text_cursor.hpp"

namespace ulnet::triage {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t block_bytes = std::size_t{256} << 10U;
constexpr std::size_t max_symbol_length = 128;

/// Returns the number in `x0`, `R08` or `GPR04`, or the instruction encoding of a name such as
/// `RAX`.
std::optional<unsigned> parse_register_number(std::string_view name) {
  constexpr std::array x86{"RAX"sv, "RCX"sv, "RDX"sv, "RBX"sv, "RSP"sv, "RBP"sv, "RSI"sv, "RDI"sv};
  name.remove_prefix(name.starts_with("GPR") ? 2 : 0);
  if (name.size() < 2 || name.size() > 3) return std::nullopt;
  if (!is_digit(name[1])) {
    const auto* const entry = std::ranges::find_if(x86, [name](std::string_view candidate) {
      return name.size() == 3 && candidate[2] == name[2] && candidate[1] == name[1] &&
             candidate[0] == name[0];
    });
    return entry == x86.end() ? std::nullopt : std::optional<unsigned>(entry - x86.begin());
  }
  TextCursor digits(name, 1);
  const auto number = digits.read_decimal();
  return number && digits.position == name.size() && *number < 32 ? std::optional<unsigned>(*number)
                                                                  : std::nullopt;
}

/// A number may follow the keyword without a space, as in `CPU56:` and the task state `D12480`.
std::string_view get_keyword(std::string_view word) {
  if (word.starts_with("CPU")) return "CPU";
  return word.size() == 6 && is_digit(word[1]) ? word.substr(0, 1) : word;
}

class Scanner {
 public:
  /// Scans `bytes`. Unless `is_last`, defers the tail that needs lookahead into the next block.
  void scan_block(std::string_view bytes, bool is_last) {
    const std::size_t new_text_begin = text_.size();
    append_plain_text(bytes, text_);
    if (is_last) text_ += '\n';
    extract_prefixes(text_, new_text_begin, prefixes_);

    const std::size_t stop =
        text_.size() - (is_last ? 0 : std::min(text_.size(), 2 * max_match_distance));
    auto prefix = prefixes_.begin();
    for (; prefix != prefixes_.end() && prefix->end <= stop; ++prefix) {
      scan_words(prefix->end);
      context_.timestamp = prefix->timestamp;
      context_.timestamp_offset = discarded_bytes_ + prefix->end;
      if (!prefix->host.empty()) context_.host = prefix->host;
      if (!prefix->caller.empty()) context_.caller = prefix->caller;
    }
    scan_words(stop);

    const std::size_t discard_length = stop - std::min(stop, max_match_distance);
    text_.erase(0, discard_length);
    discarded_bytes_ += discard_length;
    position_ -= discard_length;
    prefixes_.erase(prefixes_.begin(), prefix);
    for (LinePrefix& pending_prefix : prefixes_) pending_prefix.end -= discard_length;
  }

  Dump finish() { return collector_.finish(); }

 private:
  void scan_words(std::size_t stop) {
    const char* const text = text_.data();
    std::size_t position = position_;
    // Prefixes were overwritten with spaces, which are skipped eight at a time.
    constexpr std::string_view blank = "        ";
    while (position < stop) {
      if (is_word_character(text[position])) {
        position = scan_word(position);
      } else {
        const bool is_blank = position + blank.size() <= stop &&
                              std::memcmp(text + position, blank.data(), blank.size()) == 0;
        position += is_blank ? blank.size() : 1;
      }
    }
    position_ = position;
  }

  // Each scan function takes the start of a token, and returns the position at which to continue.

  std::size_t scan_word(std::size_t begin) {
    TextCursor cursor(text_, begin);
    const std::string_view word = cursor.read_word();
    const char next = cursor.peek();
    context_.offset = discarded_bytes_ + begin;
    if (is_digit(word[0])) {
      const bool may_be_frame = word.starts_with("0x") && cursor.skip_gap().consume("in");
      return may_be_frame ? scan_pattern("0x", begin, begin + word.size()) : begin + word.size();
    }
    if (next == '+') return scan_frame_with_offset(word, begin);
    if (word[0] == 'R' || word[0] == 'x' || word[0] == 'X' || word[0] == 'G') {
      if (const auto number = parse_register_number(word)) {
        return scan_registers(word, *number, cursor);
      }
    }
    if (word == "at") return scan_frame_with_address(begin);
    if ((next == '\n' || next == ' ') && collector_.is_frame_expected()) {
      scan_bare_frame(word, begin);
    }
    return scan_pattern(get_keyword(word), begin, cursor.position);
  }

  std::size_t scan_pattern(std::string_view keyword, std::size_t begin, std::size_t end) {
    const auto match = find_match(keyword, text_, begin);
    if (!match) return end;
    collector_.handle_match(*match);
    // These patterns end with lookahead into the next token, so that text is scanned again.
    const bool has_lookahead =
        match->type == MatchType::cpu_label || match->kind == ReportKind::ulnet_stall;
    return has_lookahead ? end : std::max(end, begin + match->matched_text.size());
  }

  std::size_t scan_registers(std::string_view name, unsigned number, TextCursor cursor) {
    std::size_t end = cursor.position;
    if (!cursor.skip_gap().consume(":")) return end;
    // A ppc64 line holds several registers.
    for (const unsigned last = name[0] == 'G' ? 31 : number; number <= last; ++number) {
      const auto value = cursor.skip_gap().read_hex(16);
      if (!value) break;
      collector_.add_register_value(number, *value, name[0] == 'R' && !is_digit(name[1]));
      end = cursor.position;
    }
    return end;
  }

  /// `name+0x1f/0x40 [module]`, or with `bt -s`, `name+31 at ADDRESS`.
  std::size_t scan_frame_with_offset(std::string_view symbol, std::size_t begin) {
    TextCursor cursor(text_, begin + symbol.size() + 1);
    const std::size_t end = cursor.position;
    const bool in_hex = cursor.consume("0x");
    const auto offset = in_hex ? cursor.read_hex(1) : cursor.read_decimal();
    if (!offset) return end;
    const bool has_size = cursor.consume("/0x") && cursor.read_hex(1);
    if (TextCursor lookahead = cursor; !has_size && lookahead.skip_gap().consume("at")) {
      return scan_frame_address(symbol, lookahead, end);
    }
    const TextCursor before = TextCursor(text_, begin).rewind_gap();
    const bool is_frame_context =
        before.peek_behind() == ']' || before.has_crossed_line() || before.peek_behind() == '?';
    if (!in_hex || (!has_size && !is_frame_context) || is_symbol_reference(before)) return end;
    return emit_frame(symbol, begin, cursor, {.position = static_cast<std::uint32_t>(*offset)});
  }

  /// Detects a symbol that is not a frame, as in `caller is name+0x1/0x2` or a list of held locks.
  static bool is_symbol_reference(TextCursor before) {
    if (before.peek_behind() == ']' && before.peek_behind(2) == '>') {
      before.position -= 2;
      before.rewind_word();
      before.position -= std::min<std::size_t>(before.position, 2);
      before.rewind_gap();
    }
    if (before.peek_behind() == ':') --before.position;
    const std::string_view word = before.rewind_word();
    return word == "at" || word == "is";
  }

  /// Parses crash's `#3 [STACK] name at ADDRESS [module]`. `begin` is the position of `at`.
  std::size_t scan_frame_with_address(std::size_t begin) {
    TextCursor before = TextCursor(text_, begin).rewind_gap();
    const std::string_view symbol = before.rewind_word();
    bool is_frame_context = before.rewind_gap().has_crossed_line();
    if (before.peek_behind() == ']') {
      --before.position;
      const std::string_view stack = before.rewind_word();
      is_frame_context |= TextCursor(stack, 0).read_hex(8) && !stack.contains('.');
    }
    if (!is_frame_context || symbol.empty() || is_digit(symbol[0])) return begin + 2;
    return scan_frame_address(symbol, TextCursor(text_, begin + 2), begin + 2);
  }

  std::size_t scan_frame_address(std::string_view symbol, TextCursor cursor,
                                 std::size_t fallback_position) {
    const auto address = cursor.skip_gap().read_hex(8);
    if (!address) return fallback_position;
    return emit_frame(symbol, static_cast<std::size_t>(symbol.data() - text_.data()), cursor,
                      {.position = static_cast<std::uint32_t>(*address), .absolute = true});
  }

  /// Parses a name alone on its line, as in manually shortened traces, or `name (file.c:12)`, as
  /// decode_stacktrace.sh prints it.
  void scan_bare_frame(std::string_view symbol, std::size_t begin) {
    const TextCursor before = TextCursor(text_, begin).rewind_gap();
    const bool is_frame_context =
        before.has_crossed_line() || before.peek_behind() == ']' || before.peek_behind() == '?';
    if (!is_frame_context ||
        (!symbol.contains('_') && symbol != "schedule" && symbol != "kthread")) {
      return;
    }
    const TextCursor after(text_, begin + symbol.size());
    TextCursor lookahead = after;
    const bool ends_line = lookahead.skip_gap().has_crossed_line() && !lookahead.consume("at ");
    const std::string_view next = lookahead.read_until_gap();
    const bool has_source = next.starts_with('(') && next.contains(':');
    lookahead = after;
    if (ends_line || has_source || !read_module(lookahead).empty()) {
      emit_frame(symbol, begin, after, {});
    }
  }

  static std::string_view read_module(TextCursor& cursor) {
    TextCursor lookahead = cursor;
    if (!lookahead.skip_gap().consume("[") || lookahead.peek() < 'a' ||
        TextCursor(lookahead).read_hex(8)) {
      return {};
    }
    const std::string_view module = lookahead.read_word();
    if (!lookahead.consume("]") || module.size() > max_symbol_length || module == "inline") {
      return {};
    }
    cursor = lookahead;
    return module;
  }

  std::size_t emit_frame(std::string_view symbol, std::size_t begin, TextCursor after,
                         Frame frame) {
    if (symbol.size() > max_symbol_length || symbol.size() < 2) return after.position;
    const std::string_view module = read_module(after);
    const TextCursor before = TextCursor(text_, begin).rewind_gap();
    const bool has_question_mark =
        before.peek_behind() == '?' && !is_word_character(before.peek_behind(2));
    frame.reliable = !has_question_mark && !TextCursor(after).skip_gap().consume("(unreliable)");
    collector_.add_kernel_frame(symbol, module, frame);
    return after.position;
  }

  std::string text_;
  std::vector<LinePrefix> prefixes_;
  std::size_t position_ = 0;
  std::uint64_t discarded_bytes_ = 0;

  Collector::Context context_;
  Collector collector_{context_};
};

bool is_compressed(std::string_view start) {
  constexpr std::array magic{"\x1f\x8b\x08"sv, "\xfd\x37zXZ"sv, "\x28\xb5\x2f\xfd"sv, "BZh9"sv};
  return std::ranges::any_of(
      magic, [&](std::string_view signature) { return start.starts_with(signature); });
}

}  // namespace

Result<Dump> scan_file(std::FILE* file) {
  Scanner scanner;
  std::string bytes(block_bytes, '\0');
  std::size_t buffered_bytes = 0;
  for (bool is_first = true, is_last = false; !is_last; is_first = false) {
    buffered_bytes += std::fread(&bytes[buffered_bytes], 1, bytes.size() - buffered_bytes, file);
    if (std::ferror(file) != 0) return fail(Errc::system, std::generic_category().message(errno));
    if (is_first && is_compressed(bytes)) {
      return fail(Errc::invalid_argument,
                  "the input is compressed: pipe it through zcat, xzcat, zstdcat or bzcat");
    }
    is_last = buffered_bytes < bytes.size();
    const std::size_t complete_line_bytes = is_last ? 0 : bytes.rfind('\n') + 1;
    const std::size_t consumed_bytes =
        complete_line_bytes != 0 ? complete_line_bytes : buffered_bytes;
    scanner.scan_block(std::string_view(bytes).substr(0, consumed_bytes), is_last);
    buffered_bytes -= consumed_bytes;
    std::char_traits<char>::move(bytes.data(), &bytes[consumed_bytes], buffered_bytes);
  }
  return scanner.finish();
}

}  // namespace ulnet::triage
