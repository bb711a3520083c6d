// One worker's RDMA connection manager (CM) event channel, and its domains.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <ulnet/config.hpp>
#include <vector>

#include "drivers/o2ib/verbs/domain.hpp"
#include "drivers/o2ib/verbs/handles.hpp"
#include "runtime/loop.hpp"

namespace ulnet::o2ib {

/// A copy of an rdma_cm_event, because an ID cannot be destroyed until its events are acknowledged.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  std::vector<std::byte> private_data;
  /// The new ID of a connection request.
  CmId request_id;
};

/// The `context` of an rdma_cm_id. Any event may arrive in any state.
class CmHandler : public base::Polymorphic {
 public:
  virtual void on_event(CmEvent event) = 0;
};

class ConnectionManager final : private runtime::Watcher {
 public:
  ConnectionManager(runtime::Loop& loop, std::size_t worker_index, const O2ibConfig& config)
      : loop_(loop), worker_index_(worker_index), config_(config) {}

  /// Returns an ID that is bound to the address of `local`, and therefore has a device.
  /// Errc::nid_in_use means that `port` is in use, and Errc::source_port_refused that it requires
  /// privilege.
  Result<CmId> bind(const Nid& local, std::uint16_t port, bool share_port, CmHandler* handler);
  /// The ID of a connection request moves from the listener's worker to the peer's worker in two
  /// steps, because an ID must not migrate from a channel that another thread is reading. Events
  /// that arrive between the steps stay queued.
  static Result<void> detach_id(rdma_cm_id& id);
  Result<void> attach_id(rdma_cm_id& id, CmHandler& handler);

  Result<std::shared_ptr<Domain>> get_domain(ibv_context& device);

 private:
  Result<void> open_channel();
  void on_ready(std::uint32_t events) override;

  runtime::Loop& loop_;
  std::size_t worker_index_;
  const O2ibConfig& config_;
  Handle<rdma_event_channel, rdma_destroy_event_channel> channel_;
  runtime::Watch watch_{loop_, *this};
  std::map<ibv_context*, std::weak_ptr<Domain>> domains_;
};

/// A CM call can succeed without attaching a device. If `id` has none, returns an error that names
/// the interface and the address.
Result<void> require_device(const rdma_cm_id& id, const Nid& local, std::string_view function_name);

/// Returns text such as "192.0.2.7 on ib0".
std::string describe_address(const Nid& local);

}  // namespace ulnet::o2ib
