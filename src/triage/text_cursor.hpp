// A cursor over plain text, with bounded lookahead and lookbehind.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace ulnet::triage {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Returns true if `c` can be part of a symbol or a number.
inline bool is_word_character(char c) {
  static constexpr auto table = [] {
    std::array<bool, 256> is_word_byte{};
    for (const char character : std::string_view("abcdefghijklmnopqrstuvwxyz_.0123456789"
                                                 "ABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
      is_word_byte[static_cast<unsigned char>(character)] = true;
    }
    return is_word_byte;
  }();
  return table[static_cast<unsigned char>(c)];
}

class TextCursor {
 public:
  TextCursor(std::string_view text, std::size_t start) : position(start), text_(text) {}

  [[nodiscard]] char peek(std::size_t distance = 0) const {
    return position + distance < text_.size() ? text_[position + distance] : '\0';
  }
  [[nodiscard]] char peek_behind(std::size_t distance = 1) const {
    return position >= distance ? text_[position - distance] : '\0';
  }
  /// Returns true if the last gap skipped or rewound contains a line break.
  [[nodiscard]] bool has_crossed_line() const { return crossed_line_; }

  bool consume(std::string_view expected) {
    for (std::size_t index = 0; index < expected.size(); ++index) {
      if (peek(index) != expected[index]) return false;
    }
    position += expected.size();
    return true;
  }

  std::string_view read_word() {
    return consume_while(text_.size(), [](char c) { return is_word_character(c); });
  }

  std::string_view read_until_gap() {
    return consume_while(max_scan_length, [](char c) { return c > ' '; });
  }

  /// A gap includes mail quote marks, because quoted lines may have been joined into one.
  TextCursor& skip_gap() {
    bool crossed = false;
    consume_while(max_scan_length, [&crossed](char c) {
      crossed |= c == '\n';
      return is_gap(c);
    });
    crossed_line_ = crossed;
    return *this;
  }

  TextCursor& rewind_gap() {
    crossed_line_ = false;
    for (std::size_t remaining = max_scan_length; remaining > 0 && is_gap(peek_behind());
         --remaining, --position) {
      crossed_line_ |= peek_behind() == '\n';
    }
    crossed_line_ |= position == 0;
    return *this;
  }

  std::string_view rewind_word() {
    const std::size_t end = position;
    while (is_word_character(peek_behind()) && end - position < max_scan_length) --position;
    return text_.substr(position, end - position);
  }

  std::optional<std::uint64_t> read_decimal() { return read_number<10>(1, 18); }
  std::optional<std::uint64_t> read_hex(std::size_t min_digits) {
    return read_number<16>(min_digits, 16);
  }

  std::size_t position;

 private:
  /// Bounds the cost of each lookahead or lookbehind, for any input.
  static constexpr std::size_t max_scan_length = 160;
  static bool is_gap(char c) { return c == ' ' || c == '\n' || c == '>'; }

  std::string_view consume_while(std::size_t max_length, auto predicate) {
    const char* const begin = text_.data() + position;
    const char* const limit = begin + std::min(max_length, text_.size() - position);
    const char* end = begin;
    while (end != limit && predicate(*end)) ++end;
    position += static_cast<std::size_t>(end - begin);
    return {begin, end};
  }

  template <unsigned base>
  std::optional<std::uint64_t> read_number(std::size_t min_digits, std::size_t max_digits) {
    std::uint64_t value = 0;
    const std::string_view digits = consume_while(max_digits, [&value](char c) {
      const bool is_letter = base == 16 && c >= 'a' && c <= 'f';
      if (!is_digit(c) && !is_letter) return false;
      value = (value * base) + static_cast<unsigned>(is_letter ? c - 'a' + 10 : c - '0');
      return true;
    });
    return digits.size() >= min_digits ? std::optional(value) : std::nullopt;
  }

  std::string_view text_;
  bool crossed_line_ = false;
};

}  // namespace ulnet::triage
