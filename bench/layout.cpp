#include "layout.hpp"

#include <unistd.h>

namespace ulnet::bench {
namespace {

/// Derives the loopback address from the PID, so that concurrent runs do not collide.
Nid make_local_nid(std::size_t index, std::uint16_t net = 0) {
  const std::uint32_t first = 0x7f400001U + (static_cast<std::uint32_t>(getpid()) % 2048 * 4096);
  return {{.type = NetType::tcp, .number = net}, first + static_cast<std::uint32_t>(index)};
}

}  // namespace

Layout::Layout(const Settings& settings) {
  const auto make_config = [&](std::vector<Nid> nids) {
    return Config{.nids = std::move(nids),
                  .workers = settings.worker_count,
                  .discovery = settings.peer_count == 1,
                  .tcp = {.port = 19880, .accept = Accept::all},
                  .o2ib = {.port = 19881, .accept = Accept::all}};
  };
  const std::uint16_t remote_net = settings.topology == Topology::router ? 1 : 0;
  initiator = make_config({settings.nids.empty() ? make_local_nid(0) : settings.nids.front()});
  while (peers.size() < settings.peer_count) {
    if (peers.size() % max_node_nids == 0) targets.push_back(make_config({}));
    peers.push_back(settings.nids.empty() ? make_local_nid(5 + peers.size(), remote_net)
                                          : settings.nids[1]);
    targets.back().nids.push_back(peers.back());
  }

  if (settings.topology == Topology::two_rails) {
    initiator.nids.push_back(make_local_nid(1, 1));
    targets.front().nids.push_back(make_local_nid(2, 1));
  } else if (settings.topology == Topology::router) {
    const Nid local_gateway = make_local_nid(1);
    const Nid remote_gateway = make_local_nid(2, remote_net);
    router = make_config({local_gateway, remote_gateway});
    router->routing = true;
    initiator.routes = {{.net = remote_gateway.net(), .gateway = local_gateway}};
    for (Config& target : targets) {
      target.routes = {{.net = local_gateway.net(), .gateway = remote_gateway}};
    }
  }
}

}  // namespace ulnet::bench
