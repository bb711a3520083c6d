// The status and counter queries of a node.
#include <algorithm>
#include <set>
#include <ulnet/control.hpp>
#include <ulnet/node.hpp>

#include "node/node_impl.hpp"

namespace ulnet {
namespace {

using node::read_tables;

/// Sums all workers' counters for `interface`, or for all interfaces if it is the wildcard.
Counters sum_counters(const fabric::Fabric& fabric, const Nid& interface) {
  Counters total;
  for (std::size_t worker = 0; worker < fabric.get_worker_count(); ++worker) {
    for (const auto& local_ni : fabric.get_context(worker).get_shared_local_nis()) {
      if (!interface.is_any() && local_ni->nid != interface) continue;
      const fabric::LocalNi::Counters& counters = local_ni->counters;
      total.sent += counters.sent.read();
      total.sent_bytes += counters.sent_bytes.read();
      total.received += counters.received.read();
      total.received_bytes += counters.received_bytes.read();
      total.dropped += counters.dropped.read();
      total.dropped_bytes += counters.dropped_bytes.read();
      total.errors += counters.errors.read();
      total.routed += counters.routed.read();
      total.routed_bytes += counters.routed_bytes.read();
      total.resent += counters.resent.read();
      total.send_posts += counters.send_posts.read();
      total.receive_posts += counters.receive_posts.read();
      total.signalled_sends += counters.signalled_sends.read();
      total.registrations += counters.registrations.read();
    }
  }
  return total;
}

void add_counts(MessageCounts::ByType& total, const fabric::LocalNi::MessageCounter& counter) {
  total.put += counter.read(wire::MessageType::put);
  total.get += counter.read(wire::MessageType::get);
  total.reply += counter.read(wire::MessageType::reply);
  total.ack += counter.read(wire::MessageType::ack);
}

/// Sorts on the calling thread, so that a large table does not stall a worker.
std::vector<std::shared_ptr<const fabric::Peer>> list_sorted_peers(const Node& node) {
  auto peers = read_tables(
      node, [](const fabric::WorkerContext& context) { return context.peers.list_peers(); });
  std::ranges::sort(peers, {}, [](const auto& peer) { return peer->info.primary; });
  return peers;
}

}  // namespace

MessageCounts message_counts(const Node& node, const Nid& interface) {
  const fabric::Fabric& fabric = Node::Impl::from_node(node).get_fabric();
  MessageCounts total;
  for (std::size_t worker = 0; worker < fabric.get_worker_count(); ++worker) {
    for (const auto& local_ni : fabric.get_context(worker).get_shared_local_nis()) {
      if (local_ni->nid != interface) continue;
      add_counts(total.sent, local_ni->counters.sent);
      add_counts(total.received, local_ni->counters.received);
      add_counts(total.dropped, local_ni->counters.dropped);
    }
  }
  return total;
}

std::vector<Nid> Node::nids() const {
  std::vector<Nid> local_nids;
  for (const fabric::Interface& interface :
       impl_->get_fabric().get_interfaces().subspan(fabric::loopback_interface + 1)) {
    if (impl_->get_fabric().is_local_nid(interface.nid)) local_nids.push_back(interface.nid);
  }
  return local_nids;
}

Counters Node::counters() const { return sum_counters(impl_->get_fabric(), Nid{}); }
Counters Node::counters(const Nid& interface) const {
  return sum_counters(impl_->get_fabric(), interface);
}

std::vector<PeerInfo> Node::peers() const {
  std::vector<PeerInfo> result;
  for (const auto& peer : list_sorted_peers(*this)) result.push_back(peer->info);
  return result;
}

std::vector<std::vector<Nid>> configured_peers(const Node& node) {
  std::vector<std::vector<Nid>> result;
  for (const auto& peer : list_sorted_peers(node)) {
    if (peer->configured) result.push_back(peer->nids);
  }
  return result;
}

std::vector<Nid> get_source_nids(const Node& node, const Nid& peer) {
  return read_tables(node, [&peer](const fabric::WorkerContext& context) {
    const fabric::InterfaceIndices direct = context.topology.get_interfaces_for(peer);
    std::set<std::size_t> interfaces(direct.begin(), direct.end());
    if (interfaces.empty()) {
      for (const Route& route : context.routes.get_routes_to(peer.net())) {
        for (const Nid& gateway_nid : context.peers.get_nids(route.gateway)) {
          interfaces.insert_range(context.topology.get_interfaces_for(gateway_nid));
        }
      }
    }
    std::vector<Nid> nids;
    nids.reserve(interfaces.size());
    for (const std::size_t interface : interfaces) {
      nids.push_back(context.local_nis[interface]->nid);
    }
    return nids;
  });
}

std::vector<InterfaceStatus> Node::interfaces() const {
  return read_tables(*this, [](const fabric::WorkerContext& context) {
    std::vector<InterfaceStatus> result;
    for (const auto& local_ni : context.local_nis) {
      if (local_ni->interface == fabric::loopback_interface || local_ni->condition.removed) {
        continue;
      }
      InterfaceStatus& status =
          result.emplace_back(InterfaceStatus{.nid = local_ni->nid,
                                              .state = local_ni->is_up() ? State::up : State::down,
                                              .why = std::string(local_ni->get_fault())});
      if (local_ni->is_up() && context.silent_net_detector.is_silent(local_ni->interface)) {
        status.state = State::down;
        status.why = context.silent_net_detector.describe_silence(local_ni->nid.net());
      }
      for (std::size_t worker = 0; worker < context.fabric.get_worker_count(); ++worker) {
        const fabric::LocalNi& worker_ni =
            *context.fabric.get_context(worker).get_shared_local_nis()[local_ni->interface];
        status.credits += worker_ni.get_credit_limit();
        status.credits_in_use += worker_ni.get_credits_in_use();
      }
    }
    return result;
  });
}

std::vector<RailStatus> Node::rails() const {
  return read_tables(
      *this, [](const fabric::WorkerContext& context) { return context.health.list_rails(); });
}

std::vector<RouteStatus> Node::routes() const {
  return read_tables(*this, [](const fabric::WorkerContext& context) {
    std::vector<RouteStatus> result;
    for (const Route& route : context.routes.list_routes()) {
      result.push_back(context.health.get_route_status(route));
    }
    return result;
  });
}

RouterStatus Node::router() const {
  RouterStatus status;
  for (std::size_t index = 0; index < worker_count(); ++index) {
    worker(index).call([&, &context = impl_->get_fabric().get_context(index)] {
      status.routing = context.ping_publisher.routing;
      context.forwarder.add_status_to(status);
      for (const fabric::RouterUsers::Status& user : context.router_users.list_users()) {
        if (user.has_seen_routing) status.checked_by.push_back(user.nid);
      }
    });
  }
  std::ranges::sort(status.checked_by);
  status.checked_by.erase(std::ranges::unique(status.checked_by).begin(), status.checked_by.end());
  return status;
}

}  // namespace ulnet
