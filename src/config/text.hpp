// Text normalization and tokenizing for configuration files.
#pragma once

#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <vector>

namespace ulnet::config {

/// Converts `bytes` to printable ASCII lines, each with a final newline and no trailing space.
/// Other characters, which are valid only in comments, become `?`.
Result<std::string> to_plain_text(std::string_view bytes);

std::string_view trim(std::string_view text);
/// Returns the trimmed part of `line` before the first `#`.
std::string_view strip_comment(std::string_view line);
/// Returns the prefix of `text` before the first of `separators`, and removes that prefix and the
/// separator from `text`.
std::string_view take_until(std::string_view& text, std::string_view separators);
/// Returns the trimmed, non-empty parts of `text`. Ignores `separators` inside brackets or
/// parentheses.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

}  // namespace ulnet::config
