// A file's layout, and its data as the layout spreads it over objects. Each component's `file_fid`
// names the file. A range is [start, end).
#pragma once

#include <cstdint>
#include <ulnet/fs/layout.hpp>
#include <vector>

#include "memfs/store/store.hpp"

namespace ulnet::memfs {

struct StripeAddress {
  const fs::LayoutComponent* component = nullptr;
  std::uint32_t stripe_index = 0;
  TargetId target;
  fs::ObjectId object;
};

/// Includes stale components, and the part on the MDT. The result points into `layout`.
std::vector<StripeAddress> list_stripes(const fs::Layout& layout);

/// For a directory, returns its default.
fs::Layout get_layout(const Inode& inode);
/// Stores `layout` with a generation above that of the previous one. Destroys no objects.
void set_layout(Store& store, Inode& file, fs::Layout& layout);

/// Returns a layout for `request` in which the first component of each mirror has objects. Without
/// components, `request` means one stripe.
Result<fs::Layout> create_layout(Store& store, const fs::Fid& fid, fs::Layout request);
/// Returns the request that gives a layout like `layout`.
fs::Layout remove_objects(fs::Layout layout);
void destroy_objects(Store& store, const fs::Layout& layout);

/// Gives objects to the components of the range that are not stale, and extends those that extend
/// themselves. Fails with EFBIG beyond the last component.
Result<void> instantiate_range(Store& store, fs::Layout& layout, std::uint64_t start,
                               std::uint64_t end);
/// Chooses the mirror to write, and marks the components of the others as stale.
void mark_stale_mirrors(fs::Layout& layout, std::uint64_t start, std::uint64_t end);

// These change every component that is not stale. The range must be instantiated.

void write_data(Store& store, const fs::Layout& layout, std::uint64_t offset, const Slice& data);
void truncate_data(Store& store, const fs::Layout& layout, std::uint64_t size_bytes);
/// Instantiates what `data` needs, and replaces the contents with it.
Result<void> replace_data(Store& store, fs::Layout& layout, const SparseData& data);

/// Returns the contents by file offset. They share the memory of the objects.
SparseData collect_data(Store& store, const fs::Layout& layout);
/// Copies the size and blocks that the objects imply into `file`.
void update_size(Store& store, Inode& file, const fs::Layout& layout);
/// Returns the latest times of `file` and its objects.
Times merge_times(Store& store, const Inode& file);

}  // namespace ulnet::memfs
