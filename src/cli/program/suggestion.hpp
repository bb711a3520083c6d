// Spelling suggestions for unknown commands.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace ulnet::cli {

/// Returns the element of `names` with the smallest edit distance to `input`, ignoring case, or
/// nullopt if none is near. A name is near if at most one character in three differs, or if one
/// string is a prefix of the other and has at least three characters. The first name wins a tie.
std::optional<std::string> find_nearest_name(std::string_view input,
                                             std::span<const std::string> names);

}  // namespace ulnet::cli
