// Flags shared by all commands that start a node.
#pragma once

#include <ulnet/config.hpp>
#include <vector>

#include "cli/callers/caller.hpp"
#include "cli/program/flags.hpp"
#include "config/node_options.hpp"

namespace ulnet::cli {

using config::NodeOptions;

/// The `default_value` of every `--source` option.
inline constexpr const char* default_source_help = "selected by the IP routing table";

/// Declare other flags that change a setting after this call, so that they override `--config`.
/// `on_files_read` is called after `--config` is applied, and before those flags.
void add_node_flags(Flags flags, NodeOptions& options, Caller& caller,
                    const std::function<void()>& on_files_read = {});
/// For commands that start a client node.
void add_source_option(Flags flags, NodeOptions& options);
/// For commands that can use more than one worker.
void add_workers_option(Flags flags, Config& config);
/// For servers.
void add_accept_option(Flags flags, Config& config);

/// Adds an option that takes NIDs, NID ranges or lists. Appends to `nids`, without duplicates.
void add_nids_option(Flags flags, Flags::Option option, std::vector<Nid>& nids);

}  // namespace ulnet::cli
