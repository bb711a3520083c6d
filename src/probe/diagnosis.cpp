#include "probe/diagnosis.hpp"

#include <algorithm>
#include <ulnet/format.hpp>
#include <vector>

#include "probe/file_system_check.hpp"
#include "probe/network_check.hpp"

namespace ulnet::probe {
namespace {

/// The share of the remaining time that a phase may use if other phases follow it.
constexpr double phase_share = 0.65;

Finding check_local_interface(const InterfaceStatus& interface) {
  const std::string subject = to_string(interface.nid);
  if (interface.state != State::down) {
    return {.step = Step::local_interface, .subject = subject, .detail = "up and available"};
  }
  return make_failure(Step::local_interface, subject, "down: " + interface.why,
                      "check the interface with `ip address`, and its cable");
}

/// The target findings already show that each server is reachable, so this omits the steps that
/// pass, except for the large payloads.
Findings check_servers(NetworkCheck& network, std::span<const lustre::TargetReport> reports,
                       const lustre::Deadline& deadline) {
  std::vector<Nid> servers;
  for (const lustre::TargetReport& report : reports) {
    if (!report.served_by.is_any()) servers.push_back(report.served_by);
  }
  Findings findings = network.check_nodes(servers, deadline);
  std::erase_if(findings, [](const Finding& finding) {
    return finding.status == CheckStatus::pass && finding.step != Step::large_send &&
           finding.step != Step::large_receive;
  });
  return findings;
}

}  // namespace

Findings diagnose(const Node& node, const config::NodeOptions& node_options,
                  const DiagnosisOptions& options) {
  const lustre::Deadline& deadline = options.deadline;
  fs::Address address = options.address;
  NetworkCheck network(node, node_options, options.is_node_complete);
  const Findings mgs_findings = network.check_nodes(
      address.mgs_nids, address.fs_name.empty() ? deadline : deadline.get_share(phase_share));

  // After the pings, because a router's idle interface is down until it receives a message.
  Findings findings;
  for (const InterfaceStatus& interface : node.interfaces()) {
    if (interface.nid != Nid::loopback()) findings.push_back(check_local_interface(interface));
  }
  // An interrupted phase reports failures that only the interruption caused.
  if (deadline.stop.stop_requested()) return findings;
  findings.append_range(mgs_findings);
  std::erase_if(address.mgs_nids,
                [&](const Nid& nid) { return network.find_working_node(nid) == nullptr; });
  if (address.mgs_nids.empty() || address.fs_name.empty()) return findings;

  const Node& client = *network.find_working_node(address.mgs_nids.front());
  const auto reports =
      check_file_system(client, address, deadline.get_share(phase_share), findings);
  const Findings server_findings = check_servers(network, reports, deadline.get_share(phase_share));
  if (deadline.stop.stop_requested()) return findings;
  findings.append_range(server_findings);
  check_service_payloads(client, reports, deadline, findings);
  return findings;
}

}  // namespace ulnet::probe
