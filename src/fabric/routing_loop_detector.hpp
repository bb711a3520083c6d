// LNet has no hop count, so a message in a routing loop would circulate forever.
//
// A repeated header only suggests a loop, because a sender may repeat a message. The router then
// sends a tracer on the same route: an ACK with an unused handle, which any node drops silently. If
// the tracer returns, the loop is confirmed, and the messages for that net from the neighbour
// that returned it are dropped for `trace_period`.
#pragma once

#include <cstdint>
#include <map>
#include <ulnet/time.hpp>
#include <utility>

#include "fabric/tx_message.hpp"

namespace ulnet::fabric {

class RoutingLoopDetector : base::Immovable {
 public:
  /// `seed` is the same on all workers, and unknown to peers.
  RoutingLoopDetector(WorkerContext& context, std::uint64_t seed);

  /// Call for each message whose next hop is another router. Returns false to drop it.
  bool should_forward(const wire::Header& header, const Nid& previous_hop);
  /// Call for a message to be forwarded whose source is a local NID.
  void on_own_message(const wire::Header& header, const Nid& previous_hop);

 private:
  class Tracer final : public TxMessage {
   public:
    using TxMessage::TxMessage;
    bool in_flight = false;

   private:
    void on_result(const Error* /*error*/) override { in_flight = false; }
  };

  bool is_repeated(const wire::Header& header);
  void send_tracer(const Nid& destination);

  WorkerContext& context_;
  Tracer tracer_;
  wire::Handle tracer_handle_;
  Instant next_trace_time_;
  /// By destination net and previous hop.
  std::map<std::pair<Net, Nid>, Instant> blocked_until_;

  wire::Header sample_;
  std::size_t repeat_count_ = 0;
  std::size_t count_since_sample_ = 0;
  std::size_t sample_period_ = 0;
};

}  // namespace ulnet::fabric
