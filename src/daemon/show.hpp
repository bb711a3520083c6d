// Reports a daemon's state with lnetctl's keys. Each function that takes a Daemon blocks on the
// workers.
#pragma once

#include <functional>
#include <optional>

#include "daemon/daemon.hpp"
#include "daemon/reply.hpp"

namespace ulnet::daemon {

/// lnetctl's `--verbose` levels.
enum class Detail : std::uint8_t { brief, settings, counters };

/// The address in the NID of a pending interface.
inline constexpr std::string_view unknown_address = "<?>";

Document show_nets(const Daemon& daemon, Detail detail, std::optional<Net> net_filter = {});
Document show_routing(const Daemon& daemon);
Document show_statistics(Daemon& daemon);
Document show_global(const Daemon& daemon);

void add_route_list(Reply& reply, const Daemon& daemon, Detail detail,
                    const std::function<bool(const Route&)>& filter = {});
/// Lists configured and discovered peers, and neighbours with recent traffic.
void add_peer_list(Reply& reply, const Daemon& daemon, Detail detail,
                   std::span<const Nid> nid_filter = {});
/// Lists only the primary NIDs of those peers.
void add_primary_nid_list(Reply& reply, const Daemon& daemon);

/// Returns the values on `net` of the supported parameters of `module` that lnet.conf can express.
/// `module` is an LND module or "lnet".
config::ParameterValues get_module_settings(const Config& config, std::string_view module,
                                            Net net = {});
config::ParameterValues get_net_settings(const Config& config, Net net);

}  // namespace ulnet::daemon
