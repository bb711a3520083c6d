#include "drivers/o2ib/verbs/driver.hpp"

#include <chrono>
#include <deque>
#include <list>
#include <ulnet/format.hpp>

#include "drivers/o2ib/verbs/endpoint.hpp"
#include "drivers/o2ib/verbs/link.hpp"

namespace ulnet::o2ib {
namespace {

/// Passes a validated connection request to the worker that owns its peer.
void dispatch_connect_request(fabric::NodeContext& node, CmId request_id,
                              const ConnectionSetup& setup) {
  node.post_to_link(wire::unpack_nid(setup.local.packed_nid),
                    wire::unpack_nid(setup.peer.packed_nid),
                    [setup, request_id = std::move(request_id)](fabric::Link& link) mutable {
                      static_cast<Link&>(link).accept(std::move(request_id), setup);
                    });
}

class Driver final : public fabric::Driver {
 public:
  Result<void> start_interface(fabric::NodeContext& node, std::size_t interface) override {
    for (std::size_t index = managers_.size(); index < node.get_worker_count(); ++index) {
      managers_.emplace_back(node.get_loop(index), index, node.get_config().o2ib);
    }
    const Nid& nid = node.get_nid(interface);
    const auto result = find_or_create_endpoint(node, nid).and_then(
        [interface](Endpoint* endpoint) { return endpoint->add_interface(interface); });
    if (result) return {};
    const Error& error = result.error();
    return fail(error.code == Errc::source_port_refused ? Errc::system : error.code,
                std::format("cannot use {}: {}", nid, error.message));
  }

  void stop_interface(fabric::NodeContext& /*node*/, std::size_t interface) override {
    for (Endpoint& endpoint : endpoints_) endpoint.remove_interface(interface);
    endpoints_.remove_if([](const Endpoint& endpoint) { return endpoint.is_unused(); });
  }

  std::unique_ptr<fabric::Link> create_link(fabric::LinkContext& context) override {
    return std::make_unique<Link>(context, managers_.at(context.worker_index), incarnation_);
  }

  void stop_listening() override { endpoints_.clear(); }

 private:
  Result<Endpoint*> find_or_create_endpoint(fabric::NodeContext& node, const Nid& nid) {
    if (nid.is_large()) return fail(Errc::invalid_argument, "o2ib supports only IPv4 addresses");
    for (Endpoint& endpoint : endpoints_) {
      if (endpoint.address.address() == nid.address()) return &endpoint;
    }
    Endpoint& endpoint =
        endpoints_.emplace_back(node, managers_.front(), nid, incarnation_,
                                [&node](CmId request_id, const ConnectionSetup& setup) {
                                  dispatch_connect_request(node, std::move(request_id), setup);
                                });
    auto result = endpoint.start();
    if (result) return &endpoint;
    endpoints_.pop_back();
    return fail(std::move(result.error()));
  }

  /// Microseconds since the epoch, as in o2iblnd.
  std::uint64_t incarnation_ = static_cast<std::uint64_t>(
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1));
  /// One per worker.
  std::deque<ConnectionManager> managers_;
  std::list<Endpoint> endpoints_;
};

}  // namespace

std::unique_ptr<fabric::Driver> make_driver() { return std::make_unique<Driver>(); }

}  // namespace ulnet::o2ib
