// The names in directories. A container is what holds a name: a plain directory, or one stripe.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "lustre/options/layout_options.hpp"
#include "memfs/store/store.hpp"

namespace ulnet::memfs {

/// Returns null if `container` has no such entry.
const Entry* find_entry(const Store& store, const Inode& container, std::string_view name);
/// Returns the container of `name` in `directory`: the one that has it, or else the one to get it.
Inode& find_container(Store& store, Inode& directory, std::string_view name);
/// Returns the stripes of `directory`, or else itself.
std::vector<Inode*> list_containers(Store& store, Inode& directory);
/// Returns the master of a stripe, and any other inode itself.
Inode& get_master(Store& store, Inode& inode);
/// Follows no symbolic link. Empty components and `.` are skipped.
Result<Inode*> resolve_path(Store& store, std::string_view path);

// These keep the link counts, but leave the times to the caller.

void add_entry(Store& store, Inode& container, std::string_view name, Inode& child);
/// Returns the child, which the caller may destroy.
Inode& remove_entry(Store& store, Inode& container, std::string_view name);

/// Returns the MDTs that `request` asks for, starting with `default_mdt_index` if it names none.
std::vector<std::uint32_t> choose_mdts(const Store& store,
                                       const lustre::DirectoryLayoutRequest& request,
                                       std::uint32_t default_mdt_index);
/// Creates empty stripes with the owner, mode and xattrs of `master`.
Result<std::vector<fs::DirectoryStripe>> create_stripes(Store& store, const Inode& master,
                                                        std::span<const std::uint32_t> mdt_indexes);

/// Fills `pages` with the entries of `container` from `start_hash` on. Returns the size used.
std::size_t write_directory_pages(const Inode& container, std::uint64_t start_hash,
                                  std::span<std::byte> pages);

}  // namespace ulnet::memfs
