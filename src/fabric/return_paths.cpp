#include "fabric/return_paths.hpp"

#include <set>
#include <tuple>
#include <vector>

#include "fabric/worker_context.hpp"

namespace ulnet::fabric {
namespace {

/// After these, the requests are sent anyway, and the links continue to connect.
constexpr Duration peer_ping_timeout = std::chrono::seconds(2);
constexpr Duration other_nid_ping_timeout = std::chrono::seconds(1);

Task<> ping_ignoring_result(Discovery& discovery, PingRequest request) {
  std::ignore = co_await discovery.ping(std::move(request));
}

std::set<Nid> list_other_next_hops(const Path& path, const PeerInfo& peer_info) {
  const WorkerContext& context = path.local_ni.context;
  std::set<Nid> nids;
  for (const PeerInfo::Interface& interface : peer_info.interfaces) {
    if (interface.up && nids.size() < max_node_nids) nids.insert(interface.nid);
  }
  if (context.topology.is_gateway(path.peer)) {
    for (const Route& route : context.routes.list_routes()) {
      if (context.health.get_route_status(route).state == State::down) continue;
      nids.insert_range(context.peers.get_nids(route.gateway));
    }
  }
  std::erase_if(nids, [&](const Nid& nid) {
    return nid == path.peer || !nid.is_neighbour_of(path.local_nid);
  });
  return nids;
}

}  // namespace

bool needs_return_paths(const Path& path) {
  return path.local_pid != lustre_pid && path.local_nid != Nid::loopback() &&
         path.peer != path.local_nid;
}

Task<bool> open_return_paths(Path& path) {
  WorkerContext& context = path.local_ni.context;
  context.fabric.require_responder();
  const auto make_request = [&](const Nid& nid, Duration timeout) {
    return PingRequest{
        .peer = nid, .source = path.local_nid, .deadline = path.loop.now() + timeout};
  };
  const auto peer_info =
      co_await context.discovery.discover(make_request(path.peer, peer_ping_timeout));
  if (!peer_info) co_return peer_info.error().code == Errc::timed_out || path.has_received();

  std::vector<Task<>> pings;
  for (const Nid& nid : list_other_next_hops(path, *peer_info)) {
    pings.push_back(
        ping_ignoring_result(context.discovery, make_request(nid, other_nid_ping_timeout)));
  }
  co_await when_all(std::move(pings));
  co_return path.has_received();
}

}  // namespace ulnet::fabric
