// Configured interfaces that have no address yet. They have no NID, so the node starts without them
// and without the routes whose gateways only they reach. Both are kept in a "pending" Site.
#pragma once

#include <thread>

#include "config/node_options.hpp"
#include "daemon/daemon.hpp"

namespace ulnet::daemon {

/// Removes the pending interfaces and routes from `options`, and returns them. Logs each interface.
config::Site extract_pending_site(config::NodeOptions& options);

/// Returns a thread that adds each pending interface of `daemon`, with its routes, when the
/// interface has an address.
std::jthread start_pending_site_thread(Daemon& daemon);

/// Returns true if `pending` has an interface that `interface` selects on `net`. An entry without a
/// name or NID selects all of them.
bool has_pending_interface(const config::Site& pending, Net net,
                           const config::Interface& interface);
/// Removes from `pending` the interfaces and routes that `site` lists, and the routes that are left
/// without an interface.
void remove_pending(config::Site& pending, const config::Site& site);

}  // namespace ulnet::daemon
