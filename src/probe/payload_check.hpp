// The steps "large send" and "large receive" on a tcp path.
#pragma once

#include "probe/finding.hpp"
#include "probe/probe_socket.hpp"

namespace ulnet::probe {

/// Returns a finding for each direction. If large packets are lost, searches for the path MTU until
/// `deadline`. Blocks.
Findings check_large_packets(const TcpPath& path, const lustre::Deadline& deadline);

/// Returns the finding of a direction that cannot be tested.
Finding make_untested_finding(Step step, const Nid& peer, std::string_view reason);

}  // namespace ulnet::probe
