// The changes of <ulnet/control.hpp>, whose functions cannot be used because they block.
#pragma once

#include <span>

#include "simulation/host.hpp"

namespace ulnet::simulation {

/// Reconfigures `host` in a way that must lose no message, runs the simulation, and reverts the
/// change. Every host needs two rails to each peer, or two routes to each remote net.
void apply_random_live_change(Scheduler& scheduler, const Host& host,
                              std::span<const Host* const> peers);

}  // namespace ulnet::simulation
