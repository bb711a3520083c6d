// Ends the redirection of a NID that a discovered peer has removed.
//
// Messages for such a NID go to the peer's other NIDs. Another node may take the address, so the
// redirection lasts only while traffic keeps the NID probed, and for a short time before that.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "fabric/peer_table.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

class WorkerContext;

class WithdrawnNidTracker : base::Immovable {
 public:
  explicit WithdrawnNidTracker(WorkerContext& context) : context_(context) {}

  /// Tracks the withdrawn NIDs of `peer` whose paths this worker owns.
  void track_peer(const Peer& peer);

 private:
  [[nodiscard]] bool was_in_use(const Nid& nid) const;
  void expire_nids();
  void remove_nid(const Nid& nid) const;

  WorkerContext& context_;
  boost::unordered_flat_map<Nid, Instant> expiry_times_;
  runtime::Timer timer_{runtime::Delegate::bind<&WithdrawnNidTracker::expire_nids>(this)};
};

}  // namespace ulnet::fabric
