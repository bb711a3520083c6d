#include "cli/files/json_writer.hpp"

#include <algorithm>
#include <format>
#include <iterator>
#include <utility>

#include "cli/files/quoting.hpp"

namespace ulnet::cli {
namespace {

/// Also escapes what JSON allows but a terminal would interpret: DEL and the C1 controls.
void append_json_character(std::string& output, std::string_view character) {
  const auto last_byte = static_cast<unsigned char>(character.back());
  const bool is_control =
      last_byte < 0x20 || last_byte == 0x7f || (character.front() == '\xc2' && last_byte < 0xa0);
  if (is_control) {
    std::format_to(std::back_inserter(output), "\\u{:04x}", last_byte);
    return;
  }
  if (last_byte == '"' || last_byte == '\\') output += '\\';
  output += character;
}

}  // namespace

void JsonWriter::add(std::string_view key, std::string_view text) {
  add_literal(key, "\"");
  bool is_valid = true;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t length = get_utf8_length(rest);
    is_valid &= length > 0;
    append_json_character(output_, length > 0 ? rest.substr(0, length) : "\ufffd");
    rest.remove_prefix(std::max(length, 1UZ));
  }
  output_ += '"';
  if (is_valid) return;
  add_literal(std::string(key) + "_hex", "\"");
  for (const char byte : text) {
    std::format_to(std::back_inserter(output_), "{:02x}", static_cast<unsigned char>(byte));
  }
  output_ += '"';
}

JsonWriter JsonWriter::add_object(std::string_view key) {
  add_literal(key, "");
  return {output_, '{', '}'};
}

JsonWriter JsonWriter::add_array(std::string_view key) {
  add_literal(key, "");
  return {output_, '[', ']'};
}

void JsonWriter::add_literal(std::string_view key, std::string_view literal) {
  if (!std::exchange(is_empty_, false)) output_ += ", ";
  if (!key.empty()) output_.append("\"").append(key).append("\": ");
  output_ += literal;
}

}  // namespace ulnet::cli
