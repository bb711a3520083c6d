// The Lustre file system client. Start with fs::FileSystem.
#pragma once

#include <ulnet/fs/directory.hpp>
#include <ulnet/fs/file.hpp>
#include <ulnet/fs/file_system.hpp>
