#include "lustre/status/target_query.hpp"

#include <cerrno>
#include <format>
#include <utility>

#include "lustre/mgc/configuration.hpp"
#include "lustre/status/management.hpp"

namespace ulnet::lustre {
namespace {

Health get_health_from_error(const Error& error) {
  if (error.code == Errc::cancelled) return Health::unknown;
  if (error.remote_errno == EBUSY || error.remote_errno == EAGAIN) return Health::recovering;
  const bool is_absent = error.remote_errno == ENODEV || error.remote_errno == ENOTCONN;
  return error.code == Errc::remote && !is_absent ? Health::refusing : Health::down;
}

/// A recovering target accepts a lightweight connection and its pings. Only STATFS reveals the
/// recovery, by failing with EAGAIN.
Task<Result<void>> send_query(TargetSession& session, QueryType query_type, TargetReport& report) {
  const auto connection = co_await session.connect();
  if (!connection) co_return fail(connection.error());
  report.served_by = connection->nid;
  const StatfsMethod statfs = report.target.kind == TargetKind::mdt ? mdt::statfs : ost::statfs;
  auto usage = co_await session.get_client().call(statfs, {}, session.get_call_options());
  if (usage && query_type == QueryType::usage) report.usage = *usage;
  if (usage) co_return Result<void>{};
  if (usage.error().remote_errno == EAGAIN) {
    usage.error().message = std::format(
        "{} is in recovery, and accepts no new client until it ends", report.target.uuid);
  }
  co_return fail(std::move(usage.error()));
}

Task<> query_target(Worker& worker, QueryType query_type, Deadline deadline, TargetReport& report) {
  TargetSession session(worker, report.target, std::move(deadline));
  auto result = co_await send_query(session, query_type, report);
  report.health = result ? Health::up : get_health_from_error(result.error());
  if (!result) report.error = std::move(result.error());
  co_await session.disconnect();
}

}  // namespace

Capacity get_total_capacity(std::span<const TargetReport> reports) {
  Capacity mdts;
  Capacity osts;
  bool has_osts = false;
  for (const TargetReport& report : reports) {
    const bool is_ost = report.target.kind == TargetKind::ost;
    has_osts |= is_ost && report.target.active;
    if (report.usage) (is_ost ? osts : mdts) += get_capacity(*report.usage);
  }
  return get_file_system_capacity(mdts, osts, has_osts);
}

Task<Result<std::vector<TargetReport>>> query_targets(Worker& worker, fs::Address address,
                                                      QueryType query_type, Deadline deadline) {
  std::vector<TargetReport> reports(1);
  reports.front() = {.target = make_mgs_target(address), .health = Health::up};
  TargetSession mgs(worker, reports.front().target, deadline);
  auto connection = co_await mgs.connect();
  Result<std::vector<Target>> targets;
  if (connection) {
    reports.front().served_by = connection->nid;
    targets = co_await read_targets(mgs, *connection, address.fs_name);
  } else {
    targets = fail(std::move(connection.error()));
  }

  std::vector<Task<>> tasks;
  tasks.push_back(mgs.disconnect());
  if (targets) {
    reports.reserve(1 + targets->size());  // The tasks hold references to the elements.
    for (Target& target : *targets) {
      TargetReport& report = reports.emplace_back(TargetReport{.target = std::move(target)});
      if (!report.target.active) {
        report.health = Health::inactive;
      } else if (query_type != QueryType::none) {
        tasks.push_back(query_target(worker, query_type, deadline, report));
      }
    }
  }
  co_await when_all(std::move(tasks));
  if (!targets) co_return fail(std::move(targets.error()));
  co_return reports;
}

Task<Result<LargeRequestResult>> send_large_request(Worker& worker, const TargetReport& report,
                                                    Deadline deadline) {
  constexpr std::size_t max_header_bytes = 512;
  const Target target{
      .kind = report.target.kind, .uuid = report.target.uuid, .hosts = {{report.served_by}}};
  const std::size_t request_bytes =
      make_client_options(target).protocol.max_request_bytes - max_header_bytes;
  TargetSession session(worker, target, std::move(deadline));
  const auto connection = co_await session.connect();
  Result<rpc::Nothing> reply;
  if (connection) {
    reply = co_await session.get_client().call(padded_ping, std::vector<std::byte>(request_bytes),
                                               session.get_call_options());
  }
  co_await session.disconnect();
  if (!connection) co_return fail(connection.error());
  if (!reply && reply.error().code == Errc::cancelled) co_return fail(reply.error());
  co_return LargeRequestResult{.request_bytes = request_bytes,
                               .is_delivered = reply || reply.error().code == Errc::remote};
}

}  // namespace ulnet::lustre
