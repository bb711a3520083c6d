#include "rpc/client/import.hpp"

#include <cassert>
#include <format>
#include <utility>

namespace ulnet::rpc {
namespace {

void post_failure(Worker& worker, Error error, detail::ReplyHandler&& on_complete) {
  worker.post([error = std::move(error), on_complete = std::move(on_complete)]() mutable {
    on_complete(fail(std::move(error)));
  });
}

}  // namespace

Import::Import(Worker& owner, ClientOptions client_options)
    : worker(owner),
      options(std::move(client_options)),
      queue(*this, worker, options.max_in_flight, [this] { connection.start_connecting(); }),
      connection(worker, options, queue) {}

std::optional<std::string> Import::validate_call(const Method<>& method, const Contents& request,
                                                 std::size_t bulk_in_bytes,
                                                 std::size_t bulk_out_bytes) const {
  if (options.nids.empty()) return "ClientOptions::nids is empty; a client needs at least one NID";
  if (options.target.size() > max_name_bytes) {
    return std::format("ClientOptions::target must have at most {} characters, got {}",
                       max_name_bytes, options.target.size());
  }
  if (options.max_in_flight == 0) return "ClientOptions::max_in_flight must be at least 1, got 0";
  if (method.reply_bytes > 2 * max_payload_bytes) {
    return std::format("opcode {} reserves {} bytes for its reply, but a reply holds at most 1 MiB",
                       method.opcode, method.reply_bytes);
  }
  if (bulk_in_bytes > 0 && method.bulk != Bulk::to_client) {
    return std::format("bulk_in is set, but opcode {} does not declare Bulk::to_client",
                       method.opcode);
  }
  if (bulk_out_bytes > 0 && method.bulk != Bulk::to_server) {
    return std::format("bulk_out is set, but opcode {} does not declare Bulk::to_server",
                       method.opcode);
  }
  if (const std::size_t size = bulk_in_bytes + bulk_out_bytes; size > max_bulk_bytes) {
    return std::format("bulk size {} exceeds the limit of 64 MiB per call; split the transfer",
                       size);
  }
  if (const std::size_t size = get_message_size(request);
      size > options.protocol.max_request_bytes) {
    return std::format("request size {} exceeds max_request_bytes {}; send the data as bulk", size,
                       options.protocol.max_request_bytes);
  }
  return std::nullopt;
}

void Import::submit(RequestType type, const Method<>& method, const Contents& contents,
                    const CallOptions& call, detail::ReplyHandler&& on_complete) {
  if (auto reason = validate_call(method, contents, call.bulk_in.size(), call.bulk_out.size())) {
    post_failure(worker, {.code = Errc::invalid_argument, .message = std::move(*reason)},
                 std::move(on_complete));
    return;
  }
  if (worker.is_current()) {
    if (connection.is_closing()) {
      post_failure(worker, make_disconnected_error(), std::move(on_complete));
      return;
    }
    ClientRequest& request = queue.create_request();
    request.message.write(contents);
    queue.submit(request, type, method, call, std::move(on_complete));
    return;
  }
  MessageBuffer message;
  message.write(contents);
  worker.post([self = shared_from_this(), type, method, message = std::move(message), call = call,
               stop = call.stop != nullptr ? *call.stop : std::stop_token(),
               on_complete = std::move(on_complete)]() mutable {
    if (self->connection.is_closing()) {
      on_complete(fail(make_disconnected_error()));
      return;
    }
    ClientRequest& request = self->queue.create_request();
    request.message = std::move(message);
    call.stop = &stop;
    self->queue.submit(request, type, method, call, std::move(on_complete));
  });
}

void Import::connect(const Limits& limits, Completion<Connection> on_complete) {
  submit(RequestType::await_connection, {.urgent = true}, Contents(Nothing{}),
         {.timeout = limits.timeout, .stop = limits.stop},
         [self = shared_from_this(),
          on_complete = std::move(on_complete)](const Result<Received>& result) mutable {
           if (!on_complete) return;
           on_complete(result.transform([&](const Received& /*empty*/) {
             return Connection{.nid = self->connection.get_nid(),
                               .features = self->connection.get_features()};
           }));
         });
}

void Import::close(Duration timeout, Completion<void> on_complete) {
  assert(worker.is_current());
  if (close_result_) {
    if (!on_complete) return;
    worker.post([result = *close_result_, on_complete = std::move(on_complete)]() mutable {
      on_complete(result);
    });
    return;
  }
  if (on_complete) close_completions_.push_back(std::move(on_complete));
  if (connection.is_closing()) return;
  connection.begin_close(timeout / 2);
  worker.spawn(run_close(shared_from_this(), timeout));
}

Task<> Import::run_close(std::shared_ptr<Import> /*keep_alive*/, Duration timeout) {
  const Result<void> result = co_await connection.disconnect(timeout);
  close_result_ = result;
  for (auto& completion : std::exchange(close_completions_, {})) completion(result);
}

}  // namespace ulnet::rpc
