// Copies a local directory into a Cluster.
#pragma once

#include <cstdint>
#include <stop_token>
#include <string>
#include <ulnet/error.hpp>
#include <vector>

#include "memfs/cluster.hpp"

namespace ulnet::memfs {

struct LayoutRule {
  /// For fnmatch(), on the path from the loaded directory. `*` also matches a slash.
  std::string pattern;
  /// See FileOptions::layout and DirectoryOptions::layout.
  std::string layout;
};

struct LoadOptions {
  /// The first rule that matches applies.
  std::vector<LayoutRule> file_rules{};
  std::vector<LayoutRule> directory_rules{};
  std::stop_token stop{};
};

struct LoadTotals {
  std::uint64_t entry_count = 0;
  std::uint64_t data_bytes = 0;
};

/// Makes `directory` the root, with its holes, hard links, symbolic links, devices, owners, modes,
/// times, xattrs and ACLs. Blocks, so it must not run on a worker. An error names the local path.
Result<LoadTotals> load_directory(Cluster& cluster, const std::string& directory,
                                  const LoadOptions& options = {});

}  // namespace ulnet::memfs
