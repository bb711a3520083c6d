// Fixtures with two real nodes, and utilities that observe and block their workers.
//
// Suites named Transport* run once for each element of get_transports().
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "support/nodes.hpp"
#include "support/transports.hpp"

namespace ulnet::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

inline constexpr Portal portal = 9;
inline constexpr Access put_and_get = Access::put | Access::get;

inline Bytes copy_slice(const Bytes& bytes, std::size_t offset, std::size_t size) {
  const auto range = std::span(bytes).subspan(offset, size);
  return {range.begin(), range.end()};
}

/// The result of an operation that was started with a callback.
template <class T = Transferred>
class AsyncResult {
 public:
  Completion<T> make_completion() {
    std::promise<Result<T>> promise;
    future_ = promise.get_future();
    return [promise = std::move(promise)](Result<T> result) mutable {
      promise.set_value(std::move(result));
    };
  }
  [[nodiscard]] bool is_ready() const { return future_.wait_for(0s) == std::future_status::ready; }
  Result<T> get() { return future_.get(); }

 private:
  std::future<Result<T>> future_;
};

/// Counts the successes and failures of many operations.
struct CompletionCounter {
  Completion<Transferred> make_completion() {
    return
        [this](const Result<Transferred>& result) { ++(result ? success_count : failure_count); };
  }
  [[nodiscard]] bool wait_for_total(std::size_t total) const {
    return wait_until([&] { return success_count + failure_count == total; }, 100s);
  }

  std::atomic<std::size_t> success_count{0};
  std::atomic<std::size_t> failure_count{0};
};

/// Records a region's events for the test thread.
class EventRecorder {
 public:
  EventHandler make_handler() {
    return [this](const Event& event) {
      const std::lock_guard lock(mutex_);
      events_.push_back(event);
    };
  }
  [[nodiscard]] std::vector<Event> get_events() const {
    const std::lock_guard lock(mutex_);
    return events_;
  }
  [[nodiscard]] std::vector<Event> wait_for_events(std::size_t count) const {
    if (!wait_until([&] { return get_events().size() >= count; })) {
      throw std::runtime_error("timed out waiting for events");
    }
    return get_events();
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Event> events_;
};

/// Blocks a worker, as a slow handler would, until release(). The worker then runs `on_release`.
class WorkerBlocker {
 public:
  explicit WorkerBlocker(Worker& worker, Callback<void()> on_release = [] {}) {
    std::promise<void> started;
    const std::future<void> started_future = started.get_future();
    worker.post([started = std::move(started), released = release_.get_future(),
                 on_release = std::move(on_release)]() mutable {
      started.set_value();
      released.wait();
      on_release();
    });
    started_future.wait();
  }
  void release() { release_ = {}; }

 private:
  std::promise<void> release_;
};

class TwoNodes : public TransportTest {
 protected:
  explicit TwoNodes(std::size_t worker_count = 1)
      : server(start_with_workers(server_nid, worker_count)),
        client(start_with_workers(client_nid, worker_count)) {}

  static Node start_with_workers(const Nid& nid, std::size_t worker_count = 1) {
    Config config = make_test_config(nid);
    config.workers = worker_count;
    return start_node(config);
  }
  static void stop_node(Node& node) { const Node destroyed_node = std::move(node); }

  [[nodiscard]] Remote make_remote(std::uint64_t match_bits = 0, std::uint32_t offset = 0) const {
    return {.peer = server_nid, .portal = portal, .match_bits = match_bits, .offset = offset};
  }
  Region expose(MutableBuffers memory, Exposure exposure = {}, EventHandler handler = {}) const {
    exposure.portal = portal;
    return require_value(server.worker().expose(memory, exposure, std::move(handler)));
  }

  /// Returns the stored length that the server's ACK reports.
  [[nodiscard]] std::size_t put_with_ack(const Remote& remote, const Bytes& data) const {
    return require_value(client.worker().put(remote, data, {.ack = true}).wait()).size_bytes;
  }
  [[nodiscard]] Bytes get_bytes(const Remote& remote, std::size_t size) const {
    Bytes bytes(size);
    bytes.resize(require_value(client.worker().get(remote, bytes).wait()).size_bytes);
    return bytes;
  }
  [[nodiscard]] bool wait_for_drop_count(std::uint64_t total) const {
    return wait_until([&] { return server.counters().dropped == total; });
  }
  [[nodiscard]] bool is_put_dropped(const Remote& remote, const Bytes& data) const {
    const std::uint64_t initial_drop_count = server.counters().dropped;
    require_value(client.worker().put(remote, data).wait());
    return wait_for_drop_count(initial_drop_count + 1);
  }
  [[nodiscard]] bool is_get_dropped(const Remote& remote, std::size_t size) const {
    const std::uint64_t initial_drop_count = server.counters().dropped;
    Bytes bytes(size);
    std::stop_source source;
    const std::stop_token token = source.get_token();
    AsyncResult get_result;
    client.worker().get(remote, bytes, {.stop = &token}, get_result.make_completion());
    const bool dropped = wait_for_drop_count(initial_drop_count + 1);
    source.request_stop();
    return has_error(get_result.get(), Errc::cancelled) && dropped;
  }

  const Nid server_nid = allocate_nid();
  const Nid client_nid = allocate_nid();
  Node server;
  Node client;
};

/// Each node has two workers, one of which owns the connection.
class TwoWorkerNodes : public TwoNodes {
 protected:
  TwoWorkerNodes() : TwoNodes(2) {}
  static Worker& get_non_owner_worker(const Node& node, const Nid& peer) {
    return node.worker(1 - node.worker_for(peer).index());
  }
};

}  // namespace ulnet::test
