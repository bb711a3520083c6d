#include "selftest/client_test.hpp"

#include <ulnet/format.hpp>
#include <utility>

#include "base/check.hpp"
#include "selftest/call.hpp"

namespace ulnet::selftest {
namespace {

/// An upper estimate of the memory for a unit's coroutine frame, regions and operation.
constexpr std::size_t unit_bytes = 4096;

bool needs_own_buffer(const Workload& workload) {
  return workload.kind == Kind::read && workload.check != Check::none;
}

}  // namespace

std::size_t get_client_bytes_per_rpc(const Workload& workload) {
  return unit_bytes + (needs_own_buffer(workload) ? get_buffer_size(workload.size_bytes) : 0);
}

class ClientTest::TestUnit {
 public:
  TestUnit(ClientTest& test, Worker& worker, const ProcessId& server, std::stop_token abort_token)
      : test_(test),
        parameters_(test.parameters_),
        server_(server),
        worker_(worker),
        worker_state_(test.resources_->get_worker_state(worker_)),
        call_(worker_, test.resources_->options.rpc_timeout, std::move(abort_token),
              parameters_.pinned_source),
        remaining_loops_(parameters_.loops) {}

  Task<> run_ping() {
    for (Ping request; begin_rpc(); ++request.sequence) {
      const auto reply = co_await call_.send(server_, request, parameters_.features);
      if (!reply) {
        on_rpc_failed(reply.error());
      } else if (reply->body.magic != ping_magic || reply->body.sequence != request.sequence) {
        on_rpc_failed(
            Errc::protocol,
            std::format("ping reply has magic {:#x} and sequence {}, expected {:#x} and {}",
                        reply->body.magic, reply->body.sequence, ping_magic, request.sequence));
      } else {
        on_rpc_succeeded();
      }
    }
  }

  Task<> run_brw() {
    const auto& [kind, size, concurrency, requested_check] = parameters_.workload;
    const Brw request{.direction = get_brw_direction(kind),
                      .length = static_cast<std::uint32_t>(size),
                      .check = std::to_underlying(requested_check)};
    const bool should_verify = needs_own_buffer(parameters_.workload);
    const Check check = should_verify ? requested_check : Check::none;
    const PooledBuffer own_buffer =
        should_verify ? PooledBuffer(get_buffer_size(size)) : PooledBuffer();
    const auto sink = (should_verify ? own_buffer : worker_state_.sink).bytes().first(size);
    const Bulk bulk = kind == Kind::write ? Bulk{.source = get_pattern(size)} : Bulk{.sink = sink};
    while (begin_rpc()) {
      poison_buffer(bulk.sink, check);
      const auto reply = co_await call_.send(server_, request, parameters_.features, bulk);
      if (!reply) {
        on_rpc_failed(reply.error());
      } else if (reply->body.status != Status::ok) {
        on_rpc_failed(Errc::remote, to_string(reply->body.status));
      } else if (const auto mismatch_offset = find_mismatch(bulk.sink, check, reply->order)) {
        on_rpc_failed(Errc::protocol,
                      std::format("bulk data failed the check at offset {}", *mismatch_offset));
      } else {
        on_rpc_succeeded();
      }
    }
  }

 private:
  [[nodiscard]] bool is_stopping() const {
    return test_.is_stopping_.load(std::memory_order_relaxed);
  }

  bool begin_rpc() {
    if (remaining_loops_ == 0 || is_stopping()) return false;
    if (remaining_loops_ > 0) --remaining_loops_;
    worker_state_.sent.add();
    return true;
  }

  /// Returns the time since the previous call. Worker::now() is too coarse, because several RPCs
  /// can complete in one loop iteration.
  Duration restart_stopwatch() {
    const Instant now = std::chrono::steady_clock::now();
    return now - std::exchange(rpc_start_time_, now);
  }

  void on_rpc_succeeded() {
    const Duration latency = restart_stopwatch();
    if (!test_.is_timing_.load(std::memory_order_acquire) || is_stopping()) return;
    test_.latencies_[worker_.index()].record(latency);
  }

  void on_rpc_failed(Errc code, std::string reason) {
    on_rpc_failed({.code = code, .message = std::move(reason), .peer = server_.nid});
  }

  void on_rpc_failed(const Error& error) {
    restart_stopwatch();
    if (error.code == Errc::cancelled) return;
    if (error.code == Errc::timed_out) worker_state_.expired.add();
    if (parameters_.stop_on_error) remaining_loops_ = 0;
    test_.record_error(error);
  }

  ClientTest& test_;
  const Parameters& parameters_;
  ProcessId server_;
  Worker& worker_;
  WorkerState& worker_state_;
  Call call_;
  std::int32_t remaining_loops_;
  Instant rpc_start_time_ = std::chrono::steady_clock::now();
};

std::shared_ptr<ClientTest> ClientTest::create(std::shared_ptr<Resources> resources,
                                               Parameters parameters) {
  const Workload& workload = parameters.workload;
  auto reservation = resources->budget.reserve(parameters.servers.size() * workload.concurrency *
                                               get_client_bytes_per_rpc(workload));
  if (!reservation) return nullptr;
  return std::make_shared<ClientTest>(std::move(resources), std::move(parameters),
                                      std::move(reservation));
}

ClientTest::ClientTest(std::shared_ptr<Resources> resources, Parameters parameters,
                       base::MemoryBudget::Reservation reservation)
    : resources_(std::move(resources)),
      parameters_(std::move(parameters)),
      reservation_(std::move(reservation)) {}

void ClientTest::start() {
  base::debug_check(running_unit_count_ == 0, "no test unit is running when a test starts");
  is_stopping_ = false;
  running_unit_count_ = parameters_.servers.size() * parameters_.workload.concurrency;
  abort_sources_ = std::vector<std::stop_source>(resources_->node.worker_count());
  for (const ProcessId& server : parameters_.servers) {
    // Select the worker once: the result of worker_for() changes with the routing table.
    Worker& worker = resources_->node.worker_for(server.nid);
    for (std::size_t unit = 0; unit < parameters_.workload.concurrency; ++unit) {
      worker.spawn(run_unit(shared_from_this(), &worker, server,
                            abort_sources_[worker.index()].get_token()));
    }
  }
}

Task<> ClientTest::run_unit(std::shared_ptr<ClientTest> test, Worker* worker, ProcessId server,
                            std::stop_token abort_token) {
  {
    TestUnit unit(*test, *worker, server, std::move(abort_token));
    Task<> rpcs = test->get_kind() == Kind::ping ? unit.run_ping() : unit.run_brw();
    co_await rpcs;
  }
  --test->running_unit_count_;
}

void ClientTest::abort() {
  stop();
  for (std::size_t index = 0; index < abort_sources_.size(); ++index) {
    resources_->node.worker(index).post(
        [source = abort_sources_[index]] { source.request_stop(); });
  }
  abort_sources_.clear();
}

void ClientTest::start_timing() {
  latencies_.resize(resources_->node.worker_count());
  is_timing_ = true;
}

Histogram ClientTest::get_latency() const {
  Histogram total;
  for (const Histogram& worker_latency : latencies_) total += worker_latency;
  return total;
}

void ClientTest::record_error(const Error& error) {
  ++error_count_;
  if (has_failed_.exchange(true)) return;
  first_error_ = std::format("RPC to {} failed: {}", error.peer, error.message);
  resources_->log(LogLevel::warning, "selftest: " + first_error_);
}

}  // namespace ulnet::selftest
