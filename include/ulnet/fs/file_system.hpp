// A connection to a Lustre file system: the counterpart of a mount.
//
// Its state belongs to one worker, but any thread may make calls. Results are as coherent as a
// kernel client's: a cache is used only while a server's lock covers it. Each call checks
// permissions for its own Context, so one FileSystem can serve many users.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs/address.hpp>
#include <ulnet/fs/directory.hpp>
#include <ulnet/fs/error.hpp>
#include <ulnet/fs/file.hpp>
#include <ulnet/fs/layout.hpp>
#include <ulnet/worker.hpp>
#include <vector>

namespace ulnet::fs {

class Mount;

struct Options {
  /// The limit on cached data, directory pages and inodes together.
  std::size_t cache_bytes = std::size_t{256} << 20U;
  /// How long a call waits for a target that is down or recovering, or for a lock.
  Duration timeout = std::chrono::seconds(900);
  /// After this long with no call and no open file, the client gives up its locks and connections.
  Duration idle_timeout = std::chrono::seconds(20);
  std::size_t max_mdt_rpcs_in_flight = 64;
  std::size_t max_ost_rpcs_in_flight = 32;
  /// Called on the worker with a line of text when a target is lost, restored or has evicted this
  /// client, and while a call waits for an HSM restore.
  std::function<void(std::string_view)> on_notice{};
};

/// Names an inode: a path from the root, a FID, or a path from a directory's FID. A FID skips the
/// permission checks on the directories above it, as an open descriptor does.
struct Location {
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::convertible_to<std::string_view> String>
  Location(const String& path_from_root) : path(std::string_view(path_from_root)) {}
  Location(const Fid& inode) : start(inode) {}
  // NOLINTEND(google-explicit-constructor)
  Location(const Fid& directory, std::string relative_path)
      : start(directory), path(std::move(relative_path)) {}

  /// Returns a Location that names a final symbolic link itself.
  [[nodiscard]] Location without_following() && {
    follow = false;
    return std::move(*this);
  }

  std::optional<Fid> start{};
  std::string path{};
  /// Follows a symbolic link in the last component of `path`. A link that is absolute or leads
  /// above the root fails with EXDEV, because its meaning depends on a mount point.
  bool follow = true;
};

/// The totals of `statfs`.
struct Usage {
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  /// `free_bytes` minus the reserved space.
  std::uint64_t available_bytes = 0;
  std::uint64_t total_inodes = 0;
  std::uint64_t free_inodes = 0;
};

/// Since the connection was made.
struct Statistics {
  std::uint64_t mdt_rpc_count = 0;
  std::uint64_t ost_rpc_count = 0;
  std::uint64_t eviction_count = 0;
  /// Now.
  std::size_t lock_count = 0;
  std::size_t cached_bytes = 0;
};

class FileSystem {
 public:
  /// Reads the configuration from the MGS, and connects to the first MDT. Other targets are
  /// connected on first use. The worker's node must outlive the file system.
  static Operation<FileSystem> connect(Worker& worker, Context context, Address address,
                                       Options options = {});

  FileSystem(FileSystem&&) noexcept = default;
  FileSystem& operator=(FileSystem&& other) noexcept {
    std::swap(mount_, other.mount_);
    return *this;
  }
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  /// Disconnects. Blocks until that completes, unless called on a worker.
  ~FileSystem();

  [[nodiscard]] Worker& get_worker() const;
  [[nodiscard]] const Fid& get_root() const;
  /// As it was when the connection was made.
  [[nodiscard]] const DefaultStriping& get_default_striping() const;

  Operation<Fid> lookup(Context context, Location location);
  Operation<Attributes> stat(Context context, Location location,
                             AttributeMask mask = AttributeMask::all);
  /// Like access(), with R_OK, W_OK and X_OK in `permissions`.
  Operation<void> check_access(Context context, Location location, unsigned permissions);
  /// Never follows the last component.
  Operation<std::string> read_link(Context context, Location location);

  /// Fails with ENODATA if there is none of that `name`.
  Operation<std::string> get_xattr(Context context, Location location, std::string name);
  /// Returns the names and values that the caller may read, including ACLs.
  Operation<std::vector<Xattr>> get_xattrs(Context context, Location location);
  Operation<Acl> get_acl(Context context, Location location, AclType type = AclType::access);

  /// For a directory, returns the default layout that is set on it, if any.
  Operation<Layout> get_layout(Context context, Location location);
  Operation<DirectoryLayout> get_directory_layout(Context context, Location location);

  /// Opens a regular file for reading.
  Operation<File> open(Context context, Location location, OpenOptions options = {});
  Operation<Directory> open_directory(Context context, Location location,
                                      DirectoryOptions options = {});

  Operation<Usage> get_usage(Context context);
  Operation<Statistics> get_statistics();

  /// For a process that is about to be stopped, and would then stall other clients: holds back new
  /// RPCs, and gives up all locks, open handles and connections. Files stay usable.
  Operation<void> suspend();
  /// Lets calls continue after suspend().
  Operation<void> resume();

  /// Interrupts the calls in progress, closes all files, and disconnects. Later calls fail.
  Operation<void> disconnect();

 private:
  explicit FileSystem(std::shared_ptr<Mount> mount) : mount_(std::move(mount)) {}

  std::shared_ptr<Mount> mount_;
};

}  // namespace ulnet::fs
