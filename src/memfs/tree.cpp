#include "memfs/tree.hpp"

#include <algorithm>
#include <utility>

#include "lustre/wire/xattr.hpp"
#include "memfs/editor.hpp"
#include "memfs/store/directories.hpp"

namespace ulnet::memfs {
namespace {

template <class T>
Task<> notify_on_completion(Task<Result<T>> task, Completion<T> on_complete) {
  on_complete(co_await task);
}

/// Runs `task` among those that the cluster's destructor waits for.
template <class T>
Task<Result<T>> run_in_cluster(ClusterState& cluster, Task<Result<T>> task) {
  std::optional<Result<T>> result;
  base::ConditionVariable finished;
  cluster.tasks.spawn(notify_on_completion<T>(std::move(task), [&](Result<T> value) {
    result = std::move(value);
    finished.notify_all();
  }));
  while (!result) co_await finished.wait();
  co_return std::move(*result);
}

template <class Method, class... Arguments>
auto edit(ClusterState& cluster, Method method, Arguments... arguments) {
  return fs::Operation(
      cluster.worker,
      run_in_cluster(cluster, run_editor(cluster, method, std::move(arguments)...)));
}

template <class T>
Task<Result<T>> read_inode(Store& store, std::string path, T (*read)(Store&, Inode&)) {
  co_return resolve_path(store, path).transform([&](Inode* inode) { return read(store, *inode); });
}

fs::Attributes get_attributes(Store& store, Inode& inode) {
  const auto to_timestamp = [](std::int64_t time) {
    return fs::Timestamp(std::chrono::seconds(time));
  };
  Times times = inode.is_regular_file() ? merge_times(store, inode) : inode.times;
  fs::Attributes attributes{.fid = inode.fid,
                            .mode = inode.mode,
                            .uid = inode.uid,
                            .gid = inode.gid,
                            .project_id = inode.project_id,
                            .device = inode.device,
                            .flags = inode.flags,
                            .mdt_index = get_mdt(inode.fid).index,
                            .has_acl = inode.find_xattr(lustre::xattr_name::access_acl) != nullptr,
                            .birth_time = to_timestamp(inode.birth_time),
                            .link_count = inode.link_count,
                            .size_bytes = inode.size_bytes,
                            .block_count = inode.block_count};
  if (inode.directory && inode.directory->layout.is_striped()) {
    attributes.size_bytes = attributes.block_count = 0;
    for (const Inode* const stripe : list_containers(store, inode)) {
      attributes.link_count += stripe->link_count - 2;
      attributes.size_bytes += stripe->size_bytes;
      attributes.block_count += stripe->block_count;
      times.merge(stripe->times);
    }
  }
  attributes.access_time = to_timestamp(times.access);
  attributes.modification_time = to_timestamp(times.modification);
  attributes.change_time = to_timestamp(times.change);
  return attributes;
}

fs::Layout read_layout(Store& /*store*/, Inode& inode) { return get_layout(inode); }

std::vector<std::byte> read_contents(Store& store, Inode& inode) {
  const SparseData data =
      inode.archive ? inode.archive->data : collect_data(store, get_layout(inode));
  std::vector<std::byte> bytes(data.get_size());
  data.read(0, bytes);
  return bytes;
}

Task<Result<void>> release_held_locks(ClusterState& cluster) {
  cluster.held_locks.clear();
  co_return {};
}

}  // namespace

fs::Operation<fs::Fid> Tree::create_file(std::string path, FileOptions options) const {
  return edit(*state_, &Editor::create_file, std::move(path), std::move(options));
}

fs::Operation<fs::Fid> Tree::create_directory(std::string path, DirectoryOptions options) const {
  return edit(*state_, &Editor::create_directory, std::move(path), std::move(options));
}

fs::Operation<fs::Fid> Tree::create_symbolic_link(std::string path, std::string link_target,
                                                  AttributeChanges attributes) const {
  return edit(*state_, &Editor::create_node, std::move(path), std::uint32_t{S_IFLNK},
              std::uint64_t{0}, std::move(link_target), attributes);
}

fs::Operation<fs::Fid> Tree::create_node(std::string path, std::uint32_t type, std::uint64_t device,
                                         AttributeChanges attributes) const {
  return edit(*state_, &Editor::create_node, std::move(path), type, device, std::string(),
              attributes);
}

fs::Operation<void> Tree::link(std::string existing_path, std::string new_path) const {
  return edit(*state_, &Editor::link, std::move(existing_path), std::move(new_path));
}

fs::Operation<void> Tree::rename(std::string old_path, std::string new_path) const {
  return edit(*state_, &Editor::rename, std::move(old_path), std::move(new_path));
}

fs::Operation<void> Tree::remove(std::string path) const {
  return edit(*state_, &Editor::remove, std::move(path));
}

fs::Operation<void> Tree::write(std::string path, std::uint64_t offset,
                                std::vector<std::byte> data) const {
  return edit(*state_, &Editor::write, std::move(path), offset, std::move(data));
}

fs::Operation<void> Tree::truncate(std::string path, std::uint64_t size_bytes) const {
  return edit(*state_, &Editor::truncate, std::move(path), size_bytes);
}

fs::Operation<void> Tree::resync_mirrors(std::string path) const {
  return edit(*state_, &Editor::resync_mirrors, std::move(path));
}

fs::Operation<void> Tree::migrate_file(std::string path, std::string layout) const {
  return edit(*state_, &Editor::migrate_file, std::move(path), std::move(layout));
}

fs::Operation<void> Tree::release_file(std::string path, bool is_restorable) const {
  return edit(*state_, &Editor::release_file, std::move(path), is_restorable);
}

fs::Operation<void> Tree::set_default_layout(std::string path, std::string layout) const {
  return edit(*state_, &Editor::set_default_layout, std::move(path), std::move(layout));
}

fs::Operation<void> Tree::start_directory_migration(std::string path, std::string layout,
                                                    std::size_t moved_count) const {
  return edit(*state_, &Editor::start_directory_migration, std::move(path), std::move(layout),
              moved_count);
}

fs::Operation<void> Tree::finish_directory_migration(std::string path) const {
  return edit(*state_, &Editor::finish_directory_migration, std::move(path));
}

fs::Operation<void> Tree::set_attributes(std::string path, AttributeChanges changes) const {
  return edit(*state_, &Editor::set_attributes, std::move(path), changes);
}

fs::Operation<void> Tree::set_xattr(std::string path, std::string name,
                                    std::optional<std::string> value) const {
  return edit(*state_, &Editor::set_xattr, std::move(path), std::move(name), std::move(value));
}

fs::Operation<void> Tree::set_acl(std::string path, const fs::Acl& acl, fs::AclType type) const {
  namespace xattr_name = lustre::xattr_name;
  const std::string_view name =
      type == fs::AclType::access ? xattr_name::access_acl : xattr_name::default_acl;
  const lustre::Bytes bytes = lustre::encode_acl(acl);
  return set_xattr(std::move(path), std::string(name),
                   std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

fs::Operation<void> Tree::hold_locks(std::string path, LockScope scope) const {
  return edit(*state_, &Editor::hold_locks, std::move(path), scope);
}

fs::Operation<void> Tree::release_locks() const {
  return {state_->worker, release_held_locks(*state_)};
}

fs::Operation<void> Tree::add_raw_entry(std::string directory_path, std::string name, fs::Fid fid,
                                        std::uint32_t type) const {
  return edit(*state_, &Editor::add_raw_entry, std::move(directory_path), std::move(name),
              Entry{fid, type});
}

fs::Operation<void> Tree::set_raw_layout(std::string path, std::vector<std::byte> bytes) const {
  return edit(*state_, &Editor::set_raw_layout, std::move(path), std::move(bytes));
}

fs::Operation<fs::Attributes> Tree::stat(std::string path) const {
  return {state_->worker, read_inode(state_->store, std::move(path), get_attributes)};
}

fs::Operation<fs::Layout> Tree::get_layout(std::string path) const {
  return {state_->worker, read_inode(state_->store, std::move(path), read_layout)};
}

fs::Operation<std::vector<std::byte>> Tree::read_file(std::string path) const {
  return {state_->worker, read_inode(state_->store, std::move(path), read_contents)};
}

}  // namespace ulnet::memfs
