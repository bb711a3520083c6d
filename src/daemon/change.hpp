// Configuration changes to a running daemon. Each is applied completely or not at all. The caller
// must hold `Daemon::change_mutex`.
#pragma once

#include <string>
#include <vector>

#include "config/site.hpp"
#include "daemon/daemon.hpp"

namespace ulnet::daemon {

/// Warnings about ignored parts of a request and about side effects.
using Notes = std::vector<std::string>;

/// Adds the interfaces, routes and peers of `site` that the node lacks, and applies the settings of
/// `site`.
Result<void> add_site(Daemon& daemon, const config::Site& site, Notes& notes);
/// Removes the nets, routes and peers of `site` that the node has. A route is also removed with the
/// last interface that reaches its gateway.
Result<void> remove_site(Daemon& daemon, const config::Site& site, Notes& notes);

/// Returns the NIDs of `node` that match `network`. An entry without a name or NID matches every
/// NID on the net.
std::vector<Nid> find_matching_nids(const Node& node, const config::Network& network);

}  // namespace ulnet::daemon
