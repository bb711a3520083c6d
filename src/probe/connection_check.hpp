// The steps from "route" to "ping" for a neighbour.
//
// The drivers report why a connection failed, so one LNet ping checks all of these steps. A
// separate probe for each would make the server log an error for each.
#pragma once

#include "probe/finding.hpp"
#include "probe/pinger.hpp"
#include "probe/probe_socket.hpp"

namespace ulnet::probe {

/// Returns a finding for each step up to the first failure, given the result of a ping on `path`.
/// Blocks if another connection is needed to distinguish two causes.
Findings check_connection(const TcpPath& path, const Result<PingReply>& ping,
                          const lustre::Deadline& deadline);

Finding make_ping_finding(const Nid& peer, const PingReply& reply);

/// Returns the finding for an `error` that prevented a local node from starting.
Finding make_startup_finding(const Error& error);

}  // namespace ulnet::probe
