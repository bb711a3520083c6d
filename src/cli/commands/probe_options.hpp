// Flags and node setup shared by `fs` and `doctor`.
#pragma once

#include <chrono>
#include <functional>
#include <ulnet/node.hpp>

#include "cli/callers/node_flags.hpp"
#include "lustre/status/target_query.hpp"

namespace ulnet::cli {

struct ProbeOptions {
  fs::Address address;
  Duration timeout = std::chrono::seconds(10);
  bool json = false;
  NodeOptions node;
};

void add_probe_flags(Flags flags, ProbeOptions& options, Caller& caller);

/// Runs `probe_function` in this process or in the daemon, with a node or its startup error.
ExitStatus run_probe(const ProbeOptions& options, Caller& caller,
                     const std::function<ExitStatus(const Result<const Node*>&,
                                                    const lustre::Deadline&)>& probe_function);

}  // namespace ulnet::cli
