// A depth-first traversal that reads ahead, across the entries of a directory and the directories
// of a tree, in bounded memory.
#pragma once

#include <any>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <ulnet/fs/file_system.hpp>
#include <vector>

namespace ulnet::tree {

enum class Event : std::uint8_t {
  /// Anything but a directory, or a directory at Options::max_depth.
  leaf,
  /// A directory. Its entries follow, and then its `leave` event.
  enter,
  /// Repeats the `enter` event, without `data`, and with the `error` of listing the directory.
  leave,
};

struct Entry {
  /// Returns a Location that checks the search permission on `parent`, and follows no link.
  [[nodiscard]] fs::Location get_location() const;
  [[nodiscard]] bool is_directory() const { return S_ISDIR(type); }

  Event event = Event::leaf;
  /// 0 for a root.
  std::uint32_t depth = 0;
  /// For a root, Root::name.
  std::string name{};
  fs::Fid fid{};
  /// The directory that has the entry. Not set for a root.
  fs::Fid parent{};
  /// The S_IFMT bits of the mode. It is 0 only with an `error`.
  std::uint32_t type = 0;
  /// Valid without an `error`, for a root or if Options::attributes is set.
  fs::Attributes attributes{};
  /// Why `attributes` are missing, in which case the event is `leaf`; or what Options::visit set,
  /// which does not keep a directory from being entered.
  /// Below a root, ENOENT means that the entry has just been removed.
  std::optional<Error> error{};
  /// For Options::visit.
  std::any data{};
};

struct Root {
  fs::Location location;
  /// The start of the paths of a PathTracker.
  std::string name;
};

/// The functions run on the file system's worker, ahead of Walker::read().
struct Options {
  std::optional<fs::AttributeMask> attributes{};
  std::uint32_t max_depth = std::numeric_limits<std::uint32_t>::max();
  /// Also yields `.` and `..`, as leaves.
  bool dot_entries = false;
  /// Omits the names that start with a dot.
  bool skip_hidden = false;
  /// Fetches more for a `leaf` or `enter` event that has no error, and stores it in `data`,
  /// `attributes` or `error`. Calls overlap, and an entry that is listed again is visited again.
  std::function<Task<>(Entry&, const fs::Context&)> visit{};
  /// If set, every entry of a directory is first a `leaf`, as in `ls -R`. Its subdirectories are
  /// held in memory until then, and are entered in this order. Otherwise the order is the server's.
  std::function<bool(const Entry&, const Entry&)> directory_order{};
  /// How long read() may wait for a larger batch, which saves a blocking caller context switches.
  Duration max_batch_delay{};
  /// Near this many buffered entries, those that are needed last are dropped, to be listed again.
  /// The read-ahead window is a fraction of it.
  std::size_t max_buffered_entry_count = 65536;
};

class Traversal;

/// Any thread may use it, one call at a time. Symbolic links below the roots are never followed.
/// Listing fails with ELOOP for a directory that is its own ancestor, and with ENAMETOOLONG for one
/// that is 4,096 levels deep.
class Walker {
 public:
  Walker(fs::FileSystem& file_system, fs::Context context, std::vector<Root> roots,
         Options options);
  Walker(const Walker&) = delete;
  Walker& operator=(const Walker&) = delete;
  /// Blocks in close(). On a worker, the traversal must already be closed.
  ~Walker();

  /// Returns the next events. The result is empty only at the end, and is an error only if the
  /// context's stop token is signalled. Both close the traversal.
  fs::Operation<std::vector<Entry>> read();
  /// Interrupts the read-ahead, and waits for it.
  fs::Operation<void> close();

 private:
  std::unique_ptr<Traversal> traversal_;
};

/// Builds the path of each event, without an allocation for each.
class PathTracker {
 public:
  /// Must see every `enter` event, in order. The result is valid until the next call.
  const std::string& update(const Entry& entry);

 private:
  std::string path_;
  /// The path length of the latest entry at each depth.
  std::vector<std::size_t> lengths_;
};

}  // namespace ulnet::tree
