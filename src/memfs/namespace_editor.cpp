// The changes to names and directories.
#include <algorithm>
#include <format>
#include <ulnet/fs/error.hpp>

#include "lustre/wire/directory_layout.hpp"
#include "memfs/editor.hpp"
#include "memfs/store/directories.hpp"

namespace ulnet::memfs {
namespace {

constexpr std::size_t max_link_target_bytes = 4095;

bool is_migrating(const fs::DirectoryLayout& layout) {
  return (layout.hash_type & fs::name_hash::migrating) != 0;
}

bool is_within(Store& store, const Inode& container, const Inode& directory) {
  for (const Inode* inode = &container; inode->fid != root_fid;
       inode = &store.get_inode(inode->directory->parent)) {
    if (inode == &directory) return true;
  }
  return false;
}

void move_entry(Store& store, Inode& source, const std::string& name, Inode& destination) {
  add_entry(store, destination, name, remove_entry(store, source, name));
}

}  // namespace

Result<Editor::Name> Editor::resolve_name(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  const std::size_t name_offset = slash == std::string_view::npos ? 0 : slash + 1;
  const std::string_view text = path.substr(name_offset);
  if (text.empty() || text == "." || text == ".." || text.contains('\0') ||
      text.size() > lustre::max_name_bytes) {
    return fs::fail_with_errno(EINVAL, std::format("{:?} does not end in a valid name", path));
  }
  const Result<Inode*> parent = resolve_path(store_, path.substr(0, name_offset));
  if (!parent) return fail(parent.error());
  if (!(*parent)->directory) {
    return fs::fail_with_errno(ENOTDIR, std::format("the parent of {:?} is not a directory", path));
  }
  Inode& container = find_container(store_, **parent, text);
  const Entry* const entry = find_entry(store_, container, text);
  return Name{&container, std::string(text),
              entry != nullptr ? store_.find_inode(entry->fid) : nullptr};
}

Task<Result<Editor::Name>> Editor::reserve_name(std::string_view path) {
  Result<Name> name = resolve_name(path);
  if (!name) co_return name;
  if (find_entry(store_, *name->container, name->text) != nullptr) {
    co_return fs::fail_with_errno(EEXIST, std::format("{:?} already exists", path));
  }
  co_await lock_inode(*name->container, lustre::inode_bit::update, LockMode::protected_write);
  co_return name;
}

void Editor::add_name(const Name& name, Inode& child) {
  add_entry(store_, *name.container, name.text, child);
  name.container->times.mark_modified(get_current_time());
}

Task<Result<fs::Fid>> Editor::create_directory(std::string path, DirectoryOptions options) {
  const auto request = lustre::parse_directory_layout_options(options.layout);
  if (!request) co_return fail(request.error());
  const Result<Name> name = co_await reserve_name(path);
  if (!name) co_return fail(name.error());
  const std::vector<std::uint32_t> mdts =
      choose_mdts(store_, *request, get_mdt(name->container->fid).index);
  const Result<Inode*> created = store_.create_inode(mdts.front(), S_IFDIR | 0755U);
  if (!created) co_return fail(created.error());
  Inode& directory = **created;

  fs::DirectoryLayout& layout = directory.directory->layout;
  if (request->foreign) {
    layout.magic = fs::directory_magic::foreign;
    layout.foreign = request->foreign;
  } else if (mdts.size() > 1) {
    auto stripes = create_stripes(store_, directory, mdts);
    if (!stripes) {
      store_.destroy_if_unused(directory);
      co_return fail(stripes.error());
    }
    layout = {.magic = fs::directory_magic::striped,
              .mdt_index = mdts.front(),
              .hash_type = request->hash_type,
              .version = 1,
              .stripes = std::move(*stripes)};
  }
  apply_changes(directory, options.attributes);
  add_name(*name, directory);
  co_return directory.fid;
}

Task<Result<fs::Fid>> Editor::create_node(std::string path, std::uint32_t type,
                                          std::uint64_t device, std::string link_target,
                                          AttributeChanges attributes) {
  const bool is_link = type == S_IFLNK;
  if (type == S_IFDIR || (type & ~std::uint32_t{S_IFMT}) != 0 || is_link == link_target.empty() ||
      link_target.size() > max_link_target_bytes) {
    co_return fs::fail_with_errno(
        EINVAL, std::format("cannot create {:?} with type {:#o} and a link target of {} bytes",
                            path, type, link_target.size()));
  }
  const Result<Name> name = co_await reserve_name(path);
  if (!name) co_return fail(name.error());
  const Result<Inode*> created =
      store_.create_inode(get_mdt(name->container->fid).index, type | (is_link ? 0777U : 0644U));
  if (!created) co_return fail(created.error());
  Inode& inode = **created;
  inode.device = device;
  inode.size_bytes = link_target.size();
  inode.link_target = std::move(link_target);
  apply_changes(inode, attributes);
  add_name(*name, inode);
  co_return inode.fid;
}

Task<Result<void>> Editor::link(std::string existing_path, std::string new_path) {
  const Result<Inode*> inode = resolve_path(store_, existing_path);
  if (!inode) co_return fail(inode.error());
  if ((*inode)->directory) co_return fs::fail_with_errno(EPERM, "cannot link a directory");
  const Result<Name> name = co_await reserve_name(new_path);
  if (!name) co_return fail(name.error());
  co_await lock_inode(**inode, lustre::inode_bit::update);
  apply_changes(**inode, {});
  add_name(*name, **inode);
  co_return {};
}

Task<> Editor::lock_name(const Name& name) {
  namespace inode_bit = lustre::inode_bit;
  co_await lock_inode(*name.container, inode_bit::update, LockMode::protected_write);
  if (name.child == nullptr) co_return;
  co_await lock_inode(get_mdt(name.container->fid), name.child->fid, inode_bit::lookup,
                      LockMode::exclusive);
  co_await lock_inode(*name.child, inode_bit::lookup | inode_bit::update);
}

Task<Result<void>> Editor::prepare_removal(const Name& name) {
  Inode& child = *name.child;
  const auto has_entries = [](const Inode* part) { return !part->directory->entries.empty(); };
  if (child.directory && std::ranges::any_of(list_containers(store_, child), has_entries)) {
    co_return fs::fail_with_errno(ENOTEMPTY, std::format("{:?} is not empty", name.text));
  }
  co_await lock_name(name);
  if (child.is_regular_file() && child.link_count == 1 && child.open_count == 0) {
    const fs::Layout layout = get_layout(child);
    co_await lock_data(layout);
  }
  co_return {};
}

void Editor::remove_name(const Name& name) {
  Inode& child = remove_entry(store_, *name.container, name.text);
  name.container->times.mark_modified(get_current_time());
  apply_changes(child, {});
  store_.destroy_if_unused(child);
}

Task<Result<void>> Editor::remove(std::string path) {
  const Result<Name> name = resolve_name(path);
  if (!name) co_return fail(name.error());
  if (name->child == nullptr) {
    co_return fs::fail_with_errno(ENOENT, std::format("{:?} does not exist", path));
  }
  if (auto prepared = co_await prepare_removal(*name); !prepared) co_return prepared;
  remove_name(*name);
  co_return {};
}

Task<Result<void>> Editor::rename(std::string old_path, std::string new_path) {
  const Result<Name> source = resolve_name(old_path);
  if (!source) co_return fail(source.error());
  const Result<Name> destination = resolve_name(new_path);
  if (!destination) co_return fail(destination.error());
  Inode* const moved = source->child;
  const Inode* const replaced = destination->child;
  if (moved == nullptr) {
    co_return fs::fail_with_errno(ENOENT, std::format("{:?} does not exist", old_path));
  }
  if (moved == replaced) co_return {};
  if (is_within(store_, *destination->container, *moved)) {
    co_return fs::fail_with_errno(EINVAL, std::format("{:?} is within {:?}", new_path, old_path));
  }
  if (replaced == nullptr) {
    co_await lock_name(*destination);
  } else if (S_ISDIR(replaced->mode) != S_ISDIR(moved->mode)) {
    co_return fs::fail_with_errno(replaced->directory ? EISDIR : ENOTDIR);
  } else if (auto prepared = co_await prepare_removal(*destination); !prepared) {
    co_return prepared;
  }
  co_await lock_name(*source);

  if (replaced != nullptr) remove_name(*destination);
  remove_entry(store_, *source->container, source->text);
  source->container->times.mark_modified(get_current_time());
  apply_changes(*moved, {});
  add_name(*destination, *moved);
  co_return {};
}

/// Only the names move: their inodes keep their FIDs, and so become remote.
Task<> Editor::move_to_new_stripes(Inode& directory, std::size_t max_count) {
  const fs::DirectoryLayout& layout = directory.directory->layout;
  for (const fs::DirectoryStripe& stripe :
       std::span(layout.stripes).subspan(layout.migrate_offset)) {
    Inode& source = store_.get_inode(stripe.fid);
    for (auto& entries = source.directory->entries; !entries.empty() && max_count > 0;
         --max_count) {
      const std::string name = entries.begin()->first.second;
      co_await lock_inode(get_mdt(source.fid), entries.begin()->second.fid,
                          lustre::inode_bit::lookup, LockMode::exclusive);
      const auto location = lustre::locate_name(layout, name).value_or(lustre::NameLocation{});
      move_entry(store_, source, name,
                 store_.get_inode(layout.stripes[location.new_stripe_index].fid));
    }
  }
}

Task<Result<void>> Editor::start_directory_migration(std::string path, std::string layout,
                                                     std::size_t moved_count) {
  const auto request = lustre::parse_directory_layout_options(layout);
  if (!request) co_return fail(request.error());
  const Result<Inode*> found = resolve_path(store_, path);
  if (!found) co_return fail(found.error());
  Inode& directory = **found;
  if (!directory.directory) co_return fs::fail_with_errno(ENOTDIR);
  const fs::DirectoryLayout previous = directory.directory->layout;
  if (is_migrating(previous) || previous.foreign) {
    co_return fs::fail_with_errno(EINVAL, std::format("{:?} is migrating or foreign", path));
  }
  co_await lock_inode(directory, lustre::inode_bit::all);

  // The new stripes come first. The names of a plain directory go to one more, on its MDT.
  std::vector<std::uint32_t> mdts = choose_mdts(store_, *request, previous.mdt_index);
  const auto new_stripe_count = static_cast<std::uint32_t>(mdts.size());
  if (!previous.is_striped()) mdts.push_back(previous.mdt_index);
  auto stripes = create_stripes(store_, directory, mdts);
  if (!stripes) co_return fail(stripes.error());
  for (auto& entries = directory.directory->entries; !entries.empty();) {
    const std::string name = entries.begin()->first.second;
    move_entry(store_, directory, name, store_.get_inode(stripes->back().fid));
  }
  stripes->append_range(previous.stripes);
  directory.directory->layout = {
      .magic = fs::directory_magic::striped,
      .mdt_index = previous.mdt_index,
      .hash_type = request->hash_type | fs::name_hash::migrating,
      .version = previous.version + 1,
      .migrate_offset = new_stripe_count,
      .migrate_hash_type = previous.is_striped() ? previous.hash_type : fs::name_hash::fnv_1a_64,
      .stripes = std::move(*stripes)};
  co_await lock_inode(directory, lustre::inode_bit::all);
  co_await move_to_new_stripes(directory, moved_count);
  co_return {};
}

Task<Result<void>> Editor::finish_directory_migration(std::string path) {
  const Result<Inode*> found = resolve_path(store_, path);
  if (!found) co_return fail(found.error());
  Inode& directory = **found;
  if (!directory.directory || !is_migrating(directory.directory->layout)) {
    co_return fs::fail_with_errno(EINVAL, std::format("{:?} is not a migrating directory", path));
  }
  co_await lock_inode(directory, lustre::inode_bit::all);
  co_await move_to_new_stripes(directory, std::numeric_limits<std::size_t>::max());
  fs::DirectoryLayout& layout = directory.directory->layout;
  for (; layout.stripes.size() > layout.migrate_offset; layout.stripes.pop_back()) {
    Inode& stripe = store_.get_inode(layout.stripes.back().fid);
    stripe.link_count = 0;
    store_.destroy_if_unused(stripe);
  }
  layout.hash_type &= ~fs::name_hash::migrating;
  layout.migrate_offset = layout.migrate_hash_type = 0;
  ++layout.version;
  co_return {};
}

Task<Result<void>> Editor::add_raw_entry(std::string directory_path, std::string name,
                                         Entry entry) {
  const Result<Inode*> directory = resolve_path(store_, directory_path);
  if (!directory) co_return fail(directory.error());
  if (!(*directory)->directory) co_return fs::fail_with_errno(ENOTDIR);
  Inode& container = find_container(store_, **directory, name);
  if (find_entry(store_, container, name) != nullptr) co_return fs::fail_with_errno(EEXIST);
  co_await lock_inode(container, lustre::inode_bit::update);
  // The extra link keeps a removal of either name from destroying the inode.
  if (Inode* const child = store_.find_inode(entry.fid); child != nullptr && !child->directory) {
    ++child->link_count;
  }
  container.directory->entries.emplace(std::pair(store_.hash_name(name), name), entry);
  co_return {};
}

}  // namespace ulnet::memfs
