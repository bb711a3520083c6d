// Plans the console's own tests of single rails. See RailProbe.
#pragma once

#include <set>
#include <ulnet/selftest_matrix.hpp>
#include <vector>

#include "selftest/node_resolver.hpp"

namespace ulnet::selftest {

/// Pings the NIDs that `pairs` leave in doubt, and returns their probes, one for each role. A probe
/// that cannot run has a `problem`. `listed_nids` are those that the user named. Blocks.
std::vector<RailProbe> plan_probes(const ConsoleContext& context, const ResolvedNodes& nodes,
                                   const std::vector<PairResult>& pairs,
                                   const std::set<Nid>& listed_nids);

/// The console is always the client, so it imitates a server by reversing the transfer.
Test make_probe_test(const MatrixTest& matrix, const RailProbe& probe);

}  // namespace ulnet::selftest
