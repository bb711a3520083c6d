// RPC flow control on networks that are slow, but lose nothing. Calls have the default timeout.
#include <ranges>

#include "simulation/live_changes.hpp"
#include "simulation/rpc_simulation.hpp"

namespace ulnet::simulation::calls {
namespace {

constexpr std::size_t kibibyte = 1024;

/// The bandwidth is for each rail of `host`.
Faults make_slow_links(const Host& host, std::size_t bytes_per_second) {
  Faults faults;
  for (const Nid& nid : host.config.nids) faults.bytes_per_second[nid] = bytes_per_second;
  return faults;
}

/// A repeatable handler runs again if its reply is truncated.
void expect_all_calls_succeed(RpcSimulation& simulation) {
  for (const CallRecord& record : simulation.records) {
    ASSERT_TRUE(simulation.scheduler.run_until([&] { return record.completion_count > 0; }, 10h));
    ASSERT_TRUE(record.result) << "call " << record.request.id << ", opcode "
                               << record.method.opcode << ": " << record.result.error();
    EXPECT_TRUE(record.run_count == 1 || record.method.repeatable);
  }
  EXPECT_EQ(simulation.eviction_count, 0U);
}

class FlowControl : public testing::TestWithParam<Topology> {
 protected:
  FlowControl() { simulation.scheduler.run_for(1s); }

  void limit_bandwidth(std::size_t bytes_per_second) {
    simulation.network.set_faults(make_slow_links(client_host, bytes_per_second));
  }

  void start_calls(rpc::Client& caller, std::size_t call_count, const Method& method,
                   const TestRequest& request) {
    while (call_count-- > 0) simulation.start_call(caller, method, request, default_timeout);
  }

  /// Fails if the call takes longer than a few round trips.
  void expect_prompt_call(rpc::Client& caller, const Method& method,
                          const TestRequest& request = {}) {
    const auto& result =
        simulation.wait_for_result(simulation.start_call(caller, method, request, 500ms));
    EXPECT_TRUE(result) << "opcode " << method.opcode << ": " << result.error();
  }

  Host& add_client_host(std::string_view address) {
    const std::string nid =
        std::string(address) + (GetParam() == Topology::direct ? "@tcp" : "@tcp2");
    Host& host = simulation.add_host(simulation.add_routes(RpcSimulation::make_host_config({nid})));
    simulation.scheduler.run_for(1s);
    return host;
  }

  test::Random random{1};
  RpcSimulation simulation{random, GetParam()};
  Host& client_host = add_client_host("192.0.2.10");
  rpc::Client& client = simulation.add_client(client_host);
};

INSTANTIATE_TEST_SUITE_P(, FlowControl, testing::Values(Topology::direct, Topology::routed),
                         [](const auto& test_info) {
                           return test_info.param == Topology::direct ? "direct" : "routed";
                         });

TEST_P(FlowControl, DeepBulkBacklogOutlastsEveryTimeout) {
  limit_bandwidth(4 * kibibyte);
  rpc::Client& narrow_client = simulation.add_client(client_host, {.max_in_flight = 8});
  start_calls(client, 100, non_repeatable_read_method, {.bulk_bytes = 64 * kibibyte});
  start_calls(narrow_client, 100, bulk_write_method, {.bulk_bytes = 64 * kibibyte});
  const Instant start = simulation.scheduler.now();
  expect_all_calls_succeed(simulation);
  EXPECT_GT(simulation.scheduler.now() - start, 700s);
}

TEST_P(FlowControl, BacklogOfLargeRequestsSucceeds) {
  limit_bandwidth(16 * kibibyte);
  start_calls(client, 100, synchronous_method, {.padding = std::string(60'000, 'x')});
  simulation.scheduler.run_for(1s);
  // It sees no progress of its own for minutes.
  start_calls(simulation.add_client(client_host), 2, synchronous_method,
              {.padding = std::string(5000, 'x')});
  expect_all_calls_succeed(simulation);
}

TEST_P(FlowControl, BacklogOfLargeRepliesSucceedsWithLittleReplyMemory) {
  simulation.options.reply_memory_bytes = 200'000;
  simulation.restart_server(0);
  limit_bandwidth(16 * kibibyte);
  for (const Method& method : {synchronous_method, non_repeatable_method, repeatable_method}) {
    start_calls(client, 20, method, {.reply_bytes = 60'000});
  }
  expect_all_calls_succeed(simulation);
}

TEST_P(FlowControl, BulkBacklogSucceedsWithoutEarlyRepliesOrHints) {
  Faults faults = make_slow_links(client_host, 64 * kibibyte);
  faults.mutate_packet = [](Packet& packet) {
    const bool is_early_reply = packet.header.portal == rpc::Protocol().reply_portal &&
                                packet.payload.size() == 224 && packet.header.offset == 0;
    packet.header.header_data = 0;
    return is_early_reply ? 0U : 1U;
  };
  simulation.network.set_faults(faults);
  start_calls(client, 60, bulk_read_method, {.bulk_bytes = 256 * kibibyte});
  expect_all_calls_succeed(simulation);
  for (const CallRecord& record : simulation.records) EXPECT_EQ(record.run_count, 1U);
}

TEST_P(FlowControl, SmallCallsOvertakeBulkCallsThatHoldEverySlot) {
  rpc::Client& narrow_client = simulation.add_client(client_host, {.max_in_flight = 40});
  limit_bandwidth(64 * kibibyte);
  start_calls(narrow_client, 60, bulk_read_method, {.bulk_bytes = 128 * kibibyte});
  simulation.scheduler.run_for(10s);
  expect_prompt_call(narrow_client, non_repeatable_method);
  start_calls(narrow_client, 50, non_repeatable_method, {.delay_ms = 5000});
  expect_prompt_call(narrow_client, urgent_method);
  expect_all_calls_succeed(simulation);
}

TEST_P(FlowControl, StoppedClientDelaysNoOtherClient) {
  simulation.options.reply_memory_bytes = 100'000;
  simulation.options.max_running = 64;
  simulation.restart_server(0);
  rpc::Client& other_client = simulation.add_client(add_client_host("192.0.2.11"));
  expect_prompt_call(client, synchronous_method);
  start_calls(client, 10, synchronous_method, {.delay_ms = 1000, .reply_bytes = 50'000});
  start_calls(client, 10, non_repeatable_method, {.delay_ms = 1000, .reply_bytes = 50'000});
  start_calls(client, 80, bulk_write_method, {.delay_ms = 1000});
  simulation.scheduler.run_for(900ms);
  client_host.suspend(20s);
  simulation.scheduler.run_for(2s);
  for (const Method& method : {synchronous_method, non_repeatable_method, bulk_write_method}) {
    expect_prompt_call(other_client, method, {.reply_bytes = 50'000});
  }
  expect_all_calls_succeed(simulation);
}

TEST_P(FlowControl, CancelledCallsDelayNoLaterCall) {
  start_calls(client, 1, non_repeatable_method, {.delay_ms = 90'000});  // Holds `last_xid`.
  start_calls(client, 10, bulk_read_method, {.delay_ms = 1000, .bulk_bytes = 1024 * kibibyte});
  simulation.scheduler.run_for(500ms);
  for (CallRecord& record : simulation.records | std::views::drop(1)) record.stop.request_stop();
  simulation.scheduler.run_for(1s);
  expect_prompt_call(client, bulk_read_method);
}

TEST_P(FlowControl, ProgressExtendsNeitherFixedTimeoutNorStalledCall) {
  limit_bandwidth(4 * kibibyte);
  const CallRecord& stalled_call =
      simulation.start_call(client, non_repeatable_method, {.delay_ms = 900'000}, default_timeout);
  simulation.scheduler.run_for(1s);
  start_calls(client, 50, bulk_read_method, {.bulk_bytes = 64 * kibibyte});
  const CallRecord& limited_call =
      simulation.start_call(client, bulk_read_method, {.bulk_bytes = 1024 * kibibyte}, 30s);
  simulation.scheduler.run_for(100s);
  EXPECT_TRUE(test::has_error(limited_call.result, Errc::timed_out, "still being transferred"));
  EXPECT_TRUE(test::has_error(stalled_call.result, Errc::timed_out, "no reply in 100 s"));
}

TEST_P(FlowControl, ResendsOfLargeRequestDoNotExtendItsTimeout) {
  simulation.network.set_faults({.mutate_packet = [](const Packet& packet) {
    return packet.payload.size() > 5000 ? 0U : 1U;
  }});
  start_calls(client, 1, synchronous_method, {.padding = std::string(5000, 'x')});
  simulation.scheduler.run_for(101s);
  EXPECT_TRUE(test::has_error(simulation.records.front().result, Errc::timed_out));
}

TEST_P(FlowControl, LostPartOnFastLinkIsTransferredAgain) {
  const TestRequest request{.delay_ms = 50, .bulk_bytes = 1024 * kibibyte};
  expect_prompt_call(client, non_repeatable_read_method, request);
  simulation.drop_reply(simulation.start_call(client, non_repeatable_read_method, request, 60s));
  expect_all_calls_succeed(simulation);
}

TEST(SlowLink, OnePartMayTakeLongerThanTheDefaultTimeout) {
  test::Random random(1);
  RpcSimulation simulation(random);
  simulation.network.set_faults(make_slow_links(simulation.client_host, 4 * kibibyte));
  rpc::Client& client = simulation.add_client({.max_in_flight = 1});
  for (const Method& method : {non_repeatable_read_method, bulk_write_method}) {
    simulation.start_call(client, method, {.bulk_bytes = 1024 * kibibyte}, default_timeout);
  }
  expect_all_calls_succeed(simulation);
}

void start_random_backlog(RpcSimulation& simulation, test::Random& random) {
  rpc::Client& client = random.pick_element(simulation.clients);
  const Method method = random.pick_value({non_repeatable_method, repeatable_method,
                                           synchronous_method, urgent_method, bulk_read_method,
                                           non_repeatable_read_method, bulk_write_method});
  const TestRequest request{
      .delay_ms = random.pick_value({0U, 0U, 10U, 1000U}),
      .reply_bytes = random.pick_value({0U, 0U, 3000U, 20'000U}),
      .bulk_bytes = method.bulk == rpc::Bulk::none
                        ? 0
                        : random.pick_value<std::uint32_t>({64U, 64 * kibibyte}),
      .padding = std::string(random.pick_value({0U, 0U, 20'000U}), 'x')};
  for (auto count = random.pick_value({1, 4, 30}); count > 0; --count) {
    simulation.start_call(client, method, request, default_timeout);
  }
}

TEST(LossFreeNetwork, NoCallFailsWithSlowLinksBacklogsAndLiveChanges) {
  test::for_each_seed(6, [](test::Random& random) {
    constexpr Duration phase_duration = 30s;
    RpcSimulation simulation(random, random.pick_value({Topology::direct, Topology::routed}));
    Scheduler& scheduler = simulation.scheduler;
    simulation.options.max_running = random.pick_value<std::size_t>({16, 4096});
    simulation.options.reply_memory_bytes = random.pick_value<std::size_t>({4000, 100'000'000});
    simulation.restart_server(0);
    for (const std::size_t max_in_flight : {4U, 1024U}) {
      simulation.start_call(simulation.add_client({.max_in_flight = max_in_flight}),
                            synchronous_method);
    }
    scheduler.run_for(10s);

    Faults faults =
        make_slow_links(random.is_one_in(2) ? simulation.client_host : simulation.servers[0],
                        kibibyte * random.pick_value<std::size_t>({16, 256, 100'000}));
    faults.has_single_queue = simulation.topology == Topology::direct && random.is_one_in(4);
    simulation.network.set_faults(faults);
    for (int index = 0; index < 8; ++index) {
      scheduler.schedule_after(scheduler.pick_duration(phase_duration),
                               [&] { start_random_backlog(simulation, random); });
      scheduler.schedule_after(scheduler.pick_duration(phase_duration),
                               [&] { scheduler.stall_random_worker(); });
    }
    std::vector<const Host*> hosts{&simulation.client_host, &simulation.servers.front()};
    for (const Host& router : simulation.other_hosts) hosts.push_back(&router);
    for (const Instant end = scheduler.now() + phase_duration; scheduler.now() < end;) {
      scheduler.run_for(scheduler.pick_duration(5s));
      apply_random_live_change(scheduler, *random.pick_element(hosts), hosts);
    }
    expect_all_calls_succeed(simulation);

    simulation.destroy_clients();
    scheduler.run_for(200s);
    for (const Host* host : hosts) EXPECT_STREQ(host->find_busy_resource(), nullptr);
  });
}

}  // namespace
}  // namespace ulnet::simulation::calls
