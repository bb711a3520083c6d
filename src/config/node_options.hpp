// Node settings from configuration files and command-line flags.
#pragma once

#include <string>
#include <vector>

#include "config/site.hpp"

namespace ulnet::config {

struct NodeOptions {
  /// Settings from files, overridden by flags. `nids`, `routes` and `peers` come from flags only.
  Config config{};
  bool has_files = false;
  Site site{};
  /// Warnings about ignored settings in the files.
  std::vector<std::string> notes{};
};

/// Returns the Config for `serve`. Logs ignored settings to `options.config.log`.
Result<Config> make_server_config(const NodeOptions& options);

}  // namespace ulnet::config
