// ulnet doctor: diagnoses why a mount fails with "Is the MGS running?".
#include <algorithm>
#include <memory>
#include <ulnet/format.hpp>

#include "cli/commands/commands.hpp"
#include "cli/commands/probe_options.hpp"
#include "config/document.hpp"
#include "probe/connection_check.hpp"
#include "probe/diagnosis.hpp"
#include "probe/host_lnet.hpp"

namespace ulnet::cli {
namespace {

using probe::CheckStatus;
using probe::Finding;

Result<fs::Address> parse_target(std::string_view text, NidResolver& resolver) {
  if (text.contains('/')) return fs::Address::resolve(text, resolver);
  return resolver.resolve_nid(text).transform(
      [](const Nid& nid) { return fs::Address{.mgs_nids = {nid}}; });
}

void print_json(std::span<const Finding> findings, bool is_healthy, Caller& caller) {
  using Json = config::Document;
  Json steps = Json::array();
  for (const Finding& finding : findings) {
    Json& row = steps.emplace_back(Json{{"step", get_name(finding.step)},
                                        {"subject", finding.subject},
                                        {"verdict", get_name(finding.status)},
                                        {"detail", finding.detail}});
    if (!finding.remedy.empty()) row["remedy"] = finding.remedy;
  }
  caller.print(config::to_json({{"healthy", is_healthy}, {"steps", std::move(steps)}}));
}

void print_text(std::span<const Finding> findings, Caller& caller) {
  std::size_t width = 0;
  for (const Finding& finding : findings) width = std::max(width, finding.subject.size());
  for (const Finding& finding : findings) {
    caller.print(
        std::format("{}  {:15}  {:{}}  {}\n",
                    finding.status == CheckStatus::fail ? "FAIL" : get_name(finding.status),
                    get_name(finding.step), finding.subject, width, finding.detail));
    if (!finding.remedy.empty()) caller.print(std::format("      remedy: {}\n", finding.remedy));
  }
}

ExitStatus report_findings(std::span<const Finding> findings, bool json, Caller& caller) {
  const bool interrupted = caller.get_stop_token().stop_requested();
  const bool is_healthy =
      !interrupted && !std::ranges::contains(findings, CheckStatus::fail, &Finding::status);
  if (json) {
    print_json(findings, is_healthy, caller);
  } else {
    print_text(findings, caller);
  }
  if (interrupted) return caller.report_error({.code = Errc::cancelled, .message = "interrupted"});
  return is_healthy ? ExitStatus::success : ExitStatus::failure;
}

/// A one-shot node can join any net from any address, which would hide this host's own faults.
probe::Findings restrict_to_host_lnet(ProbeOptions& options, Caller& caller) {
  std::optional<probe::HostLnet> running_node;
  if (const auto daemon = caller.query_daemon_info()) {
    running_node = {"the running node", daemon->nids, daemon->routed_nets};
  }
  std::vector<Route> routes = options.node.config.routes;
  routes.append_range(options.node.site.routes);
  const auto host_lnets = probe::get_host_lnets(options.node, std::move(running_node));
  probe::adopt_nids(options.node, host_lnets);
  return probe::remove_foreign_nids(options.address.mgs_nids, host_lnets, routes);
}

ExitStatus run_doctor(ProbeOptions options, Caller& caller) {
  const bool is_node_complete = caller.get_daemon() != nullptr || caller.has_control_option() ||
                                !options.node.config.nids.empty();
  probe::Findings findings;
  if (!is_node_complete) findings = restrict_to_host_lnet(options, caller);
  if (options.address.mgs_nids.empty()) return report_findings(findings, options.json, caller);

  return run_probe(options, caller, [&](const auto& node, const lustre::Deadline& deadline) {
    if (node) {
      findings.append_range(probe::diagnose(**node, options.node,
                                            {.address = options.address,
                                             .deadline = deadline,
                                             .is_node_complete = is_node_complete}));
    } else {
      findings.push_back(probe::make_startup_finding(node.error()));
    }
    return report_findings(findings, options.json, caller);
  });
}

}  // namespace

void declare_doctor(Flags flags, Caller& caller) {
  const auto options = std::make_shared<ProbeOptions>();
  flags.add_option({.name = "target",
                    .value_name = "NID|MGSNID[:MGSNID]:/NAME",
                    .help = "NID of a node, or a file system in mount syntax",
                    .required = true},
                   options->address, std::bind_back(parse_target, std::ref(caller.resolver)));
  add_probe_flags(flags, *options, caller);
  flags.set_action([options, &caller] { return run_doctor(*options, caller); });
}

}  // namespace ulnet::cli
