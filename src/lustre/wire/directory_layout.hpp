// Directory layouts (LMV): their encoding, which is little-endian on every host, and the stripe
// that holds a name.
#pragma once

#include <cstdint>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/fs/layout.hpp>

#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

/// Empty `bytes` give a layout with no stripes. An unknown magic or hash is kept for
/// check_readable() and locate_name() to report, so only a malformed layout fails.
Result<fs::DirectoryLayout> decode_directory_layout(ByteView bytes);
Bytes encode_directory_layout(const fs::DirectoryLayout& layout);

Result<fs::DefaultDirectoryLayout> decode_default_directory_layout(ByteView bytes);

/// Fails with EOPNOTSUPP, and names the magic or flag, if ulnet cannot list the directory.
Result<void> check_readable(const fs::DirectoryLayout& layout);

/// Indexes of stripes. They differ only while the directory is migrating, splitting or merging: a
/// name moves from the old stripe to the new one, so search in that order.
struct NameLocation {
  std::uint32_t old_stripe_index = 0;
  std::uint32_t new_stripe_index = 0;
};
/// `layout` must be striped. Fails with EOPNOTSUPP if its hash type is unknown.
Result<NameLocation> locate_name(const fs::DirectoryLayout& layout, std::string_view name);

}  // namespace ulnet::lustre
