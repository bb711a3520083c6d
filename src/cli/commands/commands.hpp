// The command table. Each `declare_*` function adds one command's flags and action.
#pragma once

#include "cli/callers/caller.hpp"
#include "cli/program/flags.hpp"

namespace ulnet::cli {

void add_all_commands(Flags program, Caller& caller);
/// Adds only the commands that may run in the daemon.
void add_daemon_commands(Flags program, Caller& caller);

using DeclareFunction = void(Flags flags, Caller& caller);
DeclareFunction declare_serve, declare_ping, declare_discover, declare_selftest, declare_fs,
    declare_doctor, declare_net, declare_peer, declare_route, declare_config, declare_triage,
    declare_generate;
/// A subcommand of `fs`.
DeclareFunction declare_fs_serve;
/// Defined in node_commands.cpp.
DeclareFunction declare_routing, declare_stats, declare_global, declare_set, declare_import,
    declare_export, declare_list_nids, declare_stacks;

}  // namespace ulnet::cli
