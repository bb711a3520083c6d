#include <ulnet/rpc/service.hpp>
#include <utility>

#include "rpc/server/dispatcher.hpp"
#include "rpc/server/server.hpp"

namespace ulnet::rpc {

const Caller& CallContext::caller() const { return server_request_->get_export().caller; }
Worker& CallContext::worker() const { return server_request_->dispatcher.worker; }
const std::stop_token& CallContext::stop_token() const {
  return server_request_->dispatcher.stop_token;
}
std::size_t CallContext::get_bulk_size() const { return server_request_->get_bulk_size(); }
std::optional<Instant> CallContext::get_deadline() const { return server_request_->get_deadline(); }
Received CallContext::get_request_buffers() const { return server_request_->get_contents(); }
void CallContext::finish(const Contents& reply) const { server_request_->finish(reply); }
void CallContext::finish(const Error& error) const { server_request_->finish(error); }
void CallContext::finish_with_exception() const { server_request_->finish_with_exception(); }

void CallContext::transfer_bulk(Bulk direction, Bytes memory,
                                Completion<Transferred> on_complete) const {
  server_request_->transfer_bulk(direction, {.contiguous = memory}, std::move(on_complete));
}

Service::Service(const Node& node, ServiceOptions options)
    : server_(std::make_shared<Server>(node, std::move(options))) {}

Service::~Service() {
  if (server_) server_->stop();
}

void Service::add_handler(detail::Handler handler) { server_->add_handler(std::move(handler)); }
Result<void> Service::start() { return server_->start(); }
std::size_t Service::clients() const { return server_->export_count; }

}  // namespace ulnet::rpc
