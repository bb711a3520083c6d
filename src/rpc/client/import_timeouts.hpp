// The adaptive timeout estimates of one import (Lustre's `imp_at`), and the progress of its
// transfers, which postpones timeouts.
#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <ulnet/operations.hpp>
#include <utility>

#include "rpc/wire/adaptive_timeout.hpp"
#include "rpc/wire/message.hpp"
#include "rpc/wire/progress_log.hpp"

namespace ulnet::rpc {

class ImportTimeouts {
 public:
  /// The timeout for a service without adaptive timeouts: Lustre's `obd_timeout`.
  static constexpr Seconds fixed_timeout{100};

  /// The timeout of a request to `portal`, excluding the network latency.
  Seconds get_request_timeout(Portal portal) {
    const Seconds estimate = get_service_time(portal).get();
    return estimate + (estimate / 4) + Seconds{5};
  }

  [[nodiscard]] Seconds get_network_latency() const { return network_latency_.get(); }

  /// Updates both estimates from a reply that arrived `round_trip_time` after its request was sent
  /// to `portal`.
  void record_reply(Portal portal, const Body& reply, Duration round_trip_time, Instant now) {
    const Seconds elapsed = to_whole_seconds(round_trip_time);
    const Seconds transit_time = elapsed - std::min(elapsed, Seconds{reply.service_seconds});
    network_latency_.record(transit_time + Seconds{1}, now);
    get_service_time(portal).record(std::max(Seconds{reply.timeout_seconds}, Seconds{1}), now);
  }

  /// Of bulk parts, large requests and large replies, by the send time of their attempt.
  ProgressLog progress;
  /// The latest expiry of an attempt that waits for a transfer.
  Instant pending_transfer_expiry = Instant::min();

 private:
  AdaptiveTimeout& get_service_time(Portal portal) {
    for (auto& [entry_portal, estimate] : service_times_) {
      if (entry_portal == portal) return estimate;
    }
    return service_times_.emplace_back(portal, AdaptiveTimeout(initial_estimate)).second;
  }

  AdaptiveTimeout network_latency_{initial_estimate};
  boost::container::small_vector<std::pair<Portal, AdaptiveTimeout>, 2> service_times_;
};

}  // namespace ulnet::rpc
