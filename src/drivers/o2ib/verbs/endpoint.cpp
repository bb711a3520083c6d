#include "drivers/o2ib/verbs/endpoint.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <utility>

#include "drivers/o2ib/verbs/connection.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::o2ib {
namespace {

using namespace std::chrono_literals;

constexpr Duration check_period = 1s;
constexpr Duration retry_period = 500ms;
constexpr int backlog = 1024;

std::string format_port(const rdma_cm_id& id) {
  return std::format("{} port {}", ibv_get_device_name(id.verbs->device), id.port_num);
}

std::optional<std::string> get_port_fault(const rdma_cm_id& id) {
  ibv_port_attr port{};
  if (const int error_number = ibv_query_port(id.verbs, id.port_num, &port)) {
    return make_rdma_error("query RDMA device " + format_port(id), error_number).message;
  }
  if (port.state == IBV_PORT_ACTIVE || port.state == IBV_PORT_ACTIVE_DEFER) return std::nullopt;
  return std::format("RDMA device {} is in state {}, expected PORT_ACTIVE", format_port(id),
                     ibv_port_state_str(port.state));
}

/// Fails if RLIMIT_MEMLOCK is too low for one connection, so that start-up reports the error
/// instead of the first message.
Result<void> check_memlock_limit(Domain& domain, std::size_t queue_depth) {
  std::vector<std::byte> buffer(QueuePair::get_buffer_bytes(domain.capabilities, queue_depth));
  base::Counter unused_counter;
  const Registration registration = domain.get_registration_cache().register_memory(
      buffer, IBV_ACCESS_LOCAL_WRITE, unused_counter);
  if (!registration) return fail(make_registration_error(buffer.size()));
  return {};
}

/// librdmacm closes a removed device only when it lists the devices again, and the removal of some
/// devices blocks until then.
void release_removed_devices() {
  const Handle<ibv_context*, rdma_free_devices> devices(rdma_get_devices(nullptr));
}

}  // namespace

Endpoint::Endpoint(fabric::NodeContext& node, ConnectionManager& manager, const Nid& nid,
                   std::uint64_t incarnation, AcceptCallback on_accept)
    : address(nid),
      node_(node),
      manager_(manager),
      loop_(node.get_loop(0)),
      listener_config_{.incarnation = incarnation, .accept = node.get_config().o2ib.accept},
      on_accept_(std::move(on_accept)) {}

Result<void> Endpoint::start() {
  loop_.arm(check_timer_, check_period);
  return attach_device();
}

Result<void> Endpoint::add_interface(std::size_t interface) {
  if (!down_reason_.empty()) return fail(Errc::system, down_reason_);
  interfaces_.push_back(interface);
  listener_config_.nids.push_back(node_.get_nid(interface));
  return {};
}

void Endpoint::remove_interface(std::size_t interface) {
  std::erase(interfaces_, interface);
  std::erase(listener_config_.nids, node_.get_nid(interface));
}

Result<void> Endpoint::attach_device() {
  const fabric::StaticConfig& config = node_.get_config();
  auto id = manager_.bind(address, config.is_client ? 0 : config.o2ib.port, false, this);
  if (!id) return fail(std::move(id.error()));
  ibv_context& device = *(*id)->verbs;
  if (auto reason = get_port_fault(**id)) return fail(Errc::system, std::move(*reason));
  const auto domain = manager_.get_domain(device);
  if (!domain) return fail(domain.error());
  set_listener_limits((*domain)->capabilities);
  if (auto result = check_memlock_limit(**domain, config.o2ib.queue_depth); !result) return result;
  if (!config.is_client && rdma_listen(id->get(), backlog) != 0) {
    return fail(make_rdma_error("listen for RDMA connections on " + describe_address(address)));
  }

  event_context_.reset(ibv_open_device(device.device));
  if (!event_context_) return fail(make_rdma_error("open RDMA device " + format_port(**id)));
  set_nonblocking(event_context_->async_fd);
  if (!watch_.set(event_context_->async_fd, EPOLLIN)) {
    return fail(make_rdma_error("poll the events of RDMA device " + format_port(**id)));
  }
  id_ = std::move(*id);
  return {};
}

void Endpoint::set_listener_limits(const Capabilities& capabilities) {
  const O2ibConfig& config = node_.get_config().o2ib;
  listener_config_.clamps_queue_depth = capabilities.is_iwarp;
  listener_config_.max_queue_depth =
      static_cast<std::uint16_t>(std::min(std::max(config.max_queue_depth, config.queue_depth),
                                          QueuePair::get_max_queue_depth(capabilities)));
}

void Endpoint::detach_device() {
  watch_.stop();
  event_context_.reset();
  id_.reset();
}

std::optional<std::string> Endpoint::check_address_binding() {
  const auto probe = manager_.bind(address, 0, false, nullptr);
  if (!probe) return probe.error().message;
  if ((*probe)->verbs == id_->verbs && (*probe)->port_num == id_->port_num) return std::nullopt;
  return std::format("address {} moved from RDMA device {} to {}", address_to_string(address),
                     format_port(*id_), format_port(**probe));
}

void Endpoint::check_device() {
  if (id_) {
    if (const auto reason = check_address_binding()) return set_down(*reason);
  } else {
    release_removed_devices();
    const auto result = attach_device();
    std::string reason = result ? "" : result.error().message;
    if (std::exchange(down_reason_, reason) != reason) report_state();
  }
  loop_.arm(check_timer_, id_ ? check_period : retry_period);
}

void Endpoint::set_down(const std::string& reason) {
  detach_device();
  down_reason_ = reason;
  report_state();
  loop_.arm(check_timer_, retry_period);
}

void Endpoint::report_state() const {
  for (const std::size_t interface : interfaces_) {
    node_.set_interface_up(interface, down_reason_.empty(), down_reason_);
  }
}

void Endpoint::on_event(CmEvent event) {
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    return set_down(std::format("RDMA device {} was removed", format_port(*id_)));
  }
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) {
    return set_down(
        std::format("address {} moved to another RDMA device", address_to_string(address)));
  }
  if (!event.request_id) return;

  const wire::SocketAddress peer_address(*rdma_get_peer_addr(event.request_id.get()));
  const Nid peer_nid = peer_address.to_nid(address.net());
  auto setup = validate_connect_request(listener_config_, event.private_data, peer_nid.address()[0],
                                        peer_address.port());
  auto detach_result =
      require_device(*event.request_id, address, "rdma_get_cm_event").and_then([&event] {
        return ConnectionManager::detach_id(*event.request_id);
      });
  if (setup && !detach_result) {
    setup = std::unexpected(RejectedRequest{.rejection = {.reason = RejectReason::no_resources},
                                            .message = std::move(detach_result.error().message)});
  }
  if (setup) return on_accept_(std::move(event.request_id), *setup);
  node_.get_log(0).warning(std::format("rejected a connection request from {} RDMA port {}: {}",
                                       address_to_string(peer_nid), peer_address.port(),
                                       setup.error().message));
  reject_request(std::move(event.request_id), setup.error().rejection);
}

void Endpoint::on_ready(std::uint32_t /*events*/) {
  ibv_async_event event{};
  const bool has_event = ibv_get_async_event(event_context_.get(), &event) == 0;
  if (!has_event && errno == EAGAIN) return;
  if (has_event) ibv_ack_async_event(&event);
  if (!has_event || event.event_type == IBV_EVENT_DEVICE_FATAL) {
    set_down(std::format("RDMA device {} has failed", format_port(*id_)));
  } else if (event.event_type == IBV_EVENT_PORT_ERR &&
             std::cmp_equal(event.element.port_num, id_->port_num)) {
    set_down(std::format("RDMA device {} went down", format_port(*id_)));
  } else {
    check_device();
  }
}

}  // namespace ulnet::o2ib
