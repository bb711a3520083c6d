
#include <algorithm>
#include <format>
#include <random>
#include <set>
#include <ulnet/node.hpp>
#include <utility>

#include "drivers/o2ib/verbs/driver.hpp"
#include "drivers/tcp/driver.hpp"
#include "drivers/tcp/sharing.hpp"
#include "node/node_impl.hpp"
#include "node/poll_until.hpp"

namespace ulnet {
namespace {

std::unique_ptr<fabric::Driver> make_driver(NetType type) {
#ifdef ULNET_RDMA
  if (type == NetType::o2ib) return o2ib::make_driver();
#endif
  return type == NetType::tcp ? tcp::make_driver() : nullptr;
}

/// A gateway that does not route drops messages silently, so check the gateways before sending.
void wait_for_gateway_checks(const Node& node) {
  const auto are_routes_checked = [&] {
    const std::vector<RouteStatus> routes = node.routes();
    std::set<Net> reachable_nets;
    for (const RouteStatus& status : routes) {
      if (status.state == State::up) reachable_nets.insert(status.route.net);
    }
    return std::ranges::none_of(routes, [&](const RouteStatus& status) {
      return status.state == State::unchecked && !reachable_nets.contains(status.route.net);
    });
  };
  node::poll_until(are_routes_checked, std::chrono::seconds(1), std::chrono::microseconds(200));
}

/// A client that answers discovery as PID 12345 receives the messages for the owner of its NID,
/// until it notices that owner.
void wait_for_responders_to_exit(const Config& config) {
  node::poll_until([&] { return !tcp::has_responder(config.nids, config.tcp.port); },
                   std::chrono::seconds(1), std::chrono::milliseconds(20));
}

bool can_become_client(const Config& config) {
  const auto is_tcp = [](const Nid& nid) { return nid.net().type == NetType::tcp; };
  return config.role == NodeRole::automatic && !config.routing && !config.one_shot &&
         std::ranges::any_of(config.nids, is_tcp);
}

Result<Node> create_on_host(const Config& config) {
  std::random_device entropy;
  return Node::Impl::create(config,
                            {.clock = std::make_shared<runtime::Clock>(),
                             .make_driver = make_driver,
                             .seed = std::uniform_int_distribution<std::uint64_t>()(entropy)});
}

}  // namespace

Result<Node> Node::start(Config config) {
  auto node = create_on_host(config);
  if (!node && node.error().code == Errc::nid_in_use && can_become_client(config)) {
    const Error reason = std::move(node.error());
    config.role = NodeRole::client;
    node = create_on_host(config);
    if (node) {
      node->impl_->owner_result = fail(reason);
      Worker& worker = node->worker();
      worker.call([&] {
        node::get_context(worker).log.info("running as a client, which does not listen: " +
                                           reason.message);
      });
    }
  }
  if (!node) return node;
  if (!node->impl_->get_fabric().get_config().is_client) wait_for_responders_to_exit(config);
  if (!config.routes.empty()) wait_for_gateway_checks(*node);
  return node;
}

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&&) noexcept = default;
Node& Node::operator=(Node&&) noexcept = default;
Node::~Node() = default;

std::size_t Node::worker_count() const { return impl_->get_fabric().get_worker_count(); }
Worker& Node::worker(std::size_t index) const { return impl_->get_worker(index); }

Result<void> Node::check_role() const { return impl_->owner_result; }

Pid Node::get_pid(const Nid& local_nid) const {
  const fabric::Fabric& fabric = impl_->get_fabric();
  const auto interface = fabric.find_interface(local_nid);
  const auto local_nis = fabric.get_context(0).get_shared_local_nis();
  return interface && *interface < local_nis.size() ? local_nis[*interface]->pid : lustre_pid;
}

Worker& Node::worker_for(const Nid& peer) const {
  fabric::Fabric& fabric = impl_->get_fabric();
  return worker(fabric.get_worker_index(fabric.get_gateway_map().get_next_hop(peer)));
}

Result<void> Node::set_lazy(Portal portal, bool lazy) const {
  if (portal == 0 || portal >= portal_count) {
    return fail(Errc::invalid_argument,
                std::format("portal {} is outside the range 1 to {}", portal, portal_count - 1));
  }
  impl_->get_fabric().set_lazy(portal, lazy);
  return {};
}

}  // namespace ulnet
