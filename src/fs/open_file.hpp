#pragma once

#include <memory>
#include <ulnet/fs/file.hpp>

#include "fs/metadata/open_handle.hpp"
#include "fs/mount.hpp"

namespace ulnet::fs {

/// Must run on the worker of `mount`.
File make_file(std::shared_ptr<Mount> mount, OpenHandle handle, const OpenOptions& options);

}  // namespace ulnet::fs
