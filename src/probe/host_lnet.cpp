#include "probe/host_lnet.hpp"

#include <algorithm>
#include <ranges>
#include <ulnet/format.hpp>
#include <utility>

#include "base/text.hpp"
#include "node/kernel_lnet.hpp"

namespace ulnet::probe {
namespace {

std::vector<Net> get_routed_nets(std::span<const Route> routes) {
  return routes | std::views::transform(&Route::net) | std::ranges::to<std::vector>();
}

}  // namespace

std::vector<Nid> get_configured_nids(const config::NodeOptions& options) {
  std::vector<Nid> nids;
  std::vector<std::string> ignored_notes;
  for (const Result<Nid>& nid : config::get_site_nids(options.site, ignored_notes)) {
    if (nid) nids.push_back(*nid);
  }
  return nids;
}

std::vector<HostLnet> get_host_lnets(const config::NodeOptions& options,
                                     std::optional<HostLnet> running_node) {
  std::vector<HostLnet> host_lnets{
      {"the configuration", get_configured_nids(options), get_routed_nets(options.site.routes)}};
  if (!host_lnets.front().nids.empty()) return host_lnets;
  if (running_node) host_lnets.push_back(std::move(*running_node));
  const node::KernelLnet kernel;
  host_lnets.push_back({"kernel LNet", kernel.get_nids(), get_routed_nets(kernel.read_routes())});
  for (HostLnet& host_lnet : host_lnets) std::erase(host_lnet.nids, Nid::loopback());
  std::erase_if(host_lnets, [](const HostLnet& host_lnet) { return host_lnet.nids.empty(); });
  return host_lnets;
}

void adopt_nids(config::NodeOptions& options, std::span<const HostLnet> host_lnets) {
  if (!get_configured_nids(options).empty()) return;
  for (const HostLnet& host_lnet : host_lnets) {
    for (const Nid& nid : host_lnet.nids) {
      options.site.nets.push_back({.net = nid.net(), .interfaces = {{.nid = nid}}});
    }
  }
}

Findings remove_foreign_nids(std::vector<Nid>& nids, std::span<const HostLnet> host_lnets,
                             std::span<const Route> routes) {
  const auto is_foreign = [&](const Nid& nid) {
    const auto can_reach = [&nid](const HostLnet& host_lnet) {
      return std::ranges::contains(host_lnet.nids, nid.net(), &Nid::net) ||
             std::ranges::contains(host_lnet.routed_nets, nid.net());
    };
    return !host_lnets.empty() && nid != Nid::loopback() &&
           !std::ranges::contains(routes, nid.net(), &Route::net) &&
           std::ranges::none_of(host_lnets, can_reach);
  };
  // A mount skips an MGS NID that has no route, if it has another.
  const bool is_fatal = std::ranges::all_of(nids, is_foreign);
  Findings findings;
  for (const Nid& nid : nids | std::views::filter(is_foreign)) {
    const HostLnet& host_lnet = host_lnets.front();
    Finding& finding = findings.emplace_back(
        Step::route, to_string(nid), is_fatal ? CheckStatus::fail : CheckStatus::skip,
        std::format("{} is not on net {}, and has no route to it: it has {}", host_lnet.name,
                    nid.net(), base::join(host_lnet.nids, ", ")));
    if (is_fatal) {
      finding.remedy =
          "correct the net's name, or add that net or a route to it; to try either first, give "
          "--source or --route";
    }
  }
  std::erase_if(nids, is_foreign);
  return findings;
}

}  // namespace ulnet::probe
