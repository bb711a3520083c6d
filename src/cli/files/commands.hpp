// The subcommands of `ulnet fs` that act on files.
#pragma once

#include "cli/callers/caller.hpp"

namespace ulnet::cli {

/// ls, stat, du, find, getstripe, getdirstripe and path2fid.
void add_listing_commands(Flags fs, Caller& caller);
/// cat and cp.
void add_copy_commands(Flags fs, Caller& caller);

}  // namespace ulnet::cli
