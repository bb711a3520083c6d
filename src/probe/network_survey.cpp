#include "probe/network_survey.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <ulnet/control.hpp>
#include <ulnet/format.hpp>
#include <utility>

#include "probe/connection_check.hpp"
#include "probe/parallel.hpp"
#include "probe/payload_check.hpp"

namespace ulnet::probe {
namespace {

/// The share of the remaining time that one round of pings may use.
constexpr double ping_round_share = 0.4;

Task<> ping_through_gateway(Worker& worker, Nid nid, lustre::Deadline deadline,
                            RouteReport& report) {
  const Instant start = std::chrono::steady_clock::now();
  auto peer = co_await pending<PeerInfo>([&](Completion<PeerInfo> on_complete) {
    ping_through(worker, report.gateway, nid,
                 {.timeout = deadline.get_remaining(), .stop = &deadline.stop},
                 std::move(on_complete));
  });
  report.ping = std::move(peer).transform([start](PeerInfo info) {
    return PingReply{.peer = std::move(info),
                     .round_trip = std::chrono::steady_clock::now() - start};
  });
}

Findings check_rail_payload(const TcpPath& path, const lustre::Deadline& deadline) {
  if (path.source == path.peer) return {};
  if (path.peer.net().type == NetType::tcp) return check_large_packets(path, deadline);
  constexpr std::string_view reason = "on o2ib, only a service accepts or sends a large payload";
  return {make_untested_finding(Step::large_send, path.peer, reason),
          make_untested_finding(Step::large_receive, path.peer, reason)};
}

}  // namespace

NetworkSurvey::NetworkSurvey(const Node& node, const NodeOptions& options, bool is_node_complete)
    : selector_(node, options, is_node_complete), tcp_config_(options.config.tcp) {}

std::vector<Nid> NetworkSurvey::get_gateways(const Nid& nid) const {
  return selector_.is_neighbour(nid) ? std::vector<Nid>() : selector_.get_gateways(nid.net());
}

const RailReport* NetworkSurvey::find_rail(const Nid& nid) const {
  const auto position = rails_.find(nid);
  return position == rails_.end() ? nullptr : &position->second;
}

std::span<const RouteReport> NetworkSurvey::get_routes(const Nid& nid) const {
  const auto position = routes_.find(nid);
  return position == routes_.end() ? std::span<const RouteReport>() : position->second;
}

const PingReply* NetworkSurvey::find_reply(const Nid& nid) const {
  const RailReport* const rail = find_rail(nid);
  if (rail != nullptr && rail->ping.result) return &*rail->ping.result;
  for (const RouteReport& route : get_routes(nid)) {
    if (route.ping) return &*route.ping;
  }
  return nullptr;
}

void NetworkSurvey::measure(std::span<const Nid> nids, const lustre::Deadline& deadline) {
  std::vector<Nid> next_hops;
  for (const Nid& nid : nids) {
    const std::vector<Nid> gateways = get_gateways(nid);
    next_hops.append_range(gateways.empty() ? std::vector{nid} : gateways);
  }
  ping_rails(next_hops, deadline.get_share(ping_round_share));
  ping_routes(nids, deadline.get_share(ping_round_share));
  next_hops.append_range(nids);
  ping_advertised_nids(next_hops, deadline);
  check_new_rails(deadline);
}

void NetworkSurvey::ping_rails(std::span<const Nid> nids, const lustre::Deadline& deadline) {
  // Starting a node for another rail must not shorten the pings.
  const Duration timeout = deadline.get_remaining();
  std::map<std::pair<const Node*, Nid>, std::vector<PingTarget*>> targets_by_rail;
  for (const Nid& nid : nids) {
    if (rails_.contains(nid)) continue;
    RailReport& report = rails_[nid] = {.rail = {}, .ping = {.nid = nid}};
    if (auto rail = selector_.select_rail(nid)) {
      report.rail = *rail;
      targets_by_rail[{rail->node, rail->source}].push_back(&report.ping);
    } else {
      rail.error().peer = nid;
      report.ping.result = fail(std::move(rail.error()));
    }
  }
  std::vector<BlockingJob> jobs;
  jobs.reserve(targets_by_rail.size());
  for (const auto& [rail, targets] : targets_by_rail) {
    jobs.emplace_back(
        [&] { ping_all(*rail.first, targets, timeout, deadline.stop, {.source = rail.second}); });
  }
  run_in_parallel(jobs);
}

/// Returns the result if a ping of `nid` through `gateway` is unnecessary, or would be harmful.
std::optional<Result<PingReply>> NetworkSurvey::predict_routed_ping(const Nid& gateway,
                                                                    const Nid& nid) const {
  const RailReport& report = rails_.at(gateway);
  if (!report.ping.result) {
    return fail(Errc::no_route, std::format("gateway {} is unreachable", gateway));
  }
  // A kernel router closes a connection on which it gets a message for its NID on another net.
  if (std::ranges::contains(report.ping.result->peer.interfaces, nid, &PeerInfo::Interface::nid)) {
    return report.ping.result;
  }
  for (const RouteStatus& status : report.rail.node->routes()) {
    if (status.route.net == nid.net() && status.route.gateway == gateway &&
        status.state == State::down) {
      return fail(Errc::no_route, std::format("gateway {} is unusable: {}", gateway, status.why));
    }
  }
  return std::nullopt;
}

void NetworkSurvey::ping_routes(std::span<const Nid> nids, const lustre::Deadline& deadline) {
  std::map<const Node*, std::vector<Task<>>> pings_by_node;
  for (const Nid& nid : nids) {
    const std::vector<Nid> gateways = get_gateways(nid);
    if (gateways.empty() || routes_.contains(nid)) continue;
    std::vector<RouteReport>& reports = routes_[nid];
    reports.reserve(gateways.size());  // The tasks hold references to the elements.
    for (const Nid& gateway : gateways) {
      RouteReport& report = reports.emplace_back(gateway);
      if (auto result = predict_routed_ping(gateway, nid)) {
        report.ping = std::move(*result);
      } else {
        const Node* const node = rails_.at(gateway).rail.node;
        pings_by_node[node].push_back(ping_through_gateway(node->worker(), nid, deadline, report));
      }
    }
  }
  std::vector<BlockingJob> jobs;
  jobs.reserve(pings_by_node.size());
  for (auto& [node, pings] : pings_by_node) {
    jobs.emplace_back([&] { node->worker().run(when_all(std::move(pings))); });
  }
  run_in_parallel(jobs);
}

void NetworkSurvey::ping_advertised_nids(std::span<const Nid> nids,
                                         const lustre::Deadline& deadline) {
  const auto is_neighbour = std::bind_front(&RailSelector::is_neighbour, &selector_);
  std::vector<Nid> next_hops;
  std::vector<Nid> remote_nids;
  for (const Nid& nid : nids) {
    const PingReply* const reply = find_reply(nid);
    if (reply == nullptr) continue;
    // Clients use no route to a node that they reach directly.
    const bool is_direct =
        std::ranges::any_of(reply->peer.interfaces, is_neighbour, &PeerInfo::Interface::nid);
    for (const PeerInfo::Interface& interface : reply->peer.interfaces) {
      if (is_neighbour(interface.nid)) next_hops.push_back(interface.nid);
      if (is_direct) continue;
      remote_nids.push_back(interface.nid);
      next_hops.append_range(get_gateways(interface.nid));
    }
  }
  ping_rails(next_hops, deadline.get_share(ping_round_share));
  ping_routes(remote_nids, deadline.get_share(ping_round_share));
}

void NetworkSurvey::check_new_rails(const lustre::Deadline& deadline) {
  std::vector<BlockingJob> jobs;
  for (auto& [nid, report] : rails_) {
    if (!report.connection_findings.empty()) continue;
    jobs.emplace_back([&] {
      const TcpPath path{.source = report.rail.source, .peer = nid, .config = tcp_config_};
      report.connection_findings = report.rail.node != nullptr
                                       ? check_connection(path, report.ping.result, deadline)
                                       : Findings{make_startup_finding(report.ping.result.error())};
      if (report.ping.result) report.payload_findings = check_rail_payload(path, deadline);
    });
  }
  run_in_parallel(jobs);
}

}  // namespace ulnet::probe
