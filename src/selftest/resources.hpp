// State shared by the components of a test node: the memory budget and RPC counters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <ulnet/buffer_pool.hpp>
#include <ulnet/node.hpp>
#include <ulnet/selftest_service.hpp>
#include <utility>
#include <vector>

#include "base/counter.hpp"
#include "base/memory_budget.hpp"
#include "selftest/messages.hpp"
#include "selftest/payload.hpp"

namespace ulnet::selftest {

/// Per-worker counters and buffers.
struct alignas(64) WorkerState {
  /// See RpcCounters.
  base::BasicCounter<std::uint32_t> errors, sent, received, dropped, expired;
  base::Counter bulk_get, bulk_put;
  /// Receives all bulk data that is not checked.
  PooledBuffer sink{max_payload_bytes};
};

class Resources {
 public:
  Resources(const Node& owner, ServiceOptions service_options)
      : node(owner),
        options(std::move(service_options)),
        budget(options.memory_bytes),
        worker_states_(owner.worker_count()) {}

  WorkerState& get_worker_state(const Worker& worker) { return worker_states_[worker.index()]; }

  [[nodiscard]] RpcCounters get_counters() const {
    RpcCounters total;
    for (const WorkerState& state : worker_states_) {
      total.errors += state.errors.read();
      total.sent += state.sent.read();
      total.received += state.received.read();
      total.dropped += state.dropped.read();
      total.expired += state.expired.read();
      total.bulk_get += state.bulk_get.read();
      total.bulk_put += state.bulk_put.read();
    }
    return total;
  }

  void log(LogLevel level, std::string_view line) const {
    if (options.log) options.log(level, line);
  }

  const Node& node;
  const ServiceOptions options;
  base::MemoryBudget budget;

 private:
  std::vector<WorkerState> worker_states_;
};

}  // namespace ulnet::selftest
