#include "fabric/routing_loop_detector.hpp"

#include <ulnet/format.hpp>

#include "base/text.hpp"
#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

constexpr std::size_t repeat_threshold = 16;
constexpr std::size_t min_sample_period = 64;
constexpr std::size_t max_sample_period = std::size_t{1} << 22U;
constexpr Duration trace_period = std::chrono::seconds(5);

}  // namespace

RoutingLoopDetector::RoutingLoopDetector(WorkerContext& context, std::uint64_t seed)
    : context_(context),
      tracer_(context),
      tracer_handle_{.first = ~seed * 0x9e3779b97f4a7c15U, .second = 0} {}

bool RoutingLoopDetector::should_forward(const wire::Header& header, const Nid& previous_hop) {
  if (const auto blocked = blocked_until_.find({header.destination.nid.net(), previous_hop});
      blocked != blocked_until_.end()) {
    if (context_.loop.now() < blocked->second) return false;
    blocked_until_.erase(blocked);
  }
  if (is_repeated(header)) send_tracer(header.destination.nid);
  return true;
}

/// Brent's cycle detection: the sample period doubles, so a cycle of any length is found.
bool RoutingLoopDetector::is_repeated(const wire::Header& header) {
  if (++count_since_sample_ > sample_period_) {
    sample_ = header;
    repeat_count_ = count_since_sample_ = 0;
    const bool should_restart = sample_period_ == 0 || sample_period_ == max_sample_period;
    sample_period_ = should_restart ? min_sample_period : 2 * sample_period_;
    return false;
  }
  return header == sample_ && ++repeat_count_ >= repeat_threshold;
}

void RoutingLoopDetector::send_tracer(const Nid& destination) {
  if (tracer_.in_flight || context_.loop.now() < next_trace_time_) return;
  next_trace_time_ = context_.loop.now() + trace_period;
  tracer_.header = {
      .destination = destination, .type = wire::MessageType::ack, .handle = tracer_handle_};
  tracer_.query = {.destination = destination, .exact = true};
  tracer_.payload.rewind();
  if (!tracer_.select_path()) return;
  tracer_.in_flight = true;
  tracer_.send();
}

void RoutingLoopDetector::on_own_message(const wire::Header& header, const Nid& previous_hop) {
  if (header.handle != tracer_handle_) return;
  const Net net = header.destination.nid.net();
  context_.log.warning(std::format(
      "routing loop: messages for net {} return to this router from {}, and are dropped "
      "for {:.3g} s; check the routes on each router",
      net, previous_hop, base::to_seconds(trace_period)));
  // All looping messages arrive on this connection, and therefore on this worker.
  blocked_until_[{net, previous_hop}] = context_.loop.now() + trace_period;
  sample_period_ = 0;
}

}  // namespace ulnet::fabric
