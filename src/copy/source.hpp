#pragma once

#include <string>
#include <ulnet/fs/file_system.hpp>

namespace ulnet::copy {

/// An operand of `cat` or `cp`.
struct Source {
  fs::FileSystem* file_system = nullptr;
  /// From the root of the file system.
  std::string path;
  /// For messages. Its last component names the copy in a destination directory.
  std::string text;
};

}  // namespace ulnet::copy
