// RPC client: one client's connection to one target, which Lustre calls an import.
//
// A Client connects on first use, pings while idle, and reconnects or fails over when its
// connection closes or a request times out. Any thread may make a call; the client's worker is
// fastest, and runs every completion. Each call completes exactly once. As on Worker, a completion
// may be empty, and there are three forms:
//
//   client.call(add, {1, 2}, {}, [](Result<Sum> sum) { ... });
//   Result<Sum> sum = co_await client.call(add, {1, 2});
//   Result<Sum> sum = client.call(add, {1, 2}).wait();
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <type_traits>
#include <ulnet/rpc/method.hpp>
#include <ulnet/worker.hpp>
#include <utility>
#include <vector>

namespace ulnet::rpc {

class Import;

struct ClientOptions {
  /// The target's NIDs, in failover order.
  std::vector<Nid> nids;
  Protocol protocol{};
  /// The target's name, if the service has several targets.
  std::string target{};
  Features features{};

  /// The timeout of a call that has no CallOptions::timeout. It restarts whenever the call's data,
  /// or data that is queued ahead of it, is transferred.
  Duration timeout = std::chrono::seconds(100);
  /// The timeout of a connect request to one NID. It doubles, up to 30 s, while all NIDs time out.
  Duration connect_timeout = std::chrono::seconds(5);
  /// If true, retry connecting for as long as a call is queued. If false, queued calls fail once
  /// every NID has rejected the connection.
  bool patient = true;
  /// Calls beyond this limit are queued in FIFO order. Calls with and without bulk data are counted
  /// and queued separately, and urgent calls are exempt.
  std::size_t max_in_flight = 1024;
  Duration ping_interval = std::chrono::seconds(25);
  /// Called on the worker when a reconnection shows that the target has evicted this client.
  std::function<void()> on_eviction{};
};

struct CallOptions {
  /// For a method with Bulk::to_client. Like `bulk_out`, it must stay valid until the call
  /// completes.
  std::span<std::byte> bulk_in{};
  /// For a method with Bulk::to_server.
  std::span<const std::byte> bulk_out{};
  /// A fixed limit for the whole call, including connecting, resends and bulk data.
  std::optional<Duration> timeout{};
  const std::stop_token* stop = nullptr;
  /// On success, receives the number of bulk bytes that the handler transferred.
  std::size_t* bulk_bytes = nullptr;
};

struct Connection {
  /// The element of `ClientOptions::nids` that accepted the connection.
  Nid nid;
  Features features;
};

namespace detail {
/// The inline storage is large enough for a Completion.
using ReplyHandler = Callback<void(const Result<Received>&), 8>;

/// A callable type that has an empty state, such as Completion, std::function or a pointer.
template <class F>
concept NullableCallable =
    std::default_initializable<F> && std::constructible_from<bool, F&> && !std::is_empty_v<F>;
}  // namespace detail

class Client {
 public:
  /// The worker's node must outlive the client.
  Client(Worker& worker, ClientOptions options);
  Client(Client&&) noexcept = default;
  Client& operator=(Client&& other) noexcept {
    std::swap(import_, other.import_);
    return *this;
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  /// Disconnects with a timeout of 1 s. Blocks until that completes, unless called on a worker.
  ~Client();

  /// The request is copied before this returns.
  template <class Request, class Reply, std::invocable<Result<Reply>> Done = Completion<Reply>>
  void call(const Method<Request, Reply>& method, const std::type_identity_t<Request>& request,
            const CallOptions& options, Done on_complete) {
    static_assert(!detail::ShapeOf<Reply>::has_views,
                  "a reply outlives its message, so it must own its data");
    start_call(
        detail::erase_types(method), detail::Contents(request), options,
        [on_complete = std::move(on_complete)](const Result<detail::Received>& reply) mutable {
          if constexpr (detail::NullableCallable<Done>) {
            if (!static_cast<bool>(on_complete)) return;
          }
          on_complete(reply.and_then(detail::decode<Reply>));
        });
  }
  template <class Request, class Reply>
  auto call(const Method<Request, Reply>& method, std::type_identity_t<Request> request,
            const CallOptions& options = {}) {
    return pending<Reply>(
        [this, method, request = std::move(request), options](Completion<Reply> on_complete) {
          call(method, request, options, std::move(on_complete));
        });
  }

  /// Waits for a connection. Calls do not need this.
  void connect(const Limits& limits, Completion<Connection> on_complete);
  auto connect(const Limits& limits = {}) {
    return pending<Connection>([this, limits](Completion<Connection> on_complete) {
      connect(limits, std::move(on_complete));
    });
  }

  /// Fails all outstanding and future calls with Errc::stopped, and has the target remove this
  /// client's export.
  void disconnect(Duration timeout, Completion<void> on_complete);
  auto disconnect(Duration timeout = std::chrono::seconds(5)) {
    return pending<void>([this, timeout](Completion<void> on_complete) {
      disconnect(timeout, std::move(on_complete));
    });
  }

 private:
  void start_call(const Method<>& method, const detail::Contents& request,
                  const CallOptions& options, detail::ReplyHandler&& on_complete);

  std::shared_ptr<Import> import_;
};

}  // namespace ulnet::rpc
