// Decodes the escaping and line folding that terminals, mail clients and loggers apply.
#pragma once

#include <string>
#include <string_view>

namespace ulnet::triage {

/// Appends `bytes` to `text` as printable ASCII and newlines. `bytes` should end at a line
/// boundary. Drops terminal escape sequences and rejoins tokens split by line folding.
void append_plain_text(std::string_view bytes, std::string& text);

}  // namespace ulnet::triage
