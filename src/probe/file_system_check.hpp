// The steps "MGS", "file system" and "target", and large payloads to and from those services.
#pragma once

#include <span>
#include <ulnet/node.hpp>
#include <vector>

#include "lustre/status/target_query.hpp"
#include "probe/finding.hpp"

namespace ulnet::probe {

/// Appends to `findings`. Returns the reports of the MGS and the targets, or nothing if the MGS
/// cannot be read. Blocks.
std::vector<lustre::TargetReport> check_file_system(const Node& node, const fs::Address& address,
                                                    const lustre::Deadline& deadline,
                                                    Findings& findings);

/// Replaces each untested large payload step in `findings` that a service in `reports` can test.
/// Blocks.
void check_service_payloads(const Node& node, std::span<const lustre::TargetReport> reports,
                            const lustre::Deadline& deadline, Findings& findings);

}  // namespace ulnet::probe
