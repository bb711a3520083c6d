// Reports a daemon's configuration in a form that `ulnet serve --config`, `ulnet import` and
// `lnetctl import` accept. Each function blocks on the workers.
#pragma once

#include "daemon/daemon.hpp"
#include "daemon/reply.hpp"

namespace ulnet::daemon {

/// Includes state, counters and discovered peers.
Reply export_state(const Daemon& daemon);
/// Includes only what was configured.
Reply export_backup(const Daemon& daemon);

}  // namespace ulnet::daemon
