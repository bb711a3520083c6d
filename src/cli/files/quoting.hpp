// Text from a server, made safe for a terminal. Printable means valid UTF-8 without control or
// bidirectional formatting characters, whatever the locale.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ulnet::cli {

/// Quotes `name` for a shell, as coreutils does in messages: `'a b'`, or `'a'$'\n''b'`.
std::string quote(std::string_view name);
/// Like quote(), but leaves a name alone that a shell would read as it is.
std::string quote_if_needed(std::string_view name);
/// Replaces each byte of `text` that is not printable with an escape such as `\n` or `\033`.
std::string escape_unprintable(std::string_view text);
/// Returns the number of terminal columns of `text`, which must be printable.
std::size_t get_display_width(std::string_view text);

/// Returns the length of the UTF-8 sequence at the start of `text`, or 0 if it is invalid.
std::size_t get_utf8_length(std::string_view text);

}  // namespace ulnet::cli
