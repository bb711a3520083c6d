// The layout that `lfs` shows for an entry, where a directory without one has the root's.
#pragma once

#include <map>
#include <ulnet/fs/file_system.hpp>

namespace ulnet::cli {

/// Use it on the worker of a file system, for one file system at a time.
class LayoutReader {
 public:
  /// The result has no components if `type` is neither a regular file nor a directory.
  Task<Result<fs::Layout>> read(fs::FileSystem& file_system, const fs::Context& context,
                                fs::Location location, std::uint32_t type);

 private:
  Task<Result<fs::Layout>> read_root(fs::FileSystem& file_system, const fs::Context& context);

  std::map<const fs::FileSystem*, fs::Layout> root_layouts_;
};

/// Returns the default layout for the subdirectories of `directory`: its own, or the one that it
/// inherits, with the levels that remain.
Task<Result<std::optional<fs::DefaultDirectoryLayout>>> read_inherited_directory_layout(
    fs::FileSystem& file_system, const fs::Context& context, fs::Fid directory);

inline constexpr std::uint8_t inherit_unlimited = 0;
inline constexpr std::uint8_t inherit_none = 255;
inline constexpr std::uint8_t round_robin_none = 0;
inline constexpr std::uint8_t round_robin_unlimited = 255;

}  // namespace ulnet::cli
