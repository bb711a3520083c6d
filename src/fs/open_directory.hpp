// The state behind a Directory.
#pragma once

#include <memory>
#include <utility>

#include "fs/metadata/directory_stream.hpp"
#include "fs/mount.hpp"

namespace ulnet::fs {

/// Any thread may destroy it.
class OpenDirectory : base::Immovable {
 public:
  OpenDirectory(std::shared_ptr<Mount> mount, std::unique_ptr<DirectoryStream> stream)
      : mount_(std::move(mount)), fid_(stream->get_fid()), stream_(std::move(stream)) {}
  ~OpenDirectory();

  [[nodiscard]] Mount& get_mount() const { return *mount_; }
  [[nodiscard]] const Fid& get_fid() const { return fid_; }
  [[nodiscard]] DirectoryStream& get_stream() const { return *stream_; }

 private:
  std::shared_ptr<Mount> mount_;
  Fid fid_;
  std::unique_ptr<DirectoryStream> stream_;
};

}  // namespace ulnet::fs
