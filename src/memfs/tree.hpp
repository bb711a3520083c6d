// Builds and changes the files of a Cluster as another client would: each call first revokes the
// locks that cover what it changes, and so waits for the clients that hold them.
//
// Paths start at the root, and symbolic links in them are not followed. There are no permission
// checks. Nothing is inherited but default file layouts. A call that needs a stopped or
// recovering target waits until its clients have replayed their locks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/layout.hpp>
#include <ulnet/fs/operation.hpp>
#include <vector>

namespace ulnet::memfs {

class ClusterState;

/// Unset fields stay as they are. A new inode belongs to root, with mode 0644 or 0755.
struct AttributeChanges {
  /// The permission bits.
  std::optional<std::uint32_t> mode{};
  std::optional<std::uint32_t> uid{};
  std::optional<std::uint32_t> gid{};
  std::optional<std::uint32_t> project_id{};
  /// As for FS_IOC_SETFLAGS. 0x800000 marks an inode as encrypted.
  std::optional<std::uint32_t> flags{};
  std::optional<fs::Timestamp> access_time{};
  std::optional<fs::Timestamp> modification_time{};
};

struct FileOptions {
  /// Options of `lfs setstripe`, such as `-E 1M -L mdt -E eof -c 2`; see lustre/options. By
  /// default, the default layout of the parent or of the root, or else one stripe.
  std::string layout{};
  /// Written at offset 0 of every mirror that is not stale.
  std::vector<std::byte> data{};
  AttributeChanges attributes{};
  /// For a sparse file: further data by offset, and a size beyond the last of it.
  std::map<std::uint64_t, std::vector<std::byte>> extents{};
  std::uint64_t min_size_bytes = 0;
};

struct DirectoryOptions {
  /// Options of `lfs setdirstripe`, such as `-i 1` or `-c 2 -H crush`. By default the directory is
  /// on the MDT of its name.
  std::string layout{};
  AttributeChanges attributes{};
};

enum class LockScope : std::uint8_t {
  /// All inode bits, so that lookups and opens wait.
  inode,
  /// PW on each object and on the data on the MDT, so that reads wait and glimpses get no lock.
  data,
};

// NOLINTBEGIN(modernize-use-nodiscard): Operation itself is nodiscard.
class Tree {
 public:
  /// Valid as long as the Cluster.
  explicit Tree(ClusterState& state) : state_(&state) {}

  fs::Operation<fs::Fid> create_file(std::string path, FileOptions options = {}) const;
  fs::Operation<fs::Fid> create_directory(std::string path, DirectoryOptions options = {}) const;
  fs::Operation<fs::Fid> create_symbolic_link(std::string path, std::string link_target,
                                              AttributeChanges attributes = {}) const;
  /// Like mknod(). With S_IFREG as `type`, the file has no layout.
  fs::Operation<fs::Fid> create_node(std::string path, std::uint32_t type, std::uint64_t device = 0,
                                     AttributeChanges attributes = {}) const;
  fs::Operation<void> link(std::string existing_path, std::string new_path) const;
  /// Replaces a file or an empty directory at `new_path`.
  fs::Operation<void> rename(std::string old_path, std::string new_path) const;
  /// Removes a file or an empty directory. An open file keeps its data until it is closed.
  fs::Operation<void> remove(std::string path) const;

  /// Ranges that are never written are holes. Instantiates the components that it needs. In a
  /// mirrored file it writes the preferred or first mirror, and marks the others as stale.
  fs::Operation<void> write(std::string path, std::uint64_t offset,
                            std::vector<std::byte> data) const;
  fs::Operation<void> truncate(std::string path, std::uint64_t size_bytes) const;
  /// Like `lfs mirror resync`: copies the data to the stale mirrors.
  fs::Operation<void> resync_mirrors(std::string path) const;
  /// Like `lfs migrate`: moves the data to new objects, and destroys the old ones.
  fs::Operation<void> migrate_file(std::string path, std::string layout) const;
  /// Like `lfs hsm_archive` and `lfs hsm_release`. A client's restore request brings the data back
  /// if `is_restorable`, and otherwise leaves the file released.
  fs::Operation<void> release_file(std::string path, bool is_restorable = true) const;
  /// Like `lfs setstripe` on a directory.
  fs::Operation<void> set_default_layout(std::string path, std::string layout) const;

  /// Like `lfs migrate -m` when it is interrupted: the directory has its old stripes and those of
  /// `layout`, and `moved_count` names are in the new ones.
  fs::Operation<void> start_directory_migration(std::string path, std::string layout,
                                                std::size_t moved_count) const;
  /// Moves the remaining names, and destroys the old stripes.
  fs::Operation<void> finish_directory_migration(std::string path) const;

  fs::Operation<void> set_attributes(std::string path, AttributeChanges changes) const;
  /// Without a `value`, removes the xattr. An access ACL also sets the mode.
  fs::Operation<void> set_xattr(std::string path, std::string name,
                                std::optional<std::string> value) const;
  fs::Operation<void> set_acl(std::string path, const fs::Acl& acl,
                              fs::AclType type = fs::AclType::access) const;

  /// Takes locks and keeps them, whoever waits, until release_locks().
  fs::Operation<void> hold_locks(std::string path, LockScope scope) const;
  fs::Operation<void> release_locks() const;

  // What a damaged or hostile server would send.

  /// Lists `name`, which may be empty or contain any byte, in the pages of a directory.
  fs::Operation<void> add_raw_entry(std::string directory_path, std::string name, fs::Fid fid,
                                    std::uint32_t type) const;
  /// Replaces the bytes of `trusted.lov` of a file, or `trusted.lmv` of a directory, in replies.
  fs::Operation<void> set_raw_layout(std::string path, std::vector<std::byte> bytes) const;

  // What a client should see.

  fs::Operation<fs::Attributes> stat(std::string path) const;
  fs::Operation<fs::Layout> get_layout(std::string path) const;
  fs::Operation<std::vector<std::byte>> read_file(std::string path) const;

 private:
  ClusterState* state_;
};
// NOLINTEND(modernize-use-nodiscard)

}  // namespace ulnet::memfs
