// Finds the node that owns each NID of a test, and a NID at which the console reaches it.
#pragma once

#include <map>
#include <set>
#include <ulnet/selftest.hpp>

namespace ulnet::selftest {

/// The state of a Console.
struct ConsoleContext {
  /// Shorter for a NID that timed out in the previous test, so that a sweep is not delayed by the
  /// full timeout in each test.
  [[nodiscard]] Duration get_initial_timeout(const Nid& nid) const {
    return timed_out_nids.contains(nid) ? options.timeout / 4 : options.timeout;
  }

  const Node& node;
  const ConsoleOptions& options;
  std::set<Nid>& timed_out_nids;
};

struct ResolvedNode {
  /// A NID of the node that replied to the console's ping.
  Nid control_nid;
  PeerInfo info;
};

using ResolvedNodes = std::map<Nid, Result<ResolvedNode>>;

/// Returns an entry for each of `nids`, and for the other NIDs of their nodes. A NID is resolved if
/// any NID of its node replies, so one dead rail causes neither a failure nor a delay. Blocks.
ResolvedNodes resolve_nodes(const ConsoleContext& context, const std::set<Nid>& nids);

/// Returns null if `nid` is not resolved.
const PeerInfo* find_peer_info(const ResolvedNodes& nodes, const Nid& nid);
/// Returns `nid` if it is not resolved.
Nid get_primary_nid(const ResolvedNodes& nodes, const Nid& nid);

}  // namespace ulnet::selftest
