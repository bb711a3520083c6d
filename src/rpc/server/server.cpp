#include "rpc/server/server.hpp"

#include <algorithm>
#include <format>
#include <latch>
#include <ranges>
#include <tuple>
#include <utility>

#include "base/check.hpp"
#include "rpc/server/dispatcher.hpp"
#include "rpc/server/portal_claim.hpp"

namespace ulnet::rpc {
namespace {

/// Fits a connect request, including the larger one of a kernel client.
constexpr std::size_t min_request_bytes = 1024;

std::optional<std::string> validate_portal(std::string_view name, Portal portal) {
  if (portal > 0 && portal < portal_count) return std::nullopt;
  return std::format("{} must be from 1 to {}, got {}", name, portal_count - 1, portal);
}

}  // namespace

Server::Server(const Node& node, ServiceOptions service_options, TargetHost* target_host)
    : options(std::move(service_options)),
      host(target_host),
      protocols{options.protocol},
      node_(node) {}

Server::~Server() = default;

void Server::add_handler(detail::Handler handler) {
  base::check(dispatchers.empty(), "a service's handlers are added before start()");
  const Method<> method = handler.method;
  if ((method.opcode == ping.opcode && host == nullptr) ||
      method.opcode == options.protocol.connect_opcode ||
      method.opcode == options.protocol.disconnect_opcode ||
      !handlers.emplace(method.opcode, std::move(handler)).second) {
    registration_error_ = std::format("opcode {} already has a handler", method.opcode);
  }
  if (method.portal == 0) return;
  Protocol protocol = options.protocol;
  protocol.request_portal = method.portal;
  add_protocol(protocol);
}

void Server::add_protocol(const Protocol& protocol) {
  if (!std::ranges::contains(protocols, protocol.request_portal, &Protocol::request_portal)) {
    protocols.push_back(protocol);
  }
}

std::vector<Portal> Server::get_request_portals() const {
  return protocols | std::views::transform(&Protocol::request_portal) |
         std::ranges::to<std::vector>();
}

std::optional<std::string> Server::validate_config() const {
  const Protocol& protocol = options.protocol;
  if (!dispatchers.empty()) return "the service has already been started";
  if (auto reason = validate_portal("reply_portal", protocol.reply_portal)) return reason;
  if (auto reason = validate_portal("bulk_portal", protocol.bulk_portal)) return reason;
  for (const Portal portal : get_request_portals()) {
    if (auto reason = validate_portal("a request portal", portal)) return reason;
    if (portal == protocol.reply_portal || portal == protocol.bulk_portal) {
      return std::format("request portal {} must differ from reply_portal {} and bulk_portal {}",
                         portal, protocol.reply_portal, protocol.bulk_portal);
    }
  }
  for (const auto& [opcode, handler] : handlers) {
    for (const Portal portal : {handler.method.reply_portal, handler.method.bulk_portal}) {
      if (portal < portal_count) continue;
      return validate_portal(std::format("a portal of opcode {}", opcode), portal);
    }
  }
  if (protocol.max_request_bytes < min_request_bytes ||
      protocol.max_request_bytes > max_payload_bytes) {
    return std::format("max_request_bytes must be from 1 KiB to 1 MiB, got {}",
                       protocol.max_request_bytes);
  }
  if (options.pool_threads == 0) return "pool_threads must be at least 1, got 0";
  if (options.max_running == 0) return "max_running must be at least 1, got 0";
  return registration_error_;
}

Result<void> Server::start() {
  if (auto reason = validate_config()) return fail(Errc::invalid_argument, std::move(*reason));
  if (auto role_result = node_.check_role(); !role_result) return role_result;
  start_pool();
  if (auto claim_result = claim_portals(node_, get_request_portals()); !claim_result) {
    return claim_result;
  }
  set_portals_lazy(true);
  const std::size_t worker_count = host != nullptr ? 1 : node_.worker_count();
  for (std::size_t index = 0; index < worker_count; ++index) {
    dispatchers.push_back(std::make_unique<Dispatcher>(*this, node_.worker(index)));
  }
  for (const auto& dispatcher : dispatchers) {
    dispatcher->worker.post([dispatcher = dispatcher.get()] { dispatcher->open(); });
  }
  return {};
}

void Server::start_pool() {
  bool has_pool_handler = false;
  bool needs_spare_thread = false;
  for (const auto& [opcode, handler] : handlers) {
    if (handler.mode != detail::ExecutionMode::on_pool) continue;
    has_pool_handler = true;
    if (classify_method(handler.method) != CallClass::bulk) needs_spare_thread = true;
  }
  const std::size_t thread_count = options.pool_threads;
  if (has_pool_handler) {
    pool.start(thread_count,
               needs_spare_thread && thread_count > 1 ? thread_count - 1 : thread_count);
  }
}

void Server::stop() {
  if (dispatchers.empty()) return;
  set_portals_lazy(false);
  const auto latch = std::make_shared<std::latch>(std::ssize(dispatchers));
  for (const auto& dispatcher : dispatchers) {
    dispatcher->worker.post([self = shared_from_this(), dispatcher = dispatcher.get(), latch,
                             shutdown_token = dispatcher->worker.defer_shutdown()]() mutable {
      dispatcher->close(std::move(shutdown_token), [self = std::move(self), latch]() mutable {
        self.reset();
        latch->count_down();
      });
    });
  }
  release_portals(node_, get_request_portals());
  if (Signal::may_wait()) latch->wait();
}

/// Cannot fail, because validate_config() has checked the portal numbers.
void Server::set_portals_lazy(bool is_lazy) const {
  for (const Portal portal : get_request_portals()) std::ignore = node_.set_lazy(portal, is_lazy);
}

}  // namespace ulnet::rpc
