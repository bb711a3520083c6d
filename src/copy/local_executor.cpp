#include "copy/local_executor.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <map>

#include "copy/local_file.hpp"
#include "copy/local_metadata.hpp"

namespace ulnet::copy {
namespace {

std::string_view get_creation_action(mode_t mode) {
  if (S_ISLNK(mode)) return "cannot create symbolic link";
  return S_ISFIFO(mode) ? "cannot create fifo" : "cannot create special file";
}

class LocalExecutor final : public Executor {
 public:
  LocalExecutor(std::string operand, const Policy& policy, std::stop_token stop)
      : tree_(std::move(operand)), policy_(policy), stop_(std::move(stop)) {}

  void submit(const Request& request, Response& response) override {
    const LocalResult<> result =
        std::visit([&](const auto& operation) { return perform(operation, response); }, request);
    if (result) return;
    response.error_number = result.error().error_number;
    response.failed_action = result.error().action;
  }

  bool flush() override { return true; }

 private:
  LocalResult<> perform(const Stat& request, Response& response) {
    constexpr std::string_view action = "cannot stat";
    const auto entry = tree_.resolve(request.path, action);
    if (!entry && entry.error().error_number == ENOENT) return {};
    if (!entry) return std::unexpected(entry.error());
    struct stat status{};
    const auto get_status = [&](int flags) {
      return fstatat(entry->get_directory(), entry->name.c_str(), &status, flags) == 0;
    };
    if (!get_status(AT_SYMLINK_NOFOLLOW) ||
        (S_ISLNK(status.st_mode) && request.follows && request.path.empty() && !get_status(0))) {
      if (errno != ENOENT) return fail_action(action);
    }
    response.mode = status.st_mode;
    response.modification_time = fs::Timestamp(std::chrono::seconds(status.st_mtim.tv_sec));
    return {};
  }

  LocalResult<> perform(const MakeDirectory& request, Response& response) {
    constexpr std::string_view action = "cannot create directory";
    const auto entry = tree_.resolve(request.path, action);
    if (!entry) return std::unexpected(entry.error());
    const mode_t creation_mode =
        policy_.preserves_attributes ? S_IRWXU : (request.mode & ALLPERMS) | S_IRWXU;
    response.is_new = mkdirat(entry->get_directory(), entry->name.c_str(), creation_mode) == 0;
    if (!response.is_new && errno != EEXIST) return fail_action(action);
    const auto directory = tree_.open_directory(request.path);
    struct stat status{};
    if (!directory || fstat(directory->get(), &status) != 0) return fail_action(action);

    const mode_t current_mode = status.st_mode & ALLPERMS;
    mode_t working_mode = current_mode;
    response.mode = current_mode;
    if (response.is_new) {
      working_mode |= S_IRWXU;
      response.mode &= request.mode | ~mode_t{S_IRWXU};
    } else if (policy_.preserves_attributes) {
      // The directory may be read-only from an earlier copy, or more accessible than the source.
      working_mode = (current_mode & (request.mode | ~mode_t{ACCESSPERMS})) | S_IRWXU;
    }
    // If this fails, so does the creation of an entry or FinishDirectory.
    if (working_mode != current_mode) {
      fchmodat(entry->get_directory(), entry->name.c_str(), working_mode,
               request.path.empty() ? 0 : AT_SYMLINK_NOFOLLOW);
    }
    return {};
  }

  LocalResult<> perform(const FinishDirectory& request, Response& /*response*/) {
    constexpr std::string_view action = "preserving permissions for";
    const auto path = tree_.open_directory(request.path);
    if (!path) return fail_action(action);
    const runtime::Descriptor directory(openat(path->get(), ".", O_RDONLY | O_CLOEXEC));
    if (!directory) return fail_action(action);
    if (policy_.preserves_attributes) return preserve_metadata({directory.get()}, request.metadata);
    if (fchmod(directory.get(), request.metadata.mode & ALLPERMS) != 0) return fail_action(action);
    return {};
  }

  LocalResult<> perform(const CreateFile& request, Response& /*response*/) {
    return LocalFile::create(tree_, request, policy_, stop_).transform([&](auto file) {
      files_[request.file_id] = std::move(file);
    });
  }

  LocalResult<> perform(const WriteData& request, Response& /*response*/) {
    const auto file = files_.find(request.file_id);
    if (file == files_.end()) return fail_action("error writing", EBADF);
    const LocalResult<> result = file->second->write(request.offset, request.data);
    // The writes that are already queued must not leave a gap in a stream.
    if (!result) files_.erase(file);
    return result;
  }

  LocalResult<> perform(const CommitFile& request, Response& /*response*/) {
    const auto file = files_.extract(request.file_id);
    if (!file) return fail_action("error writing", EBADF);
    return file.mapped()->commit(request.size_bytes);
  }

  LocalResult<> perform(const DiscardFile& request, Response& /*response*/) {
    files_.erase(request.file_id);
    return {};
  }

  LocalResult<> perform(const WriteWholeFile& request, Response& /*response*/) {
    const auto file = LocalFile::create(tree_, request.file, policy_, stop_);
    if (!file) return std::unexpected(file.error());
    return (*file)->write(0, request.data).and_then([&] {
      return (*file)->commit(request.data.size());
    });
  }

  LocalResult<> perform(const MakeSpecialFile& request, Response& /*response*/) {
    const Metadata& metadata = request.metadata;
    const std::string_view action = get_creation_action(metadata.mode);
    const auto entry = tree_.resolve(request.path, action);
    if (!entry) return std::unexpected(entry.error());
    const int directory = entry->get_directory();
    const mode_t mode =
        metadata.mode & (S_IFMT | (policy_.preserves_attributes ? S_IRWXU : ACCESSPERMS));
    const auto create = [&](const char* name) {
      return (S_ISLNK(mode) ? symlinkat(request.link_target.c_str(), directory, name)
                            : mknodat(directory, name, mode, metadata.device)) == 0;
    };
    if (!create_or_replace_entry(*entry, policy_.keeps_existing, create)) {
      return fail_action(action);
    }
    if (!policy_.preserves_attributes) return {};
    return preserve_metadata({.descriptor = directory, .name = entry->name.c_str()}, metadata);
  }

  LocalResult<> perform(const MakeHardLink& request, Response& /*response*/) {
    constexpr std::string_view action = "cannot create hard link";
    const auto existing = tree_.resolve(request.existing_path, action);
    if (!existing) return std::unexpected(existing.error());
    const auto entry = tree_.resolve(request.path, action);
    if (!entry) return std::unexpected(entry.error());
    const auto create = [&](const char* name) {
      return linkat(existing->get_directory(), existing->name.c_str(), entry->get_directory(), name,
                    0) == 0;
    };
    if (create_or_replace_entry(*entry, policy_.keeps_existing, create)) return {};
    return fail_action(action);
  }

  LocalTree tree_;
  Policy policy_;
  std::stop_token stop_;
  std::map<std::uint64_t, std::unique_ptr<LocalFile>> files_;
};

}  // namespace

std::unique_ptr<Executor> make_local_executor(std::string operand, const Policy& policy,
                                              std::stop_token stop) {
  return std::make_unique<LocalExecutor>(std::move(operand), policy, std::move(stop));
}

}  // namespace ulnet::copy
