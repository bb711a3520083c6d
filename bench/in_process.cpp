// The load that queued 31 CPUs on one lock in kernel LNet: every worker sends to one portal of
// request buffers, which ignore all match bits and are reposted when full.
#include <format>
#include <tuple>
#include <vector>

#include "load_generator.hpp"
#include "two_processes.hpp"

namespace ulnet::bench {
namespace {

constexpr std::size_t buffers_per_worker = 4;
constexpr std::size_t min_buffer_bytes = std::size_t{64} << 10U;

void post_request_buffer(Worker& worker, std::size_t message_bytes, std::vector<std::byte> buffer) {
  const std::span memory(buffer);
  auto region = worker.expose(
      memory,
      {.portal = data_portal,
       .ignore_bits = ~0ULL,
       .placement = Placement::append,
       .max_size = message_bytes},
      [&worker, message_bytes, buffer = std::move(buffer)](const Event& event) mutable {
        if (event.unlinked) post_request_buffer(worker, message_bytes, std::move(buffer));
      });
  if (region) region->detach();
}

Task<> run_worker_load(Worker& worker, Settings settings, Result<Measurement>& result) {
  std::ignore = co_await worker.sleep({});  // Resumes on `worker`.
  pin_to_core(worker.index());
  for (std::size_t count = 0; count < buffers_per_worker; ++count) {
    post_request_buffer(worker, settings.size,
                        std::vector<std::byte>(std::max(settings.size, min_buffer_bytes)));
  }
  LoadGenerator load(worker, settings, {Nid::loopback()});
  result = co_await load.run_with_callbacks(warm_up_duration);
  const Instant start = std::chrono::steady_clock::now();
  if (result) result = co_await load.run_with_callbacks(settings.duration);
  if (result) result->elapsed = std::chrono::steady_clock::now() - start;
}

}  // namespace

Result<Measurement> measure_in_process(const Settings& settings) {
  if (settings.pattern != Pattern::put) {
    return fail(Errc::invalid_argument, "--transport in-process requires --pattern put");
  }
  const auto watchdog = create_watchdog(settings);
  const auto node = Node::start({.workers = settings.worker_count});
  if (!node) return fail(node.error());

  std::vector<Result<Measurement>> results(settings.worker_count);
  std::vector<Task<>> tasks;
  tasks.reserve(settings.worker_count);
  for (std::size_t index = 0; index < settings.worker_count; ++index) {
    tasks.push_back(run_worker_load(node->worker(index), settings, results[index]));
  }
  node->worker().run(when_all(std::move(tasks)));

  Measurement total;
  for (const auto& result : results) {
    if (!result) return result;
    total.operation_count += result->operation_count;
    total.elapsed = std::max(total.elapsed, result->elapsed);
    total.round_trips += result->round_trips;
  }
  if (const auto dropped_count = node->counters().dropped; dropped_count != 0) {
    return fail(Errc::protocol, std::format("{} messages matched no buffer", dropped_count));
  }
  return total;
}

}  // namespace ulnet::bench
