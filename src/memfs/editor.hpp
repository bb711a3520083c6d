// Makes one change of a Tree; see there for what each does. It first takes the locks that an MDT or
// a writing client would, and keeps them until it is destroyed.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "memfs/cluster_state.hpp"
#include "memfs/store/file_data.hpp"

namespace ulnet::memfs {

class Editor : base::Immovable {
 public:
  explicit Editor(ClusterState& cluster) : cluster_(cluster), store_(cluster.store) {}

  // namespace_editor.cpp

  Task<Result<fs::Fid>> create_directory(std::string path, DirectoryOptions options);
  Task<Result<fs::Fid>> create_node(std::string path, std::uint32_t type, std::uint64_t device,
                                    std::string link_target, AttributeChanges attributes);
  Task<Result<void>> link(std::string existing_path, std::string new_path);
  Task<Result<void>> rename(std::string old_path, std::string new_path);
  Task<Result<void>> remove(std::string path);
  Task<Result<void>> start_directory_migration(std::string path, std::string layout,
                                               std::size_t moved_count);
  Task<Result<void>> finish_directory_migration(std::string path);
  Task<Result<void>> add_raw_entry(std::string directory_path, std::string name, Entry entry);

  // file_editor.cpp

  Task<Result<fs::Fid>> create_file(std::string path, FileOptions options);
  Task<Result<void>> write(std::string path, std::uint64_t offset, std::vector<std::byte> data);
  Task<Result<void>> truncate(std::string path, std::uint64_t size_bytes);
  Task<Result<void>> resync_mirrors(std::string path);
  Task<Result<void>> migrate_file(std::string path, std::string layout);
  Task<Result<void>> release_file(std::string path, bool is_restorable);
  Task<Result<void>> restore_file(fs::Fid fid);

  // editor.cpp

  Task<Result<void>> set_attributes(std::string path, AttributeChanges changes);
  Task<Result<void>> set_xattr(std::string path, std::string name,
                               std::optional<std::string> value);
  Task<Result<void>> set_default_layout(std::string path, std::string layout);
  Task<Result<void>> set_raw_layout(std::string path, std::vector<std::byte> bytes);
  Task<Result<void>> hold_locks(std::string path, LockScope scope);

 private:
  /// The last component of a path, and the container that has it or would get it.
  struct Name {
    Inode* container = nullptr;
    std::string text;
    /// Null if the name is absent.
    Inode* child = nullptr;
  };

  Result<Name> resolve_name(std::string_view path);
  /// Fails with EEXIST if the name exists, and otherwise locks its container.
  Task<Result<Name>> reserve_name(std::string_view path);
  void add_name(const Name& name, Inode& child);
  /// Locks what the removal of `name` invalidates.
  Task<> lock_name(const Name& name);
  Task<Result<void>> prepare_removal(const Name& name);
  void remove_name(const Name& name);
  Task<> move_to_new_stripes(Inode& directory, std::size_t max_count);

  Result<Inode*> resolve_file(std::string_view path);
  /// Prepares a write of [start, end), and makes the other mirrors stale up to `stale_end`.
  Task<Result<fs::Layout>> prepare_write(Inode& file, std::uint64_t start, std::uint64_t end,
                                         std::uint64_t stale_end);
  void finish_write(Inode& file, const fs::Layout& layout);
  /// After data was only moved: gives the new objects `times`.
  void keep_times(Inode& file, const fs::Layout& layout, const Times& times);
  /// Moves `data` to new objects for `request`, and destroys the present ones.
  Task<Result<void>> replace_layout(Inode& file, fs::Layout request, SparseData data);

  Task<> lock_inode(TargetId mdt, fs::Fid fid, std::uint64_t inode_bits, LockMode mode);
  /// Also locks the stripes of a directory.
  Task<> lock_inode(Inode& inode, std::uint64_t inode_bits, LockMode mode = LockMode::exclusive);
  /// Takes PW on the parts of objects that hold the file's bytes [start, end).
  Task<> lock_data(const fs::Layout& layout, std::uint64_t start = 0,
                   std::uint64_t end = fs::end_of_file);
  /// Returns `inode`, and its stripes if it has any.
  std::vector<Inode*> list_with_stripes(Inode& inode);
  /// Also changes the stripes of a directory, and the times of a file's objects.
  void apply_changes(Inode& inode, const AttributeChanges& changes);

  ClusterState& cluster_;
  Store& store_;
  std::vector<LocalLock> locks_;
};

/// Calls `method` on a new Editor, when no other is at work.
template <class T, class... Parameters, class... Arguments>
Task<Result<T>> run_editor(ClusterState& cluster, Task<Result<T>> (Editor::*method)(Parameters...),
                           Arguments... arguments) {
  const base::Mutex::Guard guard = co_await cluster.tree_mutex.lock();
  Editor editor(cluster);
  co_return co_await (editor.*method)(std::move(arguments)...);
}

}  // namespace ulnet::memfs
