// RPC service. A handler takes a Call<Request>, and is one of three kinds:
//
//   Result<Reply> f(Call<Request>)        runs on a worker, and must not block. The fastest.
//   Task<Result<Reply>> f(Call<Request>)  runs on a worker, and may co_await.
//   Result<Reply> f(Call<Request>)        given to handle_on_pool(), runs on the service's own
//                                         threads, and may block and wait().
//
// Each client is served by one worker, so handlers run concurrently if there are several
// workers or pool threads. While a handler runs, early replies extend its caller's timeout. If a
// handler throws, its call fails with EIO.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <type_traits>
#include <ulnet/node.hpp>
#include <ulnet/rpc/method.hpp>
#include <utility>

namespace ulnet::rpc {

class ServerRequest;
class Server;

/// A connected client. `target` and `uuid` come from the peer; they are printable but otherwise
/// unvalidated.
struct Caller {
  Nid nid;
  /// The target named in the connect request.
  std::string target;
  std::string uuid;
  /// Distinguishes the processes that share `nid`.
  Pid pid = lustre_pid;
};

struct ServiceOptions {
  Protocol protocol{};
  /// Called on a worker to accept or reject each connection; it may clear features. By default all
  /// are accepted. On ENODEV a client tries its next NID, and on EBUSY or EAGAIN it retries.
  std::function<Result<void>(const Caller&, Features&)> admit{};
  std::size_t pool_threads = 4;
  /// A client that sends no request for this long is evicted.
  Duration evict_after = std::chrono::seconds(150);

  // Limits for each worker.

  /// Handlers that are running or waiting to run. Further requests get EINPROGRESS, and their
  /// clients retry. The last quarter is reserved for clients that have few calls.
  std::size_t max_running = 4096;
  std::size_t max_clients = 65536;
  /// The size of the reply cache, which answers resent requests. Undelivered replies may use the
  /// same amount again: a client's requests wait while it holds more of that than remains free.
  std::size_t reply_memory_bytes = std::size_t{128} << 20U;
};

/// The part of a call that is independent of the request type. Valid until the handler finishes.
class CallContext {
 public:
  explicit CallContext(ServerRequest& server_request) : server_request_(&server_request) {}

  [[nodiscard]] const Caller& caller() const;
  /// The worker that serves the caller.
  [[nodiscard]] Worker& worker() const;
  /// Signalled when the service stops.
  [[nodiscard]] const std::stop_token& stop_token() const;
  /// Returns the size of the caller's `bulk_in` or `bulk_out`. A kernel client sends only the
  /// number of its 1 MiB parts, so then it is an upper bound.
  [[nodiscard]] std::size_t get_bulk_size() const;
  /// Returns when the call's CallOptions::timeout expires, if it has one, on the clock of
  /// Worker::now(). It is late by the time that the request took to arrive.
  [[nodiscard]] std::optional<Instant> get_deadline() const;

  /// Writes to the start of the caller's `bulk_in`. A call has one push or one pull.
  auto push(std::span<const std::byte> data) const {
    return pending<Transferred>([*this, data](Completion<Transferred> on_complete) {
      transfer_bulk(Bulk::to_client, data, std::move(on_complete));
    });
  }
  /// Reads from the start of the caller's `bulk_out`, up to the smaller of its size and that of
  /// `destination`.
  auto pull(std::span<std::byte> destination) const {
    return pending<Transferred>([*this, destination](Completion<Transferred> on_complete) {
      transfer_bulk(Bulk::to_server, destination, std::move(on_complete));
    });
  }

 private:
  friend class Service;
  friend class ServerRequest;

  void transfer_bulk(Bulk direction, std::span<const std::byte> memory,
                     Completion<Transferred> on_complete) const;
  [[nodiscard]] detail::Received get_request_buffers() const;
  void finish(const detail::Contents& reply) const;
  void finish(const Error& error) const;
  /// Call it only in a catch block.
  void finish_with_exception() const;

  ServerRequest* server_request_;
};

template <class Request>
class Call : public CallContext {
 public:
  Call(CallContext context, Request& request) : CallContext(context), request_(&request) {}
  /// The handler may move from it.
  [[nodiscard]] Request& request() const { return *request_; }

 private:
  Request* request_;
};

namespace detail {

enum class ExecutionMode : std::uint8_t { synchronous, as_task, on_pool };

struct Handler {
  Method<> method;
  ExecutionMode mode = ExecutionMode::synchronous;
  std::function<void(CallContext)> function;
};

}  // namespace detail

class Service {
 public:
  /// The node must outlive the service, and must not be moved.
  explicit Service(const Node& node, ServiceOptions options = {});
  Service(Service&&) noexcept = default;
  Service& operator=(Service&& other) noexcept {
    std::swap(server_, other.server_);
    return *this;
  }
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Stops accepting requests and removes all exports. Blocks until running handlers finish, unless
  /// called on a worker; the node's destructor then waits for those on the pool.
  ~Service();

  /// Add all handlers before start().
  template <class Request, class Reply, std::invocable<Call<Request>> F>
  void handle(const Method<Request, Reply>& method, F handler) {
    if constexpr (std::is_same_v<std::invoke_result_t<F, Call<Request>>, Task<Result<Reply>>>) {
      add_handler({detail::erase_types(method), detail::ExecutionMode::as_task,
                   [handler = std::move(handler)](CallContext context) {
                     run_task<Request, Reply>(handler, context).start();
                   }});
    } else {
      add_synchronous_handler(method, detail::ExecutionMode::synchronous, std::move(handler));
    }
  }

  template <class Request, class Reply, std::invocable<Call<Request>> F>
  void handle_on_pool(const Method<Request, Reply>& method, F handler) {
    add_synchronous_handler(method, detail::ExecutionMode::on_pool, std::move(handler));
  }

  /// Starts serving on every worker, and makes the request portals lazy. Fails if another service
  /// of the node uses one of them.
  Result<void> start();

  /// The number of connected clients.
  [[nodiscard]] std::size_t clients() const;

 private:
  template <class Reply>
  static void finish(CallContext context, const Result<Reply>& reply) {
    if (reply) {
      context.finish(detail::Contents(*reply));
    } else {
      context.finish(reply.error());
    }
  }

  template <class Request, class Reply, class F>
  static ulnet::detail::Detached run_task(const F& handler, CallContext context) {
#ifdef __cpp_exceptions
    try {
#endif
      if (auto request = detail::decode<Request>(context.get_request_buffers())) {
        finish<Reply>(context, co_await handler(Call<Request>(context, *request)));
      } else {
        context.finish(request.error());
      }
#ifdef __cpp_exceptions
    } catch (...) {
      context.finish_with_exception();
    }
#endif
  }

  template <class Request, class Reply, class F>
  void add_synchronous_handler(const Method<Request, Reply>& method, detail::ExecutionMode mode,
                               F handler) {
    add_handler(
        {detail::erase_types(method), mode, [handler = std::move(handler)](CallContext context) {
           if (auto request = detail::decode<Request>(context.get_request_buffers())) {
             finish<Reply>(context, handler(Call<Request>(context, *request)));
           } else {
             context.finish(request.error());
           }
         }});
  }

  void add_handler(detail::Handler handler);

  std::shared_ptr<Server> server_;
};

}  // namespace ulnet::rpc
