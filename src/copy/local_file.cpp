#include "copy/local_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <vector>

#include "copy/local_metadata.hpp"
#include "copy/wait_for_descriptor.hpp"
#include "runtime/sleep.hpp"

namespace ulnet::copy {
namespace {

using runtime::Descriptor;

constexpr std::string_view create_action = "cannot create regular file";
constexpr std::string_view write_action = "error writing";
constexpr mode_t private_file_mode = S_IRUSR | S_IWUSR;
constexpr std::size_t hole_block_bytes = 4096;
constexpr std::size_t overwrite_buffer_bytes = std::size_t{1} << 20U;
constexpr std::chrono::milliseconds fifo_open_period{10};
constexpr std::array<std::byte, 16 * hole_block_bytes> zero_bytes{};

/// Writes to a file whose blocks are holes, and skips the blocks of `data` that are all zeros.
/// Block counts cannot tell whether a Lustre file has holes. Updates `written_end`.
bool write_sparse(int file, std::uint64_t offset, std::span<const std::byte> data,
                  std::uint64_t& written_end) {
  const auto get_block_bytes = [&](std::size_t index) {
    return std::min(hole_block_bytes - ((offset + index) % hole_block_bytes), data.size() - index);
  };
  const auto is_zero_block = [&](std::size_t index) {
    return std::memcmp(&data[index], zero_bytes.data(), get_block_bytes(index)) == 0;
  };
  for (std::size_t start = 0, end = 0; end < data.size(); start = end) {
    while (start < data.size() && is_zero_block(start)) start += get_block_bytes(start);
    for (end = start; end < data.size() && !is_zero_block(end);) end += get_block_bytes(end);
    while (start < end) {
      const ssize_t count =
          pwrite(file, &data[start], end - start, static_cast<off_t>(offset + start));
      if (count < 0) return false;
      start += static_cast<std::size_t>(count);
      written_end = offset + start;
    }
  }
  return true;
}

/// Replaces the contents of `destination`. Frees the blocks of `source` meanwhile, so that a file
/// system that holds both does not fill up.
bool move_contents(int source, int destination, std::uint64_t size_bytes) {
  if (ftruncate(destination, 0) != 0) return false;
  std::vector<std::byte> buffer(std::min<std::uint64_t>(size_bytes, overwrite_buffer_bytes));
  std::uint64_t written_end = 0;
  for (off_t offset = 0; (offset = lseek(source, offset, SEEK_DATA)) >= 0;) {
    const ssize_t count = pread(source, buffer.data(), buffer.size(), offset);
    if (count <= 0) return false;
    fallocate(source, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, count);
    const auto data = std::span(buffer).first(static_cast<std::size_t>(count));
    if (!write_sparse(destination, static_cast<std::uint64_t>(offset), data, written_end)) {
      return false;
    }
    offset += count;
  }
  return errno == ENXIO && ftruncate(destination, static_cast<off_t>(size_bytes)) == 0;
}

/// A device or a FIFO, which gets zeros in place of holes, and keeps its attributes.
class StreamFile final : public LocalFile {
 public:
  StreamFile(Descriptor descriptor, std::stop_token stop)
      : descriptor_(std::move(descriptor)), stop_(std::move(stop)) {}

  LocalResult<> write(std::uint64_t offset, std::span<const std::byte> data) override {
    while (position_ < offset) {
      const auto count = std::min<std::uint64_t>(offset - position_, zero_bytes.size());
      if (!append(std::span(zero_bytes).first(count))) return fail_action(write_action);
    }
    if (!append(data)) return fail_action(write_action);
    return {};
  }

  LocalResult<> commit(std::uint64_t size_bytes) override { return write(size_bytes, {}); }

 private:
  bool append(std::span<const std::byte> data) {
    while (!data.empty()) {
      errno = EINTR;
      if (stop_.stop_requested()) return false;
      const ssize_t count = ::write(descriptor_.get(), data.data(), data.size());
      if (count >= 0) {
        data = data.subspan(static_cast<std::size_t>(count));
        position_ += static_cast<std::size_t>(count);
      } else if (errno != EAGAIN || !wait_for_descriptor(descriptor_.get(), POLLOUT, stop_)) {
        return false;
      }
    }
    return true;
  }

  Descriptor descriptor_;
  std::stop_token stop_;
  std::uint64_t position_ = 0;
};

/// The file that a copy overwrites. It is not open if there is none whose attributes must be kept.
struct ExistingFile {
  Descriptor descriptor{};
  struct stat status{};
  /// Renaming over the destination would not change this file under all of its names.
  bool must_keep_inode = false;
};

class StagedFile final : public LocalFile {
 public:
  StagedFile(LocalEntry entry, ExistingFile existing, Metadata metadata, const Policy& policy)
      : entry_(std::move(entry)),
        existing_(std::move(existing)),
        metadata_(std::move(metadata)),
        policy_(policy) {}
  ~StagedFile() override {
    if (!temporary_name_.empty()) unlinkat(entry_.get_directory(), temporary_name_.c_str(), 0);
  }

  LocalResult<> open() {
    if (create_temporary_file()) return {};
    if (!existing_.descriptor || (errno != EACCES && errno != EPERM && errno != EROFS)) {
      return fail_action(create_action);
    }
    // A file can be writable in a directory that is not.
    const char* const directory = secure_getenv("TMPDIR");
    auto entry = resolve_user_path(std::string(directory != nullptr ? directory : "/tmp") + "/.",
                                   create_action);
    if (!entry) return std::unexpected(entry.error());
    entry_ = std::move(*entry);
    existing_.must_keep_inode = true;
    if (!create_temporary_file()) return fail_action(create_action);
    return {};
  }

  LocalResult<> write(std::uint64_t offset, std::span<const std::byte> data) override {
    if (!write_sparse(file_.get(), offset, data, written_end_)) return fail_action(write_action);
    return {};
  }

  LocalResult<> commit(std::uint64_t size_bytes) override {
    if (written_end_ < size_bytes && ftruncate(file_.get(), static_cast<off_t>(size_bytes)) != 0) {
      return fail_action("failed to extend");
    }
    // NFS reports a failed write when any descriptor of the file is closed.
    if (!temporary_name_.empty() && close(dup(file_.get())) != 0) return fail_action(write_action);
    if (existing_.descriptor &&
        (existing_.must_keep_inode ||
         !inherit_metadata(file_.get(), existing_.descriptor.get(), existing_.status,
                           !policy_.preserves_attributes))) {
      return overwrite_existing(size_bytes);
    }
    const LocalResult<> result = preserve_attributes(file_);
    if (assign_final_name()) return result;
    if (errno == EEXIST && policy_.keeps_existing) return {};
    // The destination may be a mount point.
    if (errno == EBUSY && existing_.descriptor) return overwrite_existing(size_bytes);
    return fail_action(create_action);
  }

 private:
  bool create_temporary_file() {
    // Otherwise the kernel applies the umask or the directory's default ACL, as it does for cp.
    const mode_t mode = policy_.preserves_attributes || existing_.descriptor
                            ? private_file_mode
                            : metadata_.mode & ACCESSPERMS;
    const auto open_file = [&](const char* name, int flags) {
      file_ = Descriptor(openat(entry_.get_directory(), name, flags | O_RDWR | O_CLOEXEC, mode));
      return static_cast<bool>(file_);
    };
    if (open_file(".", O_TMPFILE)) return true;
    temporary_name_ = create_temporary_entry(std::bind_back(open_file, O_CREAT | O_EXCL));
    return !temporary_name_.empty();
  }

  bool assign_final_name() {
    const int directory = entry_.get_directory();
    if (temporary_name_.empty()) {
      return create_or_replace_entry(entry_, policy_.keeps_existing, [&](const char* name) {
        if (linkat(file_.get(), "", directory, name, AT_EMPTY_PATH) == 0) return true;
        // Before Linux 6.10, AT_EMPTY_PATH needs a capability.
        return errno == ENOENT && linkat(AT_FDCWD, get_descriptor_path(file_.get()).c_str(),
                                         directory, name, AT_SYMLINK_FOLLOW) == 0;
      });
    }
    const auto rename_file = [&](unsigned flags) {
      return renameat2(directory, temporary_name_.c_str(), directory, entry_.name.c_str(), flags);
    };
    // NFS supports no flags.
    if (rename_file(policy_.keeps_existing ? RENAME_NOREPLACE : 0) != 0 &&
        (errno != EINVAL || rename_file(0) != 0)) {
      return false;
    }
    temporary_name_.clear();
    return true;
  }

  LocalResult<> overwrite_existing(std::uint64_t size_bytes) {
    const int existing = existing_.descriptor.get();
    if (policy_.preserves_attributes) {
      fchmod(existing, existing_.status.st_mode & (metadata_.mode | S_IRWXU) & ACCESSPERMS);
    }
    if (!move_contents(file_.get(), existing, size_bytes) || close(dup(existing)) != 0) {
      return fail_action(write_action);
    }
    return preserve_attributes(existing_.descriptor);
  }

  LocalResult<> preserve_attributes(const Descriptor& file) {
    if (!policy_.preserves_attributes) return {};
    return preserve_metadata({file.get()}, metadata_);
  }

  LocalEntry entry_;
  ExistingFile existing_;
  Metadata metadata_;
  Policy policy_;
  Descriptor file_;
  /// Empty for O_TMPFILE.
  std::string temporary_name_;
  std::uint64_t written_end_ = 0;
};

/// Opens `entry` for writing, unless it is absent or is to be replaced by an unrelated file.
LocalResult<ExistingFile> open_existing(const LocalEntry& entry, bool is_operand,
                                        const Policy& policy, const std::stop_token& stop) {
  ExistingFile file;
  const char* const name = entry.name.c_str();
  if (fstatat(entry.get_directory(), name, &file.status, AT_SYMLINK_NOFOLLOW) != 0) return file;
  if (!is_operand && !S_ISREG(file.status.st_mode)) return file;
  const bool is_link = S_ISLNK(file.status.st_mode);
  if (is_link && fstatat(entry.get_directory(), name, &file.status, 0) != 0) return file;
  const bool has_hard_links = S_ISREG(file.status.st_mode) && file.status.st_nlink > 1;
  // `cp -a` gives the destination the hard links of the source, and so breaks the existing ones.
  if (has_hard_links && policy.preserves_all && !is_link) return file;
  file.must_keep_inode = is_link || has_hard_links;

  const int flags = O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (is_operand ? 0 : O_NOFOLLOW);
  while (!(file.descriptor = Descriptor(openat(entry.get_directory(), name, flags)))) {
    // A FIFO has no reader yet, or another process has a lease on the file.
    const bool must_wait = (errno == ENXIO && S_ISFIFO(file.status.st_mode)) || errno == EAGAIN;
    if (!must_wait && policy.forces) return ExistingFile{};
    if (!must_wait) return fail_action(create_action);
    if (runtime::wait_for_stop(stop, fifo_open_period)) return fail_action(create_action, EINTR);
  }
  return file;
}

}  // namespace

LocalResult<std::unique_ptr<LocalFile>> LocalFile::create(LocalTree& tree,
                                                          const CreateFile& request,
                                                          const Policy& policy,
                                                          const std::stop_token& stop) {
  auto entry = tree.resolve(request.path, create_action);
  if (!entry) return std::unexpected(entry.error());
  if (entry->name.ends_with('/')) return fail_action(create_action, ENOTDIR);
  const bool is_operand = request.path.empty();
  auto existing = request.exists ? open_existing(*entry, is_operand, policy, stop) : ExistingFile{};
  if (!existing) return std::unexpected(existing.error());
  if (existing->descriptor && !S_ISREG(existing->status.st_mode)) {
    return std::make_unique<StreamFile>(std::move(existing->descriptor), stop);
  }
  if (is_operand && existing->must_keep_inode) {
    // The temporary file belongs on the file system of a link's target.
    std::error_code ignored_error;
    const auto target = std::filesystem::canonical(tree.get_operand(), ignored_error);
    entry = resolve_user_path(target, create_action).value_or(*entry);
  }
  auto file = std::make_unique<StagedFile>(std::move(*entry), std::move(*existing),
                                           request.metadata, policy);
  return file->open().transform([&] { return std::unique_ptr<LocalFile>(std::move(file)); });
}

}  // namespace ulnet::copy
