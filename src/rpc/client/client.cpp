#include <tuple>
#include <ulnet/rpc/client.hpp>
#include <utility>

#include "rpc/client/import.hpp"

namespace ulnet::rpc {

Client::Client(Worker& worker, ClientOptions options)
    : import_(std::make_shared<Import>(worker, std::move(options))) {}

Client::~Client() {
  if (!import_) return;
  constexpr Duration disconnect_timeout = std::chrono::seconds(1);
  if (Signal::may_wait()) {
    std::ignore = disconnect(disconnect_timeout).wait();
  } else {
    disconnect(disconnect_timeout, {});
  }
}

void Client::start_call(const Method<>& method, const Contents& request, const CallOptions& options,
                        detail::ReplyHandler&& on_complete) {
  import_->submit(RequestType::call, method, request, options, std::move(on_complete));
}

void Client::connect(const Limits& limits, Completion<Connection> on_complete) {
  import_->connect(limits, std::move(on_complete));
}

void Client::disconnect(Duration timeout, Completion<void> on_complete) {
  if (import_->worker.is_current()) {
    import_->close(timeout, std::move(on_complete));
    return;
  }
  import_->worker.post([import = import_, timeout, on_complete = std::move(on_complete)]() mutable {
    import->close(timeout, std::move(on_complete));
  });
}

}  // namespace ulnet::rpc
