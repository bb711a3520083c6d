// One local address, with its RDMA device and its listener. It belongs to worker 0.
//
// The device is the one that the connection manager attaches to the address. The binding is checked
// after each event, and every second because some address moves raise no event. If the device is
// removed, the port goes down or the address moves to another device, the endpoint releases its
// resources and binds again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ulnet/callback.hpp>
#include <vector>

#include "drivers/o2ib/negotiation.hpp"
#include "drivers/o2ib/verbs/connection_manager.hpp"
#include "fabric/driver.hpp"

namespace ulnet::o2ib {

class Endpoint final : private CmHandler, private runtime::Watcher {
 public:
  /// Receives a connection request that passed validation.
  using AcceptCallback = Callback<void(CmId, const ConnectionSetup&)>;

  Endpoint(fabric::NodeContext& node, ConnectionManager& manager, const Nid& nid,
           std::uint64_t incarnation, AcceptCallback on_accept);

  /// If this fails, the caller must destroy the endpoint. After success, the endpoint recovers from
  /// faults automatically.
  Result<void> start();
  /// NIDs on several nets may share the address.
  Result<void> add_interface(std::size_t interface);
  void remove_interface(std::size_t interface);
  [[nodiscard]] bool is_unused() const { return interfaces_.empty(); }

  const Nid address;

 private:
  Result<void> attach_device();
  void set_listener_limits(const Capabilities& capabilities);
  void detach_device();
  [[nodiscard]] std::optional<std::string> check_address_binding();
  void check_device();
  void set_down(const std::string& reason);
  void report_state() const;

  void on_event(CmEvent event) override;
  void on_ready(std::uint32_t events) override;

  fabric::NodeContext& node_;
  ConnectionManager& manager_;
  runtime::Loop& loop_;
  ListenerConfig listener_config_;
  AcceptCallback on_accept_;
  std::vector<std::size_t> interfaces_;
  /// Empty while the endpoint is up.
  std::string down_reason_;

  /// The listener. On a one-shot node it is bound but does not listen.
  CmId id_;
  /// A second context of the device, for asynchronous events. librdmacm's context is shared by the
  /// whole process, so reading its events would consume those of other users.
  Handle<ibv_context, ibv_close_device> event_context_;
  runtime::Watch watch_{loop_, *this};
  runtime::Timer check_timer_{runtime::Delegate::bind<&Endpoint::check_device>(this)};
};

}  // namespace ulnet::o2ib
