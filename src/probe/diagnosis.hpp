// Checks each prerequisite of a mount in order, to find the failing step and its cause.
#pragma once

#include <ulnet/fs/address.hpp>
#include <ulnet/node.hpp>

#include "config/node_options.hpp"
#include "lustre/status/deadline.hpp"
#include "probe/finding.hpp"

namespace ulnet::probe {

struct DiagnosisOptions {
  fs::Address address;
  lustre::Deadline deadline;
  /// If true, the node has all NIDs and routes that may be used. If false, it is a one-shot node
  /// that was started for `address`, and other rails may need other source NIDs.
  bool is_node_complete = false;
};

/// Checks the network path to each of `address.mgs_nids`. If `address.fs_name` is not empty, then
/// checks the file system and the paths to its servers. Blocks, so it must not be called on a
/// worker.
Findings diagnose(const Node& node, const config::NodeOptions& node_options,
                  const DiagnosisOptions& options);

}  // namespace ulnet::probe
