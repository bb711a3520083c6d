#include "config/document.hpp"

#include <algorithm>
#include <format>

namespace ulnet::config {
namespace {

bool is_plain_scalar(std::string_view text) {
  const auto is_alnum = [](unsigned char character) { return std::isalnum(character) != 0; };
  const auto is_safe = [&](char character) {
    return is_alnum(static_cast<unsigned char>(character)) ||
           std::string_view("._-:@").contains(character);
  };
  return !text.empty() && is_alnum(static_cast<unsigned char>(text.front())) &&
         text.back() != ':' && std::ranges::all_of(text, is_safe);
}

/// Returns `text` as a double-quoted YAML scalar. YAML has no `\u{1b}` or `\x{ff}`, which "{:?}"
/// writes, so those become fixed-width escapes.
std::string quote_scalar(std::string_view text) {
  const std::string escaped = std::format("{:?}", text);
  std::string quoted;
  for (std::string_view rest = escaped; !rest.empty();) {
    if (rest.starts_with("\\u{") || rest.starts_with("\\x{")) {
      const std::string_view digits = rest.substr(3, rest.find('}') - 3);
      if (digits.size() <= 2) {
        quoted += std::format("\\x{:0>2}", digits);
      } else if (digits.size() <= 4) {
        quoted += std::format("\\u{:0>4}", digits);
      } else {
        quoted += std::format("\\U{:0>8}", digits);
      }
      rest.remove_prefix(digits.size() + 4);
    } else {
      const std::size_t length = rest.starts_with('\\') ? 2 : 1;
      quoted += rest.substr(0, length);
      rest.remove_prefix(length);
    }
  }
  return quoted;
}

std::string format_scalar(const Document& value) {
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (!value.is_string()) return value.dump();
  const auto& text = value.get_ref<const std::string&>();
  return is_plain_scalar(text) ? text : quote_scalar(text);
}

/// If `is_item`, `map` is a list item, and its first key is written after the dash.
void write_map(const Document& map, std::size_t indent, bool is_item, std::string& output) {
  for (const auto& [key, value] : map.get_ref<const Document::object_t&>()) {
    const bool has_dash = std::exchange(is_item, false);
    output.append(indent - (has_dash ? 2 : 0), ' ').append(has_dash ? "- " : "").append(key) += ':';
    if (value.is_primitive()) output.append(" ").append(format_scalar(value));
    output += '\n';
    if (value.is_object()) write_map(value, indent + 4, false, output);
    if (!value.is_array()) continue;
    for (const Document& item : value) write_map(item, indent == 0 ? 6 : indent + 4, true, output);
  }
}

}  // namespace

std::string to_yaml(const Document& map) {
  std::string output;
  write_map(map, 0, false, output);
  return output;
}

std::string to_json(const Document& document) {
  return document.dump(2, ' ', true, Document::error_handler_t::replace) + "\n";
}

}  // namespace ulnet::config
