// Measures the paths to a set of nodes: each rail, each route and each advertised NID.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "lustre/status/deadline.hpp"
#include "probe/finding.hpp"
#include "probe/pinger.hpp"
#include "probe/rail_selector.hpp"

namespace ulnet::probe {

/// The results for a NID that needs no router.
struct RailReport {
  /// Has no node if this host has no usable NID for the rail.
  LocalRail rail;
  PingTarget ping;
  Findings connection_findings{};
  /// Empty unless the ping succeeded.
  Findings payload_findings{};
};

/// The result for a remote NID through one gateway.
struct RouteReport {
  Nid gateway;
  /// Errc::no_route if the route is down, and so was not tried.
  Result<PingReply> ping;
};

class NetworkSurvey {
 public:
  NetworkSurvey(const Node& node, const NodeOptions& options, bool is_node_complete);

  /// Measures whatever is not yet measured for `nids`. Blocks.
  void measure(std::span<const Nid> nids, const lustre::Deadline& deadline);

  /// Returns the gateways to `nid`, or nothing if it is a neighbour.
  [[nodiscard]] std::vector<Nid> get_gateways(const Nid& nid) const;
  /// Return null, or nothing, for a NID that was not measured in that way.
  [[nodiscard]] const RailReport* find_rail(const Nid& nid) const;
  [[nodiscard]] std::span<const RouteReport> get_routes(const Nid& nid) const;
  /// Returns a successful ping of `nid` on any path, or null.
  [[nodiscard]] const PingReply* find_reply(const Nid& nid) const;

 private:
  void ping_rails(std::span<const Nid> nids, const lustre::Deadline& deadline);
  void ping_routes(std::span<const Nid> nids, const lustre::Deadline& deadline);
  [[nodiscard]] std::optional<Result<PingReply>> predict_routed_ping(const Nid& gateway,
                                                                     const Nid& nid) const;
  void ping_advertised_nids(std::span<const Nid> nids, const lustre::Deadline& deadline);
  void check_new_rails(const lustre::Deadline& deadline);

  RailSelector selector_;
  TcpConfig tcp_config_;
  std::map<Nid, RailReport> rails_;
  std::map<Nid, std::vector<RouteReport>> routes_;
};

}  // namespace ulnet::probe
