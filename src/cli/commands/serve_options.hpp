// The flags of `ulnet serve`.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <ulnet/fs/address.hpp>
#include <ulnet/selftest_service.hpp>
#include <ulnet/watchdog.hpp>

#include "cli/callers/node_flags.hpp"
#include "daemon/log_writer.hpp"

namespace ulnet::cli {

struct ServeOptions {
  /// Returns `drain_timeout`, or else enough time for every peer to check this router.
  [[nodiscard]] Duration get_drain_timeout() const;

  NodeOptions node{.config = {.wait_for_interfaces = true, .role = NodeRole::owner}};
  bool is_selftest_enabled = false;
  selftest::ServiceOptions selftest;
  daemon::LogOptions log;
  Duration stall_limit = WatchdogOptions{}.limit;
  std::string metrics;
  std::vector<fs::Address> allowed_file_systems;
  std::optional<Duration> drain_timeout;
};

void add_serve_flags(Flags flags, ServeOptions& options, Caller& caller);

/// Returns the values, from the command line or from files, of the flags that have no equivalent in
/// the kernel's configuration. Call it after parsing.
std::map<std::string, std::string> get_exported_flags(Flags flags);

}  // namespace ulnet::cli
