#include "probe/network_check.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <utility>

#include "probe/connection_check.hpp"
#include "probe/payload_check.hpp"

namespace ulnet::probe {
namespace {

Finding check_route(const Nid& nid, const RouteReport& route, bool has_working_route) {
  Finding finding{.step = Step::route,
                  .subject = to_string(nid),
                  .detail = std::format("through {}", route.gateway)};
  if (route.ping) return finding;
  if (route.ping.error().code != Errc::timed_out) {
    Finding failure = make_failure(Step::route, finding.subject, route.ping.error().message, {});
    failure.remedy = std::format(
        "on the gateway, check that routing is enabled and that the interface on net {} is up, "
        "with `lnetctl routing show` and `net show`",
        nid.net());
    return failure;
  }
  if (!has_working_route) {
    finding.status = CheckStatus::skip;
    finding.detail += ": the gateway is up, but no reply confirms the route";
    return finding;
  }
  finding.status = CheckStatus::fail;
  finding.detail = std::format("no reply through {}, although another route works", route.gateway);
  finding.remedy = std::format(
      "run `ulnet doctor {}` on that gateway, and check that the peer has a route back through it",
      nid);
  return finding;
}

}  // namespace

Findings NetworkCheck::check_nodes(std::span<const Nid> nids, const lustre::Deadline& deadline) {
  survey_.measure(nids, deadline);
  const bool has_reply = std::ranges::any_of(
      nids, [this](const Nid& nid) { return survey_.find_reply(nid) != nullptr; });
  for (const Nid& nid : nids) {
    if (!reported_nodes_.insert(nid).second) continue;
    const RailReport* const rail = survey_.find_rail(nid);
    if (rail == nullptr) {
      add_routed_findings(nid);
    } else if (has_reply && rail->rail.node == nullptr &&
               rail->ping.result.error().code == Errc::no_route) {
      // A mount also skips an MGS NID that has no route.
      findings_.push_back(
          {Step::route, to_string(nid), CheckStatus::skip, rail->ping.result.error().message});
    } else {
      findings_.append_range(rail->connection_findings);
      add_payload_findings(nid);
    }
    add_advertised_findings(nid, false);
  }
  return std::exchange(findings_, {});
}

const Node* NetworkCheck::find_working_node(const Nid& nid) const {
  std::vector<Nid> next_hops{nid};
  for (const RouteReport& route : survey_.get_routes(nid)) {
    if (route.ping) next_hops.push_back(route.gateway);
  }
  for (const Nid& next_hop : next_hops) {
    const RailReport* const report = survey_.find_rail(next_hop);
    if (report != nullptr && report->ping.result &&
        !std::ranges::contains(report->payload_findings, CheckStatus::fail, &Finding::status)) {
      return report->rail.node;
    }
  }
  return nullptr;
}

void NetworkCheck::add_payload_findings(const Nid& nid) {
  const RailReport* const rail = survey_.find_rail(nid);
  if (rail != nullptr && reported_payloads_.insert(nid).second) {
    findings_.append_range(rail->payload_findings);
  }
}

/// The connection steps apply to each gateway, because those beyond it cannot be observed.
void NetworkCheck::add_routed_findings(const Nid& nid) {
  const std::span<const RouteReport> routes = survey_.get_routes(nid);
  for (const RouteReport& route : routes) {
    if (!reported_nodes_.insert(route.gateway).second) continue;
    findings_.append_range(survey_.find_rail(route.gateway)->connection_findings);
    add_payload_findings(route.gateway);
    add_advertised_findings(route.gateway, true);
  }

  const PingReply* const reply = survey_.find_reply(nid);
  const Error* timeout = nullptr;
  for (const RouteReport& route : routes) {
    // The findings of an unreachable gateway already report the cause.
    if (survey_.find_reply(route.gateway) == nullptr) continue;
    findings_.push_back(check_route(nid, route, reply != nullptr));
    if (!route.ping && route.ping.error().code == Errc::timed_out) timeout = &route.ping.error();
  }
  if (reply != nullptr) {
    findings_.push_back(make_ping_finding(nid, *reply));
    for (const Step step : {Step::large_send, Step::large_receive}) {
      findings_.push_back(make_untested_finding(
          step, nid, "beyond a gateway, only a service accepts or sends a large payload"));
    }
  } else if (timeout != nullptr) {
    findings_.push_back(make_failure(Step::ping, to_string(nid), timeout->message, {}));
    findings_.back().remedy = std::format(
        "check that the peer is up, and that `lnetctl route show` on the peer lists a route back "
        "to net {}",
        routes.front().gateway.net());
  }
}

/// For a gateway, omits `nid` itself, and the NIDs on remote nets, which the route step covers.
void NetworkCheck::add_advertised_findings(const Nid& nid, bool is_gateway) {
  const PingReply* const reply = survey_.find_reply(nid);
  if (reply == nullptr) return;
  for (const PeerInfo::Interface& interface : reply->peer.interfaces) {
    if (is_gateway && (interface.nid == nid || survey_.find_rail(interface.nid) == nullptr)) {
      continue;
    }
    if (!reported_advertised_nids_.insert(interface.nid).second) continue;
    findings_.push_back(check_advertised_nid(interface, nid));
    add_payload_findings(interface.nid);
  }
}

/// A kernel client distributes messages over all advertised NIDs, so one unreachable NID can fail a
/// mount.
Finding NetworkCheck::check_advertised_nid(const PeerInfo::Interface& interface,
                                           const Nid& owner_nid) const {
  const Nid& owner = survey_.find_reply(owner_nid)->peer.primary;
  const RailReport* const rail = survey_.find_rail(interface.nid);
  const PingReply* const reply = survey_.find_reply(interface.nid);
  Finding finding{.step = Step::advertised_nid,
                  .subject = to_string(interface.nid),
                  .status = CheckStatus::fail,
                  .detail = {},
                  .remedy = std::format("clients of {} will also use this NID: make it reachable, "
                                        "or remove it on that node with `lnetctl net del`",
                                        owner)};
  // A kernel router reports an idle NID as down until that NID is pinged.
  const bool is_up = reply != nullptr
                         ? !std::ranges::contains(reply->peer.interfaces,
                                                  PeerInfo::Interface{interface.nid, false})
                         : interface.up;

  if (reply != nullptr && reply->peer.primary != owner) {
    finding.detail = std::format("the NID belongs to another node: {}", reply->peer.primary);
  } else if (!is_up) {
    finding.detail = std::format("{} reports this NID as down", owner);
    finding.remedy =
        "on that node, check the interface's link and `lnetctl net show`; a router also reports a "
        "net as down while no peer there pings it";
  } else if (rail != nullptr && rail->connection_findings.back().step == Step::local_interface) {
    finding = make_untested_finding(Step::advertised_nid, interface.nid,
                                    rail->connection_findings.back().detail);
  } else if (const auto failure = find_path_failure(interface.nid, owner_nid)) {
    finding.detail = *failure;
  } else if (reply != nullptr) {
    finding = {Step::advertised_nid, finding.subject, CheckStatus::pass,
               rail != nullptr ? std::format("replies to pings from {}", rail->rail.source)
                               : "replies to routed pings"};
  } else {
    finding = make_untested_finding(
        Step::advertised_nid, interface.nid,
        "this host uses another net or address family; the node reports the NID as up");
  }
  return finding;
}

/// Ignores a route that also fails for `owner_nid`, because the route step reports that.
std::optional<std::string> NetworkCheck::find_path_failure(const Nid& nid,
                                                           const Nid& owner_nid) const {
  if (const RailReport* const rail = survey_.find_rail(nid)) {
    if (rail->ping.result) return std::nullopt;
    const std::string& cause = rail->connection_findings.back().detail;
    return rail->rail.node == nullptr ? cause
                                      : std::format("from {}: {}", rail->rail.source, cause);
  }
  for (const RouteReport& route : survey_.get_routes(nid)) {
    const auto fails_for_owner = [&](const RouteReport& other) {
      return other.gateway == route.gateway && !other.ping;
    };
    if (route.ping || std::ranges::any_of(survey_.get_routes(owner_nid), fails_for_owner)) continue;
    return route.ping.error().code == Errc::timed_out
               ? std::format("no reply through {}", route.gateway)
               : route.ping.error().message;
  }
  return std::nullopt;
}

}  // namespace ulnet::probe
