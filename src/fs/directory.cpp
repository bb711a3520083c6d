#include <ulnet/fs/directory.hpp>

#include "fs/open_directory.hpp"

namespace ulnet::fs {
namespace {

Task<Result<std::vector<DirectoryEntry>>> read_batch(std::shared_ptr<OpenDirectory> directory,
                                                     std::stop_token stop) {
  const auto call = directory->get_mount().begin_call(stop);
  if (!call) co_return fail(call.error());
  co_return co_await directory->get_stream().read(call->get_stop());
}

}  // namespace

OpenDirectory::~OpenDirectory() {
  Worker& worker = mount_->get_worker();
  if (worker.is_current()) return;
  worker.post([mount = std::move(mount_), stream = std::move(stream_)]() mutable {
    stream.reset();  // It refers to the mount's inodes.
    mount.reset();
  });
}

Directory::Directory(std::shared_ptr<OpenDirectory> open_directory)
    : open_directory_(std::move(open_directory)) {}

Directory::~Directory() = default;

const Fid& Directory::get_fid() const { return open_directory_->get_fid(); }

Operation<std::vector<DirectoryEntry>> Directory::read(std::stop_token stop) {
  return {open_directory_->get_mount().get_worker(), read_batch(open_directory_, std::move(stop))};
}

}  // namespace ulnet::fs
