#include "drivers/o2ib/verbs/connection_manager.hpp"

#include <ifaddrs.h>

#include <optional>
#include <ulnet/format.hpp>
#include <utility>

#include "wire/socket_address.hpp"

namespace ulnet::o2ib {
namespace {

constexpr std::size_t max_cm_events_per_iteration = 8;

std::optional<std::string> find_interface_name(const Nid& local) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const Handle<ifaddrs, freeifaddrs> address_list(first);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
        wire::SocketAddress(*entry->ifa_addr).to_nid(local.net()) == local) {
      return entry->ifa_name;
    }
  }
  return std::nullopt;
}

Error make_no_device_error(const Nid& local, std::string_view detail) {
  if (!find_interface_name(local)) {
    return {.code = Errc::system,
            .message = std::format("no interface of this host has the address {}; see `ip address`",
                                   address_to_string(local))};
  }
  return {.code = Errc::system,
          .message = std::format("there is no RDMA device for {} ({}); see `rdma link`",
                                 describe_address(local), detail)};
}

Error make_bind_error(int error_number, const Nid& local, std::uint16_t port) {
  const auto make_error = [&](Errc code, std::string_view reason) {
    return Error{.code = code,
                 .message = std::format("cannot bind RDMA port {} of {}: {}", port,
                                        describe_address(local), reason)};
  };
  switch (error_number) {
    case EACCES:
      return make_error(Errc::source_port_refused,
                        "the port requires privilege; run as root, grant CAP_NET_BIND_SERVICE, or "
                        "configure all nodes with an o2ib port above 1023 and to accept all ports");
    case EADDRINUSE:
      return make_error(
          Errc::nid_in_use,
          "another program or kernel LNet uses the port; stop it, or use another address");
    case ENODEV:
    case EADDRNOTAVAIL:
      return make_no_device_error(local, "no device belongs to that interface");
    default:
      return make_error(Errc::system, runtime::describe_errno(error_number));
  }
}

}  // namespace

std::string describe_address(const Nid& local) {
  return std::format("{} on {}", address_to_string(local),
                     find_interface_name(local).value_or("no interface"));
}

Result<void> require_device(const rdma_cm_id& id, const Nid& local,
                            std::string_view function_name) {
  if (id.verbs != nullptr) return {};
  return fail(make_no_device_error(
      local, std::format("{} succeeded without attaching a device", function_name)));
}

/// Opened on first use, because it fails while the host has no RDMA device.
Result<void> ConnectionManager::open_channel() {
  if (channel_) return {};
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();
  channel_.reset(rdma_create_event_channel());
  if (!channel_) return fail(make_rdma_error("open the RDMA connection manager"));
  set_nonblocking(channel_->fd);
  if (watch_.set(channel_->fd, EPOLLIN)) return {};
  const Error error = make_rdma_error("add the RDMA CM event channel to epoll");
  channel_.reset();
  return fail(error);
}

Result<CmId> ConnectionManager::bind(const Nid& local, std::uint16_t port, bool share_port,
                                     CmHandler* handler) {
  if (auto result = open_channel(); !result) {
    return fail(make_no_device_error(local, result.error().message));
  }
  rdma_cm_id* raw_id = nullptr;
  if (rdma_create_id(channel_.get(), &raw_id, handler, RDMA_PS_TCP) != 0) {
    return fail(make_rdma_error("create an RDMA CM ID"));
  }
  CmId id(raw_id);
  if (int enabled = 1; share_port) {
    rdma_set_option(raw_id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &enabled, sizeof enabled);
  }
  wire::SocketAddress address(local, port);
  if (rdma_bind_addr(raw_id, address.get()) != 0) return fail(make_bind_error(errno, local, port));
  return require_device(*id, local, "rdma_bind_addr").transform([&id] { return std::move(id); });
}

Result<void> ConnectionManager::detach_id(rdma_cm_id& id) {
  if (rdma_migrate_id(&id, nullptr) != 0) {
    return fail(make_rdma_error("detach an RDMA CM ID from its listener"));
  }
  return {};
}

Result<void> ConnectionManager::attach_id(rdma_cm_id& id, CmHandler& handler) {
  if (auto result = open_channel(); !result) return result;
  if (rdma_migrate_id(&id, channel_.get()) != 0) {
    return fail(make_rdma_error("migrate an RDMA CM ID to its worker"));
  }
  id.context = &handler;
  return {};
}

Result<std::shared_ptr<Domain>> ConnectionManager::get_domain(ibv_context& device) {
  std::erase_if(domains_, [](const auto& entry) { return entry.second.expired(); });
  if (auto domain = domains_[&device].lock()) return domain;
  auto domain = Domain::create(loop_, worker_index_, device, config_.memory_windows);
  if (domain) domains_[&device] = *domain;
  return domain;
}

void ConnectionManager::on_ready(std::uint32_t /*events*/) {
  for (std::size_t count = 0; count < max_cm_events_per_iteration; ++count) {
    rdma_cm_event* raw_event = nullptr;
    if (rdma_get_cm_event(channel_.get(), &raw_event) != 0) return;
    const std::span private_data(static_cast<const std::byte*>(raw_event->param.conn.private_data),
                                 raw_event->param.conn.private_data_len);
    CmEvent event{.type = raw_event->event,
                  .status = raw_event->status,
                  .private_data = {private_data.begin(), private_data.end()}};
    void* handler = raw_event->id->context;
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      // The new ID inherited the listener's handler. It has no handler until attach_id().
      raw_event->id->context = nullptr;
      event.request_id.reset(raw_event->id);
    }
    rdma_ack_cm_event(raw_event);
    if (handler != nullptr) static_cast<CmHandler*>(handler)->on_event(std::move(event));
  }
}

}  // namespace ulnet::o2ib
