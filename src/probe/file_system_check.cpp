#include "probe/file_system_check.hpp"

#include <algorithm>
#include <cerrno>
#include <map>
#include <ulnet/format.hpp>
#include <utility>

#include "lustre/wire/mgs.hpp"
#include "probe/payload_check.hpp"

namespace ulnet::probe {
namespace {

using lustre::Health;
using lustre::TargetReport;

constexpr std::string_view rejection_remedy =
    "read that server's kernel log; a nodemap or a security flavor may exclude this client";

std::string_view get_mgs_remedy(const Error& error) {
  if (error.remote_errno == ENODEV) {
    return "mount the MGT on this server, or specify the NID of the server that has the MGT";
  }
  return error.code == Errc::remote
             ? rejection_remedy
             : "check that the MGT is mounted there, and read the kernel log";
}

Finding check_target(const TargetReport& report) {
  Finding finding{.step = Step::target, .subject = std::string(report.target.get_name())};
  if (!report.error) {
    finding.status = report.target.active ? CheckStatus::pass : CheckStatus::skip;
    finding.detail = report.target.active ? std::format("active on {}", report.served_by)
                                          : "deactivated by an administrator";
    return finding;
  }
  const Error& error = *report.error;
  finding.status = CheckStatus::fail;
  finding.detail =
      std::format("{}: {}: {}", get_health_name(report.health), error.peer, error.message);
  if (report.health == Health::recovering) {
    finding.remedy =
        "wait for recovery; `lctl get_param '*.*.recovery_status'` on the server shows the "
        "remaining time";
  } else if (report.health == Health::refusing) {
    finding.remedy = rejection_remedy;
  } else if (error.remote_errno == ENODEV) {
    finding.remedy = "mount the target on that server, or on its failover partner";
  } else {
    finding.remedy =
        std::format("run `ulnet doctor {}` to check the network path to the server", error.peer);
  }
  return finding;
}

Finding check_target_counts(const std::string& fs_name, std::span<const TargetReport> targets) {
  const auto mdt_count = std::ranges::count(targets, lustre::TargetKind::mdt,
                                            [](const auto& report) { return report.target.kind; });
  const auto ost_count = std::ssize(targets) - mdt_count;
  Finding finding{.step = Step::file_system,
                  .subject = fs_name,
                  .detail = std::format("MDTs: {}, OSTs: {}", mdt_count, ost_count)};
  // An MDT refuses ordinary clients until it has connected to an OST.
  if (mdt_count == 0 || ost_count == 0) {
    finding.status = CheckStatus::fail;
    finding.remedy = std::format("start {}, so that it registers with the MGS",
                                 mdt_count == 0 ? "MDT0000" : "an OST");
  }
  return finding;
}

Task<> check_large_request(Worker& worker, const TargetReport& report, lustre::Deadline deadline,
                           Finding& finding) {
  const auto reply = co_await lustre::send_large_request(worker, report, std::move(deadline));
  if (!reply) {
    finding = make_untested_finding(Step::large_send, report.served_by, reply.error().message);
    co_return;
  }
  finding.status = reply->is_delivered ? CheckStatus::pass : CheckStatus::fail;
  finding.detail =
      std::format("a request of {} bytes to {} {}", reply->request_bytes, report.target.get_name(),
                  reply->is_delivered ? "arrives" : "is lost, although small ones arrive");
  if (!reply->is_delivered) {
    finding.remedy = std::format(
        "compare the MTU of each interface and switch port on the path; on tcp, `ulnet doctor {}` "
        "on a host of that net finds the path MTU",
        report.served_by);
  }
}

}  // namespace

std::vector<TargetReport> check_file_system(const Node& node, const fs::Address& address,
                                            const lustre::Deadline& deadline, Findings& findings) {
  auto reports =
      node.worker().run(query_targets(node.worker(), address, lustre::QueryType::status, deadline));
  if (deadline.stop.stop_requested()) return {};
  if (!reports && reports.error().remote_errno != ENOENT) {
    const Error& error = reports.error();
    findings.push_back(
        make_failure(Step::mgs, to_string(error.peer), error.message, get_mgs_remedy(error)));
    return {};
  }
  const Nid mgs = reports ? reports->front().served_by : reports.error().peer;
  findings.push_back(
      {.step = Step::mgs, .subject = to_string(mgs), .detail = "the MGS is running"});
  if (!reports) {
    findings.push_back(
        make_failure(Step::file_system, address.fs_name, reports.error().message, {}));
    return {};
  }
  const auto targets = std::span(*reports).subspan(1);
  findings.push_back(check_target_counts(address.fs_name, targets));
  for (const TargetReport& report : targets) findings.push_back(check_target(report));
  return std::move(*reports);
}

void check_service_payloads(const Node& node, std::span<const TargetReport> reports,
                            const lustre::Deadline& deadline, Findings& findings) {
  // The MGS is first and accepts the smallest requests, so any other target replaces it.
  std::map<std::string, const TargetReport*> reports_by_server;
  for (const TargetReport& report : reports) {
    if (report.health == Health::up) reports_by_server[to_string(report.served_by)] = &report;
  }
  std::vector<Task<>> requests;
  for (Finding& finding : findings) {
    const auto server = reports_by_server.find(finding.subject);
    if (finding.status != CheckStatus::skip || server == reports_by_server.end()) continue;
    if (finding.step == Step::large_send) {
      requests.push_back(check_large_request(node.worker(), *server->second, deadline, finding));
    } else if (finding.step == Step::large_receive) {
      const bool is_mgs = server->second->served_by == reports.front().served_by;
      if (is_mgs) finding.status = CheckStatus::pass;
      finding.detail = is_mgs ? std::format("a reply of {} bytes from the MGS arrives",
                                            lustre::mgs::log_block_bytes)
                              : "not tested: an MDT or OST sends a large payload only from a file";
    }
  }
  node.worker().run(when_all(std::move(requests)));
}

}  // namespace ulnet::probe
