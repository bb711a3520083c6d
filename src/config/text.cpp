#include "config/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <format>

namespace ulnet::config {
namespace {

/// Characters that editors and web pages insert, and their ASCII replacements.
constexpr auto replacements =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"\ufeff", ""},
                                                                  {"\x1a", ""},
                                                                  {"\u00a0", " "},
                                                                  {"\u201c", "\""},
                                                                  {"\u201d", "\""},
                                                                  {"\u2018", "'"},
                                                                  {"\u2019", "'"}});

Result<std::string> decode_utf16(std::string bytes) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char* input = bytes.data();
  char* output = text.data();
  std::size_t input_bytes_left = bytes.size();
  std::size_t output_bytes_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &input, &input_bytes_left, &output, &output_bytes_left);
  iconv_close(converter);
  if (input_bytes_left > 0) {
    return fail(
        Errc::invalid_argument,
        std::format("the file has a UTF-16 byte order mark, but invalid UTF-16 at offset {}",
                    bytes.size() - input_bytes_left));
  }
  text.resize(text.size() - output_bytes_left);
  return text;
}

}  // namespace

Result<std::string> to_plain_text(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return decode_utf16(std::string(bytes)).and_then(to_plain_text);
  }
  if (bytes.contains('\0')) {
    return fail(Errc::invalid_argument, "the file is not text: it contains a NUL byte");
  }
  std::string text;
  text.reserve(bytes.size() + 1);
  const auto end_line = [&text] {
    text.erase(text.find_last_not_of(" \t") + 1);
    text += '\n';
  };
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    const char byte = bytes[index];
    if ((byte >= ' ' && byte <= '~') || byte == '\t') {
      text += byte;
    } else if (byte == '\n') {
      end_line();
    } else if (byte == '\r') {
      if (bytes.substr(index + 1, 1) != "\n") end_line();
    } else {
      const auto* const replacement = std::ranges::find_if(replacements, [&](const auto& entry) {
        return bytes.substr(index).starts_with(entry.first);
      });
      text += replacement != replacements.end() ? replacement->second : "?";
      if (replacement != replacements.end()) index += replacement->first.size() - 1;
    }
  }
  end_line();
  return text;
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::string_view strip_comment(std::string_view line) {
  return trim(line.substr(0, line.find('#')));
}

std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view prefix = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(prefix.size() + 1, text.size()));
  return prefix;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t index = 0; index <= text.size(); ++index) {
    if (index == text.size() || (depth <= 0 && separators.contains(text[index]))) {
      const std::string_view part = trim(text.substr(start, index - start));
      if (!part.empty()) parts.push_back(part);
      start = index + 1;
    } else if (text[index] == '(' || text[index] == '[') {
      ++depth;
    } else if (text[index] == ')' || text[index] == ']') {
      --depth;
    }
  }
  return parts;
}

}  // namespace ulnet::config
