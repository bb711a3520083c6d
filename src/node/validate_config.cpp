#include "node/validate_config.hpp"

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <ulnet/format.hpp>
#include <unordered_set>
#include <utility>

#include "base/text.hpp"
#include "fabric/peer_table.hpp"

namespace ulnet::node {
namespace {

using Violation = std::optional<std::string>;

Violation validate_nids(const Config& config) {
  std::unordered_set<Nid> seen;
  const auto validate_node = [&seen](const std::vector<Nid>& nids) -> Violation {
    if (nids.size() > max_node_nids) {
      return std::format("a node can have at most {} NIDs, got {}", max_node_nids, nids.size());
    }
    for (const Nid& nid : nids) {
      if (!seen.insert(nid).second) return std::format("NID {} is listed twice", nid);
    }
    return std::nullopt;
  };
  if (auto reason = validate_node(config.nids)) return reason;
  for (const std::vector<Nid>& nids : config.peers) {
    if (nids.empty()) return "each entry of peers must have at least one NID";
    if (auto reason = validate_node(nids)) return reason;
  }
  const std::size_t peer_nid_count = seen.size() - config.nids.size();
  if (peer_nid_count <= fabric::PeerTable::max_nids) return std::nullopt;
  return std::format("peers can have at most {} NIDs in total, got {}", fabric::PeerTable::max_nids,
                     peer_nid_count);
}

/// Returns null if `route` is valid for a node with `local_nids`.
const char* validate_route(const Route& route, const std::vector<Nid>& local_nids) {
  if (route.net.type == NetType::lo || route.net.type == NetType::any) {
    return "the destination must not be the loopback net or a wildcard";
  }
  if (route.net == route.gateway.net()) return "the gateway must not be on the destination net";
  if (std::ranges::contains(local_nids, route.gateway)) return "the gateway is this node";
  const auto reaches_gateway = [&](const Nid& nid) { return nid.is_neighbour_of(route.gateway); };
  if (std::ranges::none_of(local_nids, reaches_gateway)) return "the gateway is not on a local net";
  return nullptr;
}

Violation validate_routes(const Config& config) {
  for (const Route& route : config.routes) {
    if (const char* const reason = validate_route(route, config.nids)) {
      return std::format("route {}: {}", to_string(route), reason);
    }
  }
  return std::nullopt;
}

/// Field names with their values.
template <class T>
using Fields = std::initializer_list<std::pair<std::string_view, T>>;

Violation require_range(std::size_t min_value, std::size_t max_value, Fields<std::size_t> fields) {
  for (const auto& [name, value] : fields) {
    if (value < min_value || value > max_value) {
      return std::format("{} must be {} to {}, got {}", name, min_value, max_value, value);
    }
  }
  return std::nullopt;
}

Violation require_nonzero(Fields<std::size_t> fields) {
  for (const auto& [name, value] : fields) {
    if (value == 0) return std::format("{} must be at least 1, got 0", name);
  }
  return std::nullopt;
}

Violation validate_workers(const Config& config) {
  return require_range(1, max_workers, {{"workers", config.workers}});
}

Violation validate_role(const Config& config) {
  if (config.one_shot && config.role == NodeRole::owner) {
    return "a one_shot node cannot have NodeRole::owner";
  }
  if (config.routing && config.role == NodeRole::client) {
    return "a router cannot have NodeRole::client";
  }
  return std::nullopt;
}

Violation validate_credits(const Config& config) {
  for (const auto& [net, credits] : config.net_credits) {
    if (auto reason =
            require_nonzero({{"peer_credits", credits.peer_credits.value_or(1)},
                             {"interface_credits", credits.interface_credits.value_or(1)}})) {
      return std::format("net_credits for {}: {}", net, *reason);
    }
  }
  return require_nonzero({{"peer_credits", config.peer_credits},
                          {"interface_credits", config.interface_credits},
                          {"router.sender_credits", config.router.sender_credits},
                          {"router.next_hop_limit", config.router.next_hop_limit},
                          {"router.tiny_buffers", config.router.tiny_buffers},
                          {"router.small_buffers", config.router.small_buffers},
                          {"router.large_buffers", config.router.large_buffers}});
}

Violation validate_timeouts(const Config& config) {
  const Fields<Duration> fields{{"timeout", config.timeout},
                                {"check_interval", config.check_interval},
                                {"check_timeout", config.check_timeout},
                                {"router.peers_check_interval", config.router.peers_check_interval},
                                {"tcp.timeout", config.tcp.timeout},
                                {"tcp.failover_timeout", config.tcp.failover_timeout},
                                {"tcp.back_pressure_timeout", config.tcp.back_pressure_timeout},
                                {"tcp.keepalive", config.tcp.keepalive},
                                {"o2ib.timeout", config.o2ib.timeout},
                                {"o2ib.keepalive", config.o2ib.keepalive}};
  for (const auto& [name, value] : fields) {
    if (value <= Duration::zero()) {
      return std::format("{} must be positive, got {:.3g} s", name, base::to_seconds(value));
    }
  }
  return std::nullopt;
}

Violation validate_lazy_portals(const Config& config) {
  for (const Portal portal : config.lazy_portals) {
    if (portal >= portal_count) {
      return std::format("lazy portal {} is out of range; the maximum is {}", portal,
                         portal_count - 1);
    }
  }
  return std::nullopt;
}

Violation validate_drivers(const Config& config) {
  const TcpConfig& tcp = config.tcp;
  const O2ibConfig& o2ib = config.o2ib;
  if (auto reason = require_nonzero({{"tcp.port", tcp.port}, {"o2ib.port", o2ib.port}})) {
    return *reason + ": peers connect to a fixed port";
  }
  if (auto reason = require_range(1, 127,
                                  {{"tcp.connections_per_peer", tcp.connections_per_peer},
                                   {"o2ib.connections_per_peer", o2ib.connections_per_peer}})) {
    return reason;
  }
  return require_range(
      8, 255,
      {{"o2ib.queue_depth", o2ib.queue_depth}, {"o2ib.max_queue_depth", o2ib.max_queue_depth}});
}

}  // namespace

std::optional<std::string> validate_config(const Config& config) {
  for (const auto validate :
       {validate_workers, validate_role, validate_credits, validate_timeouts, validate_lazy_portals,
        validate_nids, validate_routes, validate_drivers}) {
    if (auto reason = validate(config)) return reason;
  }
  return std::nullopt;
}

}  // namespace ulnet::node
