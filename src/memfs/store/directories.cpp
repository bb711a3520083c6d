#include "memfs/store/directories.hpp"

#include <algorithm>
#include <format>
#include <ranges>
#include <string>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/directory_page.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

/// A directory's name and its `.`.
constexpr std::uint32_t empty_directory_link_count = 2;

Result<Inode*> create_stripe(Store& store, const Inode& master, std::uint32_t mdt_index) {
  Result<Inode*> created = store.create_inode(mdt_index, master.mode);
  if (!created) return created;
  Inode& stripe = **created;
  stripe.uid = master.uid;
  stripe.gid = master.gid;
  stripe.times = master.times;
  stripe.directory->parent = master.fid;
  stripe.directory->layout.magic = fs::directory_magic::stripe;
  for (const fs::Xattr& xattr : master.xattrs) {
    if (const auto copied = set_xattr(store, stripe, xattr.name, xattr.value); !copied) {
      store.destroy_if_unused(stripe);
      return fail(copied.error());
    }
  }
  return created;
}

}  // namespace

const Entry* find_entry(const Store& store, const Inode& container, std::string_view name) {
  const auto& entries = container.directory->entries;
  const auto entry = entries.find(std::pair(store.hash_name(name), name));
  return entry != entries.end() ? &entry->second : nullptr;
}

Inode& find_container(Store& store, Inode& directory, std::string_view name) {
  const fs::DirectoryLayout& layout = directory.directory->layout;
  if (!layout.is_striped()) return directory;
  const auto location = lustre::locate_name(layout, name).value_or(lustre::NameLocation{});
  Inode& old_stripe = store.get_inode(layout.stripes[location.old_stripe_index].fid);
  if (find_entry(store, old_stripe, name) != nullptr) return old_stripe;
  return store.get_inode(layout.stripes[location.new_stripe_index].fid);
}

std::vector<Inode*> list_containers(Store& store, Inode& directory) {
  std::vector<Inode*> containers;
  for (const fs::DirectoryStripe& stripe : directory.directory->layout.stripes) {
    containers.push_back(&store.get_inode(stripe.fid));
  }
  if (containers.empty()) containers.push_back(&directory);
  return containers;
}

Inode& get_master(Store& store, Inode& inode) {
  const bool is_stripe = inode.directory && inode.directory->is_stripe();
  return is_stripe ? store.get_inode(inode.directory->parent) : inode;
}

Result<Inode*> resolve_path(Store& store, std::string_view path) {
  Inode* inode = store.find_inode(root_fid);
  if (inode == nullptr) return fs::fail_with_errno(ENODEV, "the cluster has no MDT");
  for (const auto component : std::views::split(path, '/')) {
    const std::string_view name(component);
    if (name.empty() || name == ".") continue;
    if (!inode->directory) {
      return fs::fail_with_errno(ENOTDIR, std::format("a parent of {:?} is not a directory", path));
    }
    const Entry* const entry = find_entry(store, find_container(store, *inode, name), name);
    inode = entry != nullptr ? store.find_inode(entry->fid) : nullptr;
    if (inode == nullptr) {
      return fs::fail_with_errno(ENOENT, std::format("{:?} does not exist", path));
    }
  }
  return inode;
}

void add_entry(Store& store, Inode& container, std::string_view name, Inode& child) {
  container.directory->entries.emplace(std::pair(store.hash_name(name), std::string(name)),
                                       Entry{child.fid, child.get_type()});
  if (!child.directory) {
    ++child.link_count;
    return;
  }
  ++container.link_count;
  child.link_count += empty_directory_link_count;
  child.directory->parent = container.fid;
}

Inode& remove_entry(Store& store, Inode& container, std::string_view name) {
  auto& entries = container.directory->entries;
  const auto entry = entries.find(std::pair(store.hash_name(name), name));
  Inode& child = store.get_inode(entry->second.fid);
  entries.erase(entry);
  child.link_count -= child.directory ? empty_directory_link_count : 1;
  if (child.directory) --container.link_count;
  return child;
}

std::vector<std::uint32_t> choose_mdts(const Store& store,
                                       const lustre::DirectoryLayoutRequest& request,
                                       std::uint32_t default_mdt_index) {
  const std::uint32_t mdt_count = store.get_mdt_count();
  std::vector<std::uint32_t> indexes = request.mdt_indexes;
  if (indexes.empty()) indexes.push_back(default_mdt_index);
  // A count of -1 converts to the maximum.
  const std::uint32_t count = std::min(static_cast<std::uint32_t>(request.stripe_count), mdt_count);
  while (indexes.size() < count) indexes.push_back((indexes.back() + 1) % mdt_count);
  return indexes;
}

Result<std::vector<fs::DirectoryStripe>> create_stripes(
    Store& store, const Inode& master, std::span<const std::uint32_t> mdt_indexes) {
  std::vector<fs::DirectoryStripe> stripes;
  for (const std::uint32_t mdt_index : mdt_indexes) {
    const Result<Inode*> stripe = create_stripe(store, master, mdt_index);
    if (!stripe) {
      for (const auto& created : stripes) store.destroy_if_unused(store.get_inode(created.fid));
      return fail(stripe.error());
    }
    stripes.push_back({.fid = (*stripe)->fid, .mdt_index = mdt_index});
  }
  for (const auto& stripe : stripes) {
    store.get_inode(stripe.fid).link_count = empty_directory_link_count;
  }
  return stripes;
}

std::size_t write_directory_pages(const Inode& container, std::uint64_t start_hash,
                                  std::span<std::byte> pages) {
  const Directory& directory = *container.directory;
  lustre::DirectoryPageWriter writer(pages, start_hash);
  if (container.link_count == 0) return writer.finish(lustre::end_of_directory);
  for (const lustre::PageEntry& dot : {lustre::PageEntry{container.fid, 0, ".", S_IFDIR},
                                       lustre::PageEntry{directory.parent, 1, "..", S_IFDIR}}) {
    if (dot.hash >= start_hash && !writer.add_entry(dot)) return writer.finish(dot.hash);
  }
  const auto first = directory.entries.lower_bound(std::pair(start_hash, std::string_view()));
  for (const auto& [key, entry] : std::ranges::subrange(first, directory.entries.end())) {
    const auto& [hash, name] = key;
    if (!writer.add_entry({entry.fid, hash, name, entry.type})) return writer.finish(hash);
  }
  return writer.finish(lustre::end_of_directory);
}

}  // namespace ulnet::memfs
