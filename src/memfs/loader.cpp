#include "memfs/loader.hpp"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <map>
#include <ranges>
#include <system_error>
#include <ulnet/fs/error.hpp>
#include <utility>
#include <variant>

#include "memfs/store/xattrs.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::memfs {
namespace {

/// Changes go to the worker in batches, because a handoff costs more than a small file.
constexpr std::size_t max_batch_size = 1024;

std::unexpected<Error> fail_for_path(const std::string& path, int error_number,
                                     std::string reason = {}) {
  if (reason.empty()) reason = std::generic_category().message(error_number);
  return fs::fail_with_errno(error_number, std::format("cannot load {:?}: {}", path, reason));
}

std::string find_layout(const std::vector<LayoutRule>& rules, const std::string& path) {
  const auto rule = std::ranges::find_if(rules, [&path](const LayoutRule& candidate) {
    return fnmatch(candidate.pattern.c_str(), path.c_str(), 0) == 0;
  });
  return rule != rules.end() ? rule->layout : std::string();
}

AttributeChanges to_changes(const struct stat& status) {
  return {.mode = status.st_mode & ALLPERMS,
          .uid = status.st_uid,
          .gid = status.st_gid,
          .access_time = fs::Timestamp(std::chrono::seconds(status.st_atime)),
          .modification_time = fs::Timestamp(std::chrono::seconds(status.st_mtime))};
}

class Loader {
 public:
  Loader(Cluster& cluster, std::string root, const LoadOptions& options)
      : cluster_(cluster), tree_(cluster.get_tree()), root_(std::move(root)), options_(options) {}

  Result<LoadTotals> run();

 private:
  struct Change {
    std::string path;
    std::variant<fs::Operation<fs::Fid>, fs::Operation<void>> operation;
  };

  [[nodiscard]] std::string get_local_path(const std::string& path) const {
    return path.empty() ? root_ : std::format("{}/{}", root_, path);
  }
  Result<void> load_children(const std::string& directory);
  Result<void> load_entry(const std::string& path);
  Result<void> load_file(const std::string& path, const struct stat& status);
  Result<void> read_extents(const std::string& path, FileOptions& file);
  Result<void> load_xattrs(const std::string& path, const std::string& local_path);
  Result<void> flush();
  Task<Result<void>> apply_batch();

  Cluster& cluster_;
  const Tree tree_;
  const std::string root_;
  const LoadOptions& options_;

  std::vector<Change> batch_;
  /// The capacity, less what is stored and the data in `batch_`.
  std::uint64_t free_bytes_ = 0;
  LoadTotals totals_;
  /// In the order of their discovery. Their times are set last.
  std::vector<std::pair<std::string, AttributeChanges>> directories_;
  std::map<std::pair<dev_t, ino_t>, std::string> linked_paths_;
  std::string xattr_names_ = std::string(max_xattr_bytes, '\0');
  std::string xattr_value_ = std::string(max_xattr_bytes, '\0');
};

Result<LoadTotals> Loader::run() {
  struct stat status{};
  if (stat(root_.c_str(), &status) != 0) return fail_for_path(root_, errno);
  directories_.emplace_back("", to_changes(status));
  // The slash follows a symbolic link.
  Result<void> result = flush().and_then([this] { return load_xattrs("", root_ + '/'); });
  for (std::size_t index = 0; result && index < directories_.size(); ++index) {
    result = load_children(std::string(directories_[index].first));
  }
  for (const auto& [path, changes] : directories_) {
    if (result && batch_.size() >= max_batch_size) result = flush();
    if (result) batch_.emplace_back(path, tree_.set_attributes(path, changes));
  }
  return result.and_then([this] { return flush(); }).transform([this] { return totals_; });
}

Result<void> Loader::load_children(const std::string& directory) {
  const std::string local_path = get_local_path(directory);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(local_path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (options_.stop.stop_requested()) return fail(Errc::cancelled, "loading was interrupted");
    const std::string name = entry->path().filename();
    Result<void> result =
        load_entry(directory.empty() ? name : std::format("{}/{}", directory, name));
    if (result && batch_.size() >= max_batch_size) result = flush();
    if (!result) return result;
  }
  if (error) return fail_for_path(local_path, error.value());
  return {};
}

Result<void> Loader::load_entry(const std::string& path) {
  const std::string local_path = get_local_path(path);
  struct stat status{};
  if (lstat(local_path.c_str(), &status) != 0) return fail_for_path(local_path, errno);
  ++totals_.entry_count;
  if (!S_ISDIR(status.st_mode) && status.st_nlink > 1) {
    const auto [first, is_new] = linked_paths_.try_emplace({status.st_dev, status.st_ino}, path);
    if (!is_new) {
      batch_.emplace_back(path, tree_.link(first->second, path));
      return {};
    }
  }

  const AttributeChanges changes = to_changes(status);
  if (S_ISREG(status.st_mode)) {
    if (auto loaded = load_file(path, status); !loaded) return loaded;
  } else if (S_ISDIR(status.st_mode)) {
    batch_.emplace_back(path, tree_.create_directory(
                                  path, {.layout = find_layout(options_.directory_rules, path)}));
    directories_.emplace_back(path, changes);
  } else if (S_ISLNK(status.st_mode)) {
    std::error_code error;
    std::string target = std::filesystem::read_symlink(local_path, error);
    if (error) return fail_for_path(local_path, error.value());
    batch_.emplace_back(path, tree_.create_symbolic_link(path, std::move(target), changes));
  } else {
    batch_.emplace_back(path,
                        tree_.create_node(path, status.st_mode & S_IFMT, status.st_rdev, changes));
  }
  return load_xattrs(path, local_path);
}

Result<void> Loader::load_file(const std::string& path, const struct stat& status) {
  FileOptions file{.layout = find_layout(options_.file_rules, path),
                   .attributes = to_changes(status),
                   .min_size_bytes = static_cast<std::uint64_t>(status.st_size)};
  if (status.st_size > 0) {
    if (auto read = read_extents(get_local_path(path), file); !read) return read;
  }
  batch_.emplace_back(path, tree_.create_file(path, std::move(file)));
  return {};
}

Result<void> Loader::read_extents(const std::string& path, FileOptions& file) {
  const runtime::Descriptor source(
      open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!source) return fail_for_path(path, errno);
  for (off_t end = 0; std::cmp_less(end, file.min_size_bytes);) {
    const off_t start = lseek(source.get(), end, SEEK_DATA);
    if (start < 0 && errno == ENXIO) break;
    end = start < 0 ? start : lseek(source.get(), start, SEEK_HOLE);
    if (end <= start) return fail_for_path(path, end < 0 ? errno : EIO);
    const auto size_bytes = static_cast<std::size_t>(end - start);
    if (size_bytes > free_bytes_) {
      return fail_for_path(path, ENOSPC,
                           std::format("{} bytes of data exceed the {} that remain of the capacity",
                                       size_bytes, free_bytes_));
    }
    free_bytes_ -= size_bytes;
    totals_.data_bytes += size_bytes;
    std::vector<std::byte>& data = file.extents[static_cast<std::uint64_t>(start)];
    data.resize(size_bytes);
    for (std::span<std::byte> unread = data; !unread.empty();) {
      const ssize_t count =
          pread(source.get(), unread.data(), unread.size(), end - std::ssize(unread));
      if (count < 0) return fail_for_path(path, errno);
      if (count == 0) return fail_for_path(path, EIO, "the file has shrunk");
      unread = unread.subspan(static_cast<std::size_t>(count));
    }
  }
  return {};
}

Result<void> Loader::load_xattrs(const std::string& path, const std::string& local_path) {
  const ssize_t list_bytes =
      llistxattr(local_path.c_str(), xattr_names_.data(), xattr_names_.size());
  if (list_bytes < 0) return errno == ENOTSUP ? Result<void>() : fail_for_path(local_path, errno);
  const std::string_view names(xattr_names_.data(), static_cast<std::size_t>(list_bytes));
  for (const auto word : std::views::split(names, '\0')) {
    std::string name(word.begin(), word.end());
    if (name.empty() || is_reserved_xattr(name)) continue;
    const ssize_t size_bytes =
        lgetxattr(local_path.c_str(), name.c_str(), xattr_value_.data(), xattr_value_.size());
    if (size_bytes < 0) return fail_for_path(local_path, errno);
    batch_.emplace_back(
        path, tree_.set_xattr(path, std::move(name),
                              xattr_value_.substr(0, static_cast<std::size_t>(size_bytes))));
  }
  return {};
}

Result<void> Loader::flush() { return cluster_.get_worker().run(apply_batch()); }

Task<Result<void>> Loader::apply_batch() {
  for (Change& change : std::exchange(batch_, {})) {
    Result<void> result;
    if (auto* const creation = std::get_if<fs::Operation<fs::Fid>>(&change.operation)) {
      const Result<fs::Fid> created = co_await std::move(*creation);
      if (!created) result = fail(created.error());
    } else {
      result = co_await std::get<fs::Operation<void>>(std::move(change.operation));
    }
    if (result) continue;
    co_return fail_for_path(get_local_path(change.path), fs::get_errno(result.error()),
                            result.error().message);
  }
  const Result<Report> report = co_await cluster_.get_report();
  co_return report.transform([this](const Report& current) { free_bytes_ = current.free_bytes; });
}

}  // namespace

Result<LoadTotals> load_directory(Cluster& cluster, const std::string& directory,
                                  const LoadOptions& options) {
  return Loader(cluster, directory, options).run();
}

}  // namespace ulnet::memfs
