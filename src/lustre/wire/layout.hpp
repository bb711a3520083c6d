// File layouts: their encoding, which is little-endian on every host, and the mapping between file
// offsets and object offsets.
#pragma once

#include <cstdint>
#include <ulnet/error.hpp>
#include <ulnet/fs/layout.hpp>

#include "lustre/wire/records.hpp"

namespace ulnet::lustre {

/// Empty `bytes` give a layout with no components. An unknown magic, pattern or flag is kept for
/// check_readable() to report, so only a malformed layout fails.
Result<fs::Layout> decode_layout(ByteView bytes);
/// For the layout that a directory's new files get, which has no objects.
Result<fs::Layout> decode_default_layout(ByteView bytes);
/// Writes the magics as they are, so a pool needs fs::layout_magic::plain_with_pool.
Bytes encode_layout(const fs::Layout& layout);

/// Fails with EOPNOTSUPP, and names the magic, pattern or flag, if ulnet cannot read a file that
/// has `layout`. A released layout passes.
Result<void> check_readable(const fs::Layout& layout);

/// Returns whether `component` has objects, or a part on the MDT, that count towards the file's
/// size and can be read: it is instantiated and not stale, released, parity or foreign.
bool has_current_data(const fs::LayoutComponent& component);

// The functions below need a component that is instantiated, and has objects or is on the MDT. They
// treat the latter as one stripe.

struct StripeLocation {
  std::uint32_t stripe_index = 0;
  std::uint64_t object_offset = 0;
  /// How many of the file's bytes from here on are consecutive in the object.
  std::uint64_t contiguous_bytes = 0;
};
/// `file_offset` must be in the component.
StripeLocation locate_offset(const fs::LayoutComponent& component, std::uint64_t file_offset);

/// The inverse of locate_offset(). Saturates at fs::end_of_file.
std::uint64_t get_file_offset(const fs::LayoutComponent& component, std::uint32_t stripe_index,
                              std::uint64_t object_offset);

/// Returns the least file size that `object_size` implies.
std::uint64_t get_file_size(const fs::LayoutComponent& component, std::uint32_t stripe_index,
                            std::uint64_t object_size);

/// Returns the offset in the object of its first byte at or after `file_offset`, which is also the
/// object's share of a file of that size. Keeps fs::end_of_file.
std::uint64_t get_object_offset(const fs::LayoutComponent& component, std::uint32_t stripe_index,
                                std::uint64_t file_offset);

}  // namespace ulnet::lustre
