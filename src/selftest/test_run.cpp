#include "selftest/test_run.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>
#include <set>
#include <thread>
#include <ulnet/format.hpp>
#include <utility>

#include "base/backoff.hpp"
#include "selftest/client_test.hpp"

namespace ulnet::selftest {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

bool has_active_node(const std::vector<ConsoleNode*>& members) {
  return std::ranges::any_of(members, &ConsoleNode::is_active);
}

class TestRun {
 public:
  /// `local_source` is set for a rail test, even if to the wildcard.
  TestRun(const ConsoleContext& context, const Test& test, std::optional<Nid> local_source = {})
      : node_(context.node),
        options_(context.options),
        test_(test),
        is_rail_test_(local_source),
        session_(context) {
    for (const auto& [nid, servers] : test.assignments) {
      ConsoleNode& client = nid.is_any() ? local_client_ : session_.find_or_add_member(nid);
      clients_.push_back(&client);
      for (const Nid& server : servers) {
        client.servers.push_back(&session_.find_or_add_member(server));
        ++client.servers.back()->client_count;
      }
    }
    const std::vector<Nid> nids = node_.nids();
    local_client_.nid = local_source.value_or(nids.empty() ? Nid::loopback() : nids.front());
    local_client_.supports_pinning = true;
  }

  void run(const ResolvedNodes& nodes, const std::stop_token& stop,
           const Console::Progress& progress) {
    session_.begin_session(nodes);
    // Add servers first: a kernel node does not serve test RPCs until it has a server test.
    session_.for_each_active(&ConsoleNode::is_server,
                             [this](ConsoleNode& member) { return add_server(member); });
    session_.for_each_active(has_active_server,
                             [this](ConsoleNode& member) { return add_client(member); });
    if (has_active_server(local_client_)) add_local_client();
    if (!stop.stop_requested() && has_active_client()) {
      const Instant start_time = Clock::now();
      start_batch();
      sample_rates(stop, progress);
      stop_batch();
      batch_duration_ = Clock::now() - start_time;
    }
    if (local_test_) local_test_->abort();
    session_.end_session();
    while (local_test_ && local_test_->get_running_unit_count() > 0) {
      std::this_thread::sleep_for(1ms);
    }
    for (ConsoleNode* client : clients_) {
      client->diagnosis = diagnose_client(*client, stop.stop_requested());
    }
  }

  Measurement make_final_measurement() {
    Measurement measurement = make_measurement(&RateMeter::total);
    if (local_test_) measurement.latency = local_test_->get_latency();
    return measurement;
  }

  [[nodiscard]] std::vector<RailResult> make_rail_results() const {
    std::vector<RailResult> results;
    results.reserve(clients_.size());
    for (const ConsoleNode* client : clients_) results.push_back(make_rail_result(*client));
    return results;
  }

 private:
  static bool has_active_server(const ConsoleNode& member) {
    return has_active_node(member.servers);
  }
  static bool is_running(const ConsoleNode& member) { return member.running_units > 0; }

  [[nodiscard]] bool has_active_client() const {
    return std::ranges::any_of(clients_, [](ConsoleNode* client) {
      return client->is_active() && has_active_server(*client);
    });
  }

  [[nodiscard]] AddTest make_add_test_request(std::uint64_t batch, std::int32_t loops) const {
    const Workload& workload = test_.workload;
    AddTest request{.batch = batch,
                    .test = ServiceId::ping,
                    .loops = loops,
                    .concurrency = static_cast<std::uint32_t>(workload.concurrency),
                    .stop_on_error = 1};
    if (workload.kind != Kind::ping) {
      request.test = ServiceId::brw;
      request.brw = {.direction = get_brw_direction(workload.kind),
                     .check = std::to_underlying(workload.check),
                     .length = static_cast<std::uint32_t>(workload.size_bytes)};
    }
    return request;
  }

  Task<> add_server(ConsoleNode& server) {
    const std::size_t in_flight = std::min<std::size_t>(
        server.client_count * test_.workload.concurrency, std::numeric_limits<std::int32_t>::max());
    co_await session_.send_request(
        server, make_add_test_request(server_batch, static_cast<std::int32_t>(in_flight)));
  }

  [[nodiscard]] bool is_pinned(const ConsoleNode& client) const {
    return is_rail_test_ && client.supports_pinning;
  }

  [[nodiscard]] Nid get_destination_nid(const ConsoleNode& client,
                                        const ConsoleNode& server) const {
    if (is_pinned(client)) return server.nid;
    if (&client == &local_client_) return server.control_nid;
    // A kernel client accepts replies only if it addressed the server by its primary NID.
    const Nid& primary = server.info.primary;
    const bool reaches_primary =
        primary.is_neighbour_of(server.nid) ||
        std::ranges::any_of(client.info.interfaces, [&](const PeerInfo::Interface& interface) {
          return !primary.is_large() && primary.is_neighbour_of(interface.nid);
        });
    return server.info.multi_rail && server.info.discovery && reaches_primary ? primary
                                                                              : server.nid;
  }

  [[nodiscard]] std::vector<ProcessId> get_active_servers(const ConsoleNode& client) const {
    std::vector<ProcessId> servers;
    for (const ConsoleNode* server : client.servers) {
      if (server->is_active()) servers.emplace_back(get_destination_nid(client, *server));
    }
    return servers;
  }

  Task<> add_client(ConsoleNode& client) {
    const std::vector<ProcessId> servers = get_active_servers(client);
    std::vector<std::byte> list(servers.size() * Destination::bytes);
    std::byte* cursor = list.data();
    for (const ProcessId& server : servers) {
      cursor = pack(cursor, Destination{PackedNid::from_nid(server.nid)});
    }

    AddTest request = make_add_test_request(client_batch, -1);
    request.is_client = 1;
    request.destination_count = static_cast<std::uint32_t>(servers.size());
    if (is_pinned(client)) {
      request.extension = pinning_magic;
      request.source = PackedNid::from_nid(client.nid);
    }
    const Bulk bulk{.source = list};
    const auto added = co_await session_.send_request(client, request, bulk);
    if (added) client.running_units = request.destination_count * request.concurrency;
  }

  void add_local_client() {
    resources_ =
        std::make_shared<Resources>(node_, ServiceOptions{.memory_bytes = max_client_bytes});
    local_test_ = ClientTest::create(resources_,
                                     {.workload = test_.workload,
                                      .servers = get_active_servers(local_client_),
                                      .pinned_source = is_rail_test_ ? local_client_.nid : Nid{}});
    if (local_test_) return;
    local_client_.deactivate(
        Failure::unavailable,
        std::format(
            "the test exceeds the client memory limit of {} MiB; lower the size or the concurrency",
            max_client_bytes >> 20U));
  }

  Task<> send_batch_request(ConsoleNode& client, Batch::Opcode opcode) {
    const bool is_query = opcode == Batch::Opcode::query;
    const Batch request{.batch = client_batch, .opcode = opcode, .test_index = is_query ? 1U : 0U};
    const auto reply = co_await session_.send_request(client, request);
    if (!reply || is_query) client.running_units = reply ? reply->active : 0;
  }

  void broadcast_batch_request(Batch::Opcode opcode) {
    session_.for_each_active(is_running, [this, opcode](ConsoleNode& member) {
      return send_batch_request(member, opcode);
    });
  }

  Task<> query_stat(ConsoleNode& member, bool for_rates) {
    const Stat request;
    const auto reply = co_await session_.send_request(member, request);
    const std::uint32_t console_request_count = std::exchange(member.requests_since_sample, 0);
    if (reply && for_rates) member.meter.add_sample(*reply, console_request_count);
    if (reply && !for_rates) member.meter.add_error_sample(*reply);
    if (!reply) member.meter.latest = {};
  }

  void query_all_stats(bool for_rates) {
    if (local_test_) {
      const StatReply local_stat{
          .tests = {.running_ms = static_cast<std::uint32_t>(Clock::now().time_since_epoch() / 1ms),
                    .brw_errors = local_test_->get_error_count()},
          .rpcs = resources_->get_counters()};
      for_rates ? local_client_.meter.add_sample(local_stat, 0)
                : local_client_.meter.add_error_sample(local_stat);
    }
    session_.for_each_active(&ConsoleNode::is_active, [=, this](ConsoleNode& member) {
      return query_stat(member, for_rates);
    });
  }

  void start_batch() {
    query_all_stats(false);
    broadcast_batch_request(Batch::Opcode::run);
    if (local_test_) local_test_->start();
  }

  void sample_rates(const std::stop_token& stop, const Console::Progress& progress) {
    const auto sleep_for = [&](Duration delay) {
      return node_.worker().sleep(delay, &stop).wait();
    };
    if (!sleep_for(std::min({test_.duration / 5, test_.warm_up, max_timeout}))) return;
    if (local_test_) local_test_->start_timing();
    const Instant start_time = Clock::now();
    query_all_stats(false);
    for (bool should_continue = true; should_continue;) {
      const Duration elapsed = Clock::now() - start_time;
      const Duration remaining = test_.duration - elapsed;
      // Merge a short last interval into the previous one, because its rate would be mostly noise.
      const bool is_last = remaining < options_.interval * 3 / 2;
      should_continue =
          sleep_for(is_last ? remaining : options_.interval - (elapsed % options_.interval)) &&
          !is_last;
      elapsed_ = Clock::now() - start_time;
      query_all_stats(true);
      if (progress) progress(make_measurement(&RateMeter::latest));
      should_continue = should_continue && has_active_client();
    }
  }

  /// Waits for the RPCs in flight to complete, because a kernel logs an error for each aborted RPC.
  void stop_batch() {
    if (local_test_) local_test_->stop();
    broadcast_batch_request(Batch::Opcode::stop);
    std::size_t min_running_units = std::numeric_limits<std::size_t>::max();
    Instant deadline;
    for (unsigned poll_count = 0;; ++poll_count) {
      broadcast_batch_request(Batch::Opcode::query);
      if (local_test_) {
        local_client_.running_units =
            static_cast<std::uint32_t>(local_test_->get_running_unit_count());
      }
      std::size_t running_units = 0;
      for (const ConsoleNode* client : clients_) {
        // Do not wait for RPCs to failed servers.
        if (client->is_active() && has_active_server(*client)) {
          running_units += client->running_units;
        }
      }
      if (running_units < min_running_units) deadline = Clock::now() + options_.timeout;
      min_running_units = std::min(min_running_units, running_units);
      if (running_units == 0 || Clock::now() > deadline) break;
      std::this_thread::sleep_for(base::get_backoff_delay(poll_count, 1ms, 100ms));
    }
    query_all_stats(false);
  }

  /// Describes the failure of a client that is still active, or returns an empty string. Failures
  /// of its servers are reported for those servers.
  [[nodiscard]] std::string diagnose_client(const ConsoleNode& client, bool interrupted) const {
    if (const std::uint64_t error_count = client.meter.get_error_count(Role::client);
        error_count > 0) {
      return &client == &local_client_
                 ? local_test_->get_first_error()
                 : std::format(
                       "{} RPCs failed or did not pass the data check; see the client's log",
                       error_count);
    }
    if (interrupted || !std::ranges::all_of(client.servers, &ConsoleNode::is_active)) return {};
    if (is_running(client)) {
      return std::format("{} RPCs had no reply when the batch stopped", client.running_units);
    }
    if (client.meter.total.sent > 0 || is_rail_test_) return {};
    return "no RPC completed during the test; increase the duration";
  }

  [[nodiscard]] RailResult make_rail_result(const ConsoleNode& client) const {
    RailResult result{
        .is_pinned = is_pinned(client),
        .errors = std::max<std::uint64_t>(client.meter.get_error_count(Role::client), 1)};
    // A server failure also fails the client, so the server's error is the more specific one.
    const ConsoleNode& server = *client.servers.front();
    const ConsoleNode& member = server.is_active() ? client : server;
    if (!member.is_active() || !member.diagnosis.empty()) {
      result.failure = member.is_active() ? Failure::network : member.failure;
      result.problem =
          std::format("{}: {}", member.nid, member.is_active() ? member.diagnosis : member.problem);
      return result;
    }
    RateMeter::Interval interval = client.meter.total;
    if (interval.sent == 0) {
      // The rail is slow, not dead: each unit's RPC completed while the batch stopped.
      interval = {.milliseconds = static_cast<std::uint64_t>(batch_duration_ / 1ms),
                  .sent = test_.workload.concurrency};
    }
    return {.is_pinned = result.is_pinned, .rate = interval.get_rate(Role::client, test_.workload)};
  }

  /// Returns the fraction of the test for which `client` was active, which weights its rate.
  [[nodiscard]] double get_active_fraction(const ConsoleNode& client,
                                           const RateMeter::Interval& interval) const {
    const std::chrono::duration<double, std::milli> active_time(interval.milliseconds);
    return client.is_active() || active_time >= elapsed_ ? 1 : active_time / elapsed_;
  }

  Measurement make_measurement(RateMeter::Interval RateMeter::* interval) {
    Measurement measurement{.elapsed = elapsed_};
    // A server's counters include the failed RPCs of earlier sessions, so they count only if one of
    // its clients has failed too.
    std::set<const ConsoleNode*> servers_of_failed_clients;
    const auto add_result = [&](const ConsoleNode& member, Role role, std::string problem) {
      const bool has_counters = role == Role::client || servers_of_failed_clients.contains(&member);
      const std::uint64_t errors = std::max<std::uint64_t>(
          has_counters ? member.meter.get_error_count(role) : 0, problem.empty() ? 0 : 1);
      if (problem.empty() && errors > 0) {
        problem = std::format("{} RPCs failed or were dropped", errors);
      }
      measurement.errors += errors;
      measurement.nodes.push_back({.nid = member.nid,
                                   .role = role,
                                   .rate = (member.meter.*interval).get_rate(role, test_.workload),
                                   .errors = errors,
                                   .problem = std::move(problem)});
    };
    for (const ConsoleNode* client : clients_) {
      add_result(*client, Role::client, client->is_active() ? client->diagnosis : client->problem);
      if (measurement.nodes.back().errors > 0) {
        servers_of_failed_clients.insert_range(client->servers);
      }
      const double fraction = get_active_fraction(*client, client->meter.*interval);
      measurement.rate.rpcs_per_second += fraction * measurement.nodes.back().rate.rpcs_per_second;
      measurement.rate.mib_per_second += fraction * measurement.nodes.back().rate.mib_per_second;
    }
    for (const ConsoleNode& member : session_.get_members()) {
      if (member.is_server()) add_result(member, Role::server, member.problem);
    }
    return measurement;
  }

  const Node& node_;
  const ConsoleOptions& options_;
  const Test& test_;
  const bool is_rail_test_;
  ConsoleSession session_;
  std::vector<ConsoleNode*> clients_;
  Duration elapsed_{};
  /// Includes the warm-up, and the wait for the last RPCs.
  Duration batch_duration_{};

  // The console's own node as a client. It is not part of the session.
  ConsoleNode local_client_;
  std::shared_ptr<Resources> resources_;
  std::shared_ptr<ClientTest> local_test_;
};

}  // namespace

Measurement run_test(const ConsoleContext& context, const ResolvedNodes& nodes, const Test& test,
                     const std::stop_token& stop, const Console::Progress& progress) {
  TestRun test_run(context, test);
  test_run.run(nodes, stop, progress);
  return test_run.make_final_measurement();
}

std::vector<RailResult> run_rail_test(const ConsoleContext& context, const ResolvedNodes& nodes,
                                      const Test& test, const std::stop_token& stop,
                                      const Nid& local_source) {
  TestRun test_run(context, test, local_source);
  test_run.run(nodes, stop, {});
  return test_run.make_rail_results();
}

}  // namespace ulnet::selftest
