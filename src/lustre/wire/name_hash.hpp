// The functions that choose a directory stripe for a name. Every client must agree on them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ulnet::lustre {

/// Returns an index below `stripe_count`, or nothing if `type` is not an fs::name_hash type.
std::optional<std::uint32_t> hash_name(std::uint32_t type, std::string_view name,
                                       std::uint32_t stripe_count);

}  // namespace ulnet::lustre
