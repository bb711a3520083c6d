#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <ulnet/nid.hpp>

namespace ulnet::fabric {

/// The preferred gateway of each routed net. Unlike a worker's RouteTable it is thread-safe, so
/// that Node::worker_for() need not wait for a worker. Sending does not use it.
class GatewayMap {
 public:
  /// Removes the entry for `net` if `gateway` is nullopt.
  void set_gateway(Net net, const std::optional<Nid>& gateway) {
    const std::lock_guard lock(mutex_);
    if (gateway) {
      gateways_[net] = *gateway;
    } else {
      gateways_.erase(net);
    }
    is_empty_ = gateways_.empty();
  }

  /// Returns the gateway for the net of `destination`, or `destination` if that net has none.
  [[nodiscard]] Nid get_next_hop(const Nid& destination) const {
    if (is_empty_) return destination;
    const std::lock_guard lock(mutex_);
    const auto position = gateways_.find(destination.net());
    return position != gateways_.end() ? position->second : destination;
  }

 private:
  mutable std::mutex mutex_;
  std::map<Net, Nid> gateways_;
  /// Avoids the lock on a node without routes.
  std::atomic<bool> is_empty_{true};
};

}  // namespace ulnet::fabric
