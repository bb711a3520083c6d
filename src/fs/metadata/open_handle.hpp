// A regular file that is open on its MDT, which keeps its data alive after an unlink.
#pragma once

#include <stop_token>
#include <ulnet/fs/context.hpp>
#include <utility>

#include "fs/metadata/inode.hpp"

namespace ulnet::fs {

/// Use and destroy it on the worker. The destructor closes the file in the background.
class OpenHandle {
 public:
  OpenHandle(InodeRef inode, Credentials credentials, lustre::MdtHandle handle)
      : inode_(std::move(inode)),
        credentials_(std::move(credentials)),
        handle_(std::move(handle)) {}

  [[nodiscard]] Inode& get_inode() const { return *inode_; }
  /// Of the opener.
  [[nodiscard]] const Credentials& get_credentials() const { return credentials_; }

  /// False once a suspension or an eviction has taken the MDT's handle.
  [[nodiscard]] bool is_open() const { return handle_.is_open(); }
  /// Unless is_open(), opens the file again. Fails with ESTALE if it has been removed meanwhile.
  Task<Result<void>> ensure_open(std::stop_token stop);
  /// Waits for the MDT's reply. No ensure_open() may be in progress, or follow.
  Task<Result<void>> close(std::stop_token stop = {}) { return handle_.close(std::move(stop)); }

 private:
  InodeRef inode_;
  Credentials credentials_;
  lustre::MdtHandle handle_;
};

/// Opens a regular file or a directory for reading, by FID. The MDT checks the permission.
Task<Result<lustre::MdtHandle>> open_inode(const Context& context, Inode& inode);

}  // namespace ulnet::fs
