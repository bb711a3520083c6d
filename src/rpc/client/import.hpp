// A client's state for one target. Members belong to `worker` unless marked thread-safe.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <ulnet/rpc/client.hpp>
#include <ulnet/task.hpp>
#include <vector>

#include "rpc/client/import_connection.hpp"
#include "rpc/client/import_timeouts.hpp"
#include "rpc/client/request_queue.hpp"

namespace ulnet::rpc {

class Import : public std::enable_shared_from_this<Import> {
 public:
  Import(Worker& owner, ClientOptions client_options);

  /// Returns the reason why the call is invalid, if it is. Thread-safe.
  [[nodiscard]] std::optional<std::string> validate_call(const Method<>& method,
                                                         const Contents& request,
                                                         std::size_t bulk_in_bytes,
                                                         std::size_t bulk_out_bytes) const;

  /// Thread-safe. Serializes `contents` before it returns.
  void submit(RequestType type, const Method<>& method, const Contents& contents,
              const CallOptions& call, detail::ReplyHandler&& on_complete);
  /// Thread-safe. `on_complete` may be empty.
  void connect(const Limits& limits, Completion<Connection> on_complete);

  /// Fails all calls and disconnects. May be called repeatedly; `on_complete` may be empty.
  void close(Duration timeout, Completion<void> on_complete);

  Worker& worker;
  /// Constant, unless only `worker` uses the import.
  ClientOptions options;
  ImportTimeouts timeouts;
  RequestQueue queue;
  ImportConnection connection;

 private:
  Task<> run_close(std::shared_ptr<Import> keep_alive, Duration timeout);

  std::vector<Completion<void>> close_completions_;
  std::optional<Result<void>> close_result_;
};

}  // namespace ulnet::rpc
