// Runs a command in the daemon if it needs a NID, route, port or privilege that only the daemon
// has.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <ulnet/node.hpp>

#include "cli/callers/caller.hpp"
#include "config/node_options.hpp"

namespace ulnet::cli {

struct HostedCommand {
  const config::NodeOptions& node;
  /// The NIDs that the command sends to.
  std::span<const Nid> peers;
  /// The only file that the command may write.
  std::string output_path{};
  /// Whether the command sends only from `--source`, even on a node that has other NIDs on its net.
  bool can_select_source = false;
  /// Whether to use the daemon's rails and peers even if the command could share its NID.
  bool prefers_daemon = false;
  /// The size of the buffers that the command allocates.
  std::size_t memory_bytes = 0;
  /// The file systems whose files the command uses, with the caller's identity.
  std::span<const fs::Address> file_systems{};
};

/// Runs `command` in this process or in the daemon. The daemon rejects it if `hosted.node`
/// conflicts with the daemon's configuration.
ExitStatus run_hosted(Caller& caller, const HostedCommand& hosted,
                      const std::function<ExitStatus()>& command);

/// Returns the daemon's node or, outside the daemon, the result of `start`.
Result<std::shared_ptr<const Node>> get_or_start_node(const Caller& caller,
                                                      const std::function<Result<Node>()>& start);

}  // namespace ulnet::cli
