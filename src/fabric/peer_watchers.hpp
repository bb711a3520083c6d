// One worker's subscriptions to the loss of a peer; see Worker::watch_peer().
#pragma once

#include <boost/intrusive/set.hpp>
#include <memory>
#include <ulnet/callback.hpp>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <utility>

#include "base/immovable.hpp"
#include "fabric/health.hpp"

namespace ulnet::fabric {

/// The destructor unlinks it from its PeerWatchers.
class PeerWatcher : public std::enable_shared_from_this<PeerWatcher>,
                    public boost::intrusive::set_base_hook<
                        boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  PeerWatcher(const ProcessId& watched_peer, Callback<void(const Error&)> callback)
      : peer(watched_peer), on_loss(std::move(callback)) {}

  const ProcessId peer;
  Callback<void(const Error&)> on_loss;
};

class PeerWatchers : base::Immovable {
 public:
  PeerWatchers(runtime::Loop& loop, const Topology& topology, const Health& health)
      : loop_(loop), topology_(topology), health_(health) {}

  void add(PeerWatcher& watcher) {
    if (!stopped_) watchers_.insert(watcher);
  }
  /// Thread-safe. Notifies, from a job, the watchers of the path's peer.
  void on_link_failure(const PathKey& path_key, const Error& error);
  void stop();

 private:
  struct NidOfWatcher {
    using type = Nid;
    const Nid& operator()(const PeerWatcher& watcher) const { return watcher.peer.nid; }
  };

  [[nodiscard]] bool has_other_path_up(const PathKey& failed_path) const;

  runtime::Loop& loop_;
  const Topology& topology_;
  const Health& health_;
  boost::intrusive::multiset<PeerWatcher, boost::intrusive::key_of_value<NidOfWatcher>,
                             boost::intrusive::constant_time_size<false>>
      watchers_;
  bool stopped_ = false;
};

}  // namespace ulnet::fabric
