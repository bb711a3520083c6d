// A node's worker thread, and the operations that run on it.
//
// Callbacks, handlers and coroutines run on the worker to which they were passed, one at a time and
// never inside the call that started them, so per-worker state needs no lock. They must not block.
// Any thread may start an operation, but the worker's own thread is fastest.
//
// Each operation has three forms:
//
//   worker.put(remote, data, {}, [](Result<Transferred> result) { ... });
//   Result<Transferred> result = co_await worker.put(remote, data);
//   Result<Transferred> result = worker.put(remote, data).wait();
#pragma once

#include <coroutine>
#include <cstddef>
#include <memory>
#include <stop_token>
#include <type_traits>
#include <ulnet/buffers.hpp>
#include <ulnet/callback.hpp>
#include <ulnet/operations.hpp>
#include <ulnet/peer_watch.hpp>
#include <ulnet/pending.hpp>
#include <ulnet/region.hpp>
#include <ulnet/task.hpp>
#include <ulnet/time.hpp>
#include <utility>

namespace ulnet {

class Worker {
 public:
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  Worker(Worker&&) = delete;
  Worker& operator=(Worker&&) = delete;

  /// Writes `data` into a peer's region. `data` must stay valid until the operation completes,
  /// whatever the result. A peer silently drops a message that matches no region, so only
  /// `options.ack` confirms delivery.
  void put(const Remote& remote, const ConstBuffers& data, const PutOptions& options,
           Completion<Transferred> on_complete);
  auto put(const Remote& remote, ConstBuffers data, const PutOptions& options = {}) {
    return pending<Transferred>([=, this](Completion<Transferred> on_complete) {
      put(remote, data, options, std::move(on_complete));
    });
  }

  /// Reads a peer's region into `destination`, which must stay valid until the operation completes.
  void get(const Remote& remote, const MutableBuffers& destination, const Limits& limits,
           Completion<Transferred> on_complete);
  auto get(const Remote& remote, MutableBuffers destination, const Limits& limits = {}) {
    return pending<Transferred>([=, this](Completion<Transferred> on_complete) {
      get(remote, destination, limits, std::move(on_complete));
    });
  }

  /// Fetches the NIDs and features of `peer`.
  void ping(const Nid& peer, const Limits& limits, Completion<PeerInfo> on_complete);
  auto ping(const Nid& peer, const Limits& limits = {}) {
    return pending<PeerInfo>([=, this](Completion<PeerInfo> on_complete) {
      ping(peer, limits, std::move(on_complete));
    });
  }

  /// Pings `peer`, records its NIDs as one node, and pushes the local NIDs to it if it is
  /// Multi-Rail.
  void discover(const Nid& peer, const Limits& limits, Completion<PeerInfo> on_complete);
  auto discover(const Nid& peer, const Limits& limits = {}) {
    return pending<PeerInfo>([=, this](Completion<PeerInfo> on_complete) {
      discover(peer, limits, std::move(on_complete));
    });
  }

  /// Succeeds after `delay`. Fails earlier if `stop` is requested or the node stops.
  void sleep(Duration delay, const std::stop_token* stop, Completion<void> on_complete);
  auto sleep(Duration delay, const std::stop_token* stop = nullptr) {
    return pending<void>(
        [=, this](Completion<void> on_complete) { sleep(delay, stop, std::move(on_complete)); });
  }

  /// Exposes `memory` to peers until the region is unlinked. A message is matched first against the
  /// regions of the receiving worker, in order, and then against those of the other workers. Call
  /// it on this worker, or on a thread that is not a worker.
  Result<Region> expose(MutableBuffers memory, const Exposure& exposure, EventHandler handler = {});
  /// Like expose(), for memory that peers may only read. `exposure.allow` is ignored.
  Result<Region> expose_read_only(ConstBuffers memory, Exposure exposure,
                                  EventHandler handler = {});

  /// Calls `on_loss` each time that the connections to `peer` close or cannot be opened, unless
  /// another rail to that node is up. A peer behind a router is never reported. Call it on this
  /// worker.
  [[nodiscard]] PeerWatch watch_peer(const ProcessId& peer, Callback<void(const Error&)> on_loss);

  /// Returns true if the node has an interface on `net`, and so needs no router to reach it. Call
  /// it on this worker.
  [[nodiscard]] bool is_local_net(Net net) const;

  /// For a thread that still uses this worker: the node's destructor fails all operations, and then
  /// keeps the workers running until every copy of the result has been destroyed.
  [[nodiscard]] std::shared_ptr<void> defer_shutdown();

  /// Queues `function` to run on this worker.
  void post(Callback<void()> function);

  /// Runs `function` on this worker and returns its result. On this worker it is a direct call; any
  /// other caller blocks, and therefore must not be a worker.
  template <class F>
  std::invoke_result_t<F&> call(F function) {
    if (is_current()) return function();
    detail::Outcome<std::invoke_result_t<F&>> outcome;
    Signal completed;
    post([&] {
      if constexpr (std::is_void_v<std::invoke_result_t<F&>>) {
        function();
      } else {
        outcome.return_value(function());
      }
      completed.raise();
    });
    completed.wait();
    return outcome.take();
  }

  /// Starts `task` on this worker, detached.
  void spawn(Task<> task) {
    post([task = std::move(task)]() mutable { detail::start(std::move(task), [] {}); });
  }

  /// Runs `task` on this worker, blocks until it completes, and returns its result. The caller must
  /// not be a worker.
  template <class T>
  T run(Task<T> task) {
    detail::Outcome<T> outcome;
    Signal completed;
    post([&] {
      detail::start(std::move(task), [&]([[maybe_unused]] auto... value) {
        if constexpr (!std::is_void_v<T>) outcome.return_value(std::move(value)...);
        completed.raise();
      });
    });
    completed.wait();
    return outcome.take();
  }

  /// Returns the worker that is the calling thread, or null.
  static Worker* get_current();

  [[nodiscard]] std::size_t index() const;
  /// Returns true if the calling thread is this worker.
  [[nodiscard]] bool is_current() const;
  /// Returns the start time of the current event loop turn, without reading the clock. Call it only
  /// on this worker.
  [[nodiscard]] Instant now() const;

 protected:
  Worker() = default;
  ~Worker() = default;

 private:
  Result<Region> expose_any(const ConstBuffers& memory, const Exposure& exposure,
                            EventHandler handler);
};

/// `co_await resume_on(worker)` continues the coroutine on `worker`, after the jobs that are queued
/// there. On the coroutine's own worker, it therefore yields.
inline auto resume_on(Worker& worker) {
  struct Awaiter : std::suspend_always {
    void await_suspend(std::coroutine_handle<> continuation) const {
      target->post([continuation] { continuation.resume(); });
    }
    Worker* target;
  };
  return Awaiter{{}, &worker};
}

}  // namespace ulnet
