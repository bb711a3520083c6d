// The options of `lfs setstripe` and `lfs setdirstripe`, as text.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/fs/layout.hpp>
#include <vector>

namespace ulnet::lustre {

/// In a requested layout, the stripe count that means every OST, and the first OST that means any.
inline constexpr std::uint16_t every_ost = 0xffff;
inline constexpr std::uint16_t any_ost = 0xffff;

/// Parses -S, -c, -C, -i, -o, -p, -E, -L, -z, -N, --flags, --foreign and --xattr, and their long
/// forms. The result has no objects, like a directory's default layout, and a stripe size or count
/// of 0 is left to the server. Empty `text` gives no components.
Result<fs::Layout> parse_layout_options(std::string_view text);

struct DirectoryLayoutRequest {
  /// 0 or 1 for a plain directory, and -1 for every MDT.
  std::int32_t stripe_count = 0;
  /// The MDTs of the first stripes.
  std::vector<std::uint32_t> mdt_indexes{};
  std::uint32_t hash_type = fs::name_hash::crush;
  std::optional<fs::ForeignLayout> foreign{};
};

/// Parses -c, -i, -H, --foreign and --xattr, and their long forms.
Result<DirectoryLayoutRequest> parse_directory_layout_options(std::string_view text);

}  // namespace ulnet::lustre
