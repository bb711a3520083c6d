// Runs one test: adds it to servers and clients, runs the batch, samples counters and stops.
#pragma once

#include <stop_token>
#include <string>
#include <ulnet/selftest.hpp>
#include <vector>

#include "selftest/console_session.hpp"
#include "selftest/node_resolver.hpp"

namespace ulnet::selftest {

/// `test` must be valid, and `nodes` must have an entry for each of its NIDs.
Measurement run_test(const ConsoleContext& context, const ResolvedNodes& nodes, const Test& test,
                     const std::stop_token& stop, const Console::Progress& progress);

struct RailResult {
  /// False if the client selected the rails itself, as a kernel does.
  bool is_pinned = false;
  Rate rate{};
  std::uint64_t errors = 0;
  Failure failure = Failure::none;
  /// The description of `failure`, prefixed with the NID of the node that failed.
  std::string problem{};
};

/// Like run_test(), for assignments that have one server each. Each client that supports it sends
/// only from its NID in `test` to the server's. The console's node sends from `local_source`.
/// Returns one result per assignment.
std::vector<RailResult> run_rail_test(const ConsoleContext& context, const ResolvedNodes& nodes,
                                      const Test& test, const std::stop_token& stop,
                                      const Nid& local_source = {});

}  // namespace ulnet::selftest
