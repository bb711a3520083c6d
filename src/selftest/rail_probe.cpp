#include "selftest/rail_probe.hpp"

#include <algorithm>
#include <ulnet/control.hpp>
#include <ulnet/format.hpp>
#include <ulnet/task.hpp>
#include <utility>

#include "selftest/host_addresses.hpp"
#include "selftest/matrix.hpp"

namespace ulnet::selftest {
namespace {

struct ProbeTarget {
  Nid nid;
  /// The index of `nid` among its node's interfaces.
  std::ptrdiff_t interface_index = 0;
  bool is_up = true;
  Nid source{};
  /// Empty if the target has replied.
  std::string error{};
};

/// Prefers the primary NID, so that probes are comparable wherever possible.
void select_probe_source(const Node& node, const HostAddresses& host, ProbeTarget& target) {
  for (const Nid& source : get_source_nids(node, target.nid)) {
    if (source.is_neighbour_of(target.nid) && host.is_asymmetric(source, target.nid)) continue;
    target.source = source;
    return;
  }
  target.error = "the console has no NID on its net and subnet";
}

Task<> ping_probe_target(const ConsoleContext& context, ProbeTarget& target) {
  const auto reply = co_await pending<PeerInfo>([&](Completion<PeerInfo> on_complete) {
    ping_from(context.node.worker(), target.source, target.nid,
              {.timeout = context.options.timeout}, std::move(on_complete));
  });
  if (!reply) target.error = reply.error().message;
}

/// Omits the console's own node, and nodes on its host if others are not: no link leads to them.
std::vector<ProbeTarget> ping_probe_targets(const ConsoleContext& context,
                                            const ResolvedNodes& nodes, const std::set<Nid>& nids) {
  std::set<Nid> own_nodes;
  for (const Nid& nid : context.node.nids()) own_nodes.insert(get_primary_nid(nodes, nid));
  const HostAddresses host;
  const bool are_all_local =
      std::ranges::all_of(nids, [&](const Nid& nid) { return host.contains(nid); });
  std::vector<ProbeTarget> targets;
  for (const Nid& nid : nids) {
    const PeerInfo& info = nodes.at(nid)->info;
    if (own_nodes.contains(info.primary) || (!are_all_local && host.contains(nid))) continue;
    const auto interface = std::ranges::find(info.interfaces, nid, &PeerInfo::Interface::nid);
    targets.push_back({.nid = nid,
                       .interface_index = interface - info.interfaces.begin(),
                       .is_up = interface == info.interfaces.end() || interface->up});
    select_probe_source(context.node, host, targets.back());
  }
  std::vector<Task<>> pings;
  for (ProbeTarget& target : targets) {
    if (!target.is_up) target.error = "its node reports it as down";
    if (target.error.empty()) pings.push_back(ping_probe_target(context, target));
  }
  context.node.worker().run(when_all(std::move(pings)));
  return targets;
}

}  // namespace

std::vector<RailProbe> plan_probes(const ConsoleContext& context, const ResolvedNodes& nodes,
                                   const std::vector<PairResult>& pairs,
                                   const std::set<Nid>& listed_nids) {
  const std::vector<ProbeTarget> targets =
      ping_probe_targets(context, nodes, select_probe_targets(pairs, nodes));
  std::set<Nid> pinned_nids;
  for (const PairResult& pair : pairs) {
    if (pair.verdict == Verdict::untested) continue;
    if (pair.client_rails.empty()) pinned_nids.insert(pair.client);
    if (pair.server_rails.empty()) pinned_nids.insert(pair.server);
  }
  std::set<std::ptrdiff_t> reachable_indices;
  for (const ProbeTarget& target : targets) {
    if (target.error.empty()) reachable_indices.insert(target.interface_index);
  }

  std::vector<RailProbe> probes;
  for (const auto& [nid, interface_index, is_up, source, error] : targets) {
    RailProbe probe{.nid = nid, .source = source};
    if (!error.empty()) {
      if (pinned_nids.contains(nid)) continue;
      // If no node replies on this interface, the console may just not be attached to that rail.
      if (!is_up || reachable_indices.contains(interface_index)) {
        probe.verdict = Verdict::dead;
        probe.problem = std::format("{}: {}", nid, error);
      } else if (listed_nids.contains(nid)) {
        probe.problem = std::format(
            "{}: not tested, because a kernel client cannot be pinned to it "
            "and the console cannot reach it: {}",
            nid, error);
      } else {
        continue;
      }
    }
    for (const Role role : {Role::client, Role::server}) {
      probe.role = role;
      probes.push_back(probe);
    }
  }
  return probes;
}

Test make_probe_test(const MatrixTest& matrix, const RailProbe& probe) {
  Test test{.workload = matrix.workload,
            .assignments = {{.client = Nid{}, .servers = {probe.nid}}},
            .duration = matrix.duration};
  if (Kind& kind = test.workload.kind; probe.role == Role::client && kind != Kind::ping) {
    kind = kind == Kind::read ? Kind::write : Kind::read;
  }
  return test;
}

}  // namespace ulnet::selftest
