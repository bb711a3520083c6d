// Checks the RPC layer's invariants in simulated time: individually, and then under random faults.
#include <cerrno>

#include "simulation/rpc_simulation.hpp"

namespace ulnet::simulation::calls {
namespace {

using test::has_error;
using test::parse_nid;
using test::require_value;

class Rpc : public testing::Test {
 protected:
  test::Random random{1};
  RpcSimulation simulation{random};
  rpc::Client& client = simulation.add_client();
};

TEST_F(Rpc, EarlyRepliesPreventResendOfSlowCall) {
  // This server has one NID, so its message count includes no health pings.
  rpc::Client& long_call_client = simulation.add_client({.nids = {parse_nid("192.0.2.3@tcp")}});
  require_value(
      simulation.wait_for_result(simulation.start_call(long_call_client, non_repeatable_method)));
  simulation.scheduler.run_for(2s);  // Lets discovery complete.
  const std::uint64_t initial_count = simulation.servers[1].get_node()->counters().received;
  require_value(simulation.wait_for_result(
      simulation.start_call(long_call_client, non_repeatable_method, {.delay_ms = 20'000})));
  EXPECT_EQ(simulation.servers[1].get_node()->counters().received, initial_count + 1);
  // Longer than the maximum of an adaptive timeout.
  require_value(simulation.wait_for_result(
      simulation.start_call(long_call_client, non_repeatable_method, {.delay_ms = 900'000})));
  EXPECT_EQ(simulation.records.back().run_count, 1U);
}

TEST_F(Rpc, TimeoutsFollowTheServicesEstimate) {
  const auto measure_resend_time = [this] {
    const Instant start = simulation.scheduler.now();
    const CallRecord& record = simulation.start_call(client, repeatable_method, {.delay_ms = 50});
    simulation.drop_reply(record);
    require_value(simulation.wait_for_result(record));
    return simulation.scheduler.now() - start;
  };
  require_value(simulation.wait_for_result(simulation.start_call(client, non_repeatable_method)));
  EXPECT_THAT(measure_resend_time(), testing::AllOf(testing::Ge(7s), testing::Lt(8s)));
  require_value(simulation.wait_for_result(
      simulation.start_call(client, non_repeatable_method, {.delay_ms = 39'500})));
  EXPECT_THAT(measure_resend_time(), testing::AllOf(testing::Ge(56s), testing::Lt(57s)));
}

TEST_F(Rpc, ALostReplyRunsOnlyARepeatableHandlerAgain) {
  for (const Method& method : {non_repeatable_method, repeatable_method, bulk_read_method}) {
    const CallRecord& record = simulation.start_call(client, method, {.delay_ms = 50});
    simulation.drop_reply(record);
    require_value(simulation.wait_for_result(record));
    EXPECT_EQ(record.run_count, method.repeatable ? 2U : 1U);
  }
  EXPECT_EQ(simulation.eviction_count, 0U);
}

TEST_F(Rpc, FullCacheKeepsLostReplies) {
  simulation.options.reply_memory_bytes = 100;
  simulation.restart_server(0);
  for (int index = 0; index < 3; ++index) {
    simulation.start_call(client, non_repeatable_method, {.delay_ms = 50});
  }
  simulation.drop_reply(simulation.records.back());
  for (const CallRecord& record : simulation.records) {
    require_value(simulation.wait_for_result(record));
    EXPECT_EQ(record.run_count, 1U);
  }
}

TEST_F(Rpc, ReplyToBulkCallIsResentWithoutTheBulkData) {
  for (const Method& method : {bulk_write_method, non_repeatable_read_method}) {
    // The first reply is truncated.
    const CallRecord& record = simulation.start_call(client, method, {.reply_bytes = 3000});
    require_value(simulation.wait_for_result(record));
    EXPECT_EQ(record.run_count, 1U);
  }
}

TEST_F(Rpc, BulkTransferRestartsAfterConnectionLoss) {
  const Nid server_nid = parse_nid("192.0.2.3@tcp");
  rpc::Client& single_rail_client = simulation.add_client({.nids = {server_nid}});
  for (const Method& method : {bulk_write_method, non_repeatable_read_method}) {
    simulation.network.set_faults({.bytes_per_second = {{server_nid, 10'000}}});
    const CallRecord& record =
        simulation.start_call(single_rail_client, method, {.bulk_bytes = 100'000});
    simulation.scheduler.run_for(5s);
    simulation.network.set_faults({.partition = {server_nid}});
    simulation.network.set_faults({});
    require_value(simulation.wait_for_result(record));
    EXPECT_EQ(record.run_count, 1U);
  }
}

TEST_F(Rpc, BulkTransferFailsSoonAfterClientExits) {
  simulation.start_call(client, bulk_write_method, {.delay_ms = 1000});
  simulation.scheduler.run_for(500ms);
  simulation.network.set_faults({.drop_odds = 1});  // Loses DISCONNECT.
  simulation.destroy_clients();
  simulation.scheduler.run_for(2s);
  simulation.client_host.stop();
  simulation.scheduler.run_for(15s);
  EXPECT_EQ(simulation.failed_transfer_count, 1U);
  simulation.client_host.start();
}

TEST_F(Rpc, RestartFailsOnlySentNonRepeatableCalls) {
  const CallRecord& unrepeatable =
      simulation.start_call(client, non_repeatable_method, {.delay_ms = 1000});
  const CallRecord& repeatable =
      simulation.start_call(client, repeatable_method, {.delay_ms = 1000});
  simulation.scheduler.run_for(500ms);
  simulation.restart_server(0);
  simulation.scheduler.run_for(500ms);
  require_value(simulation.wait_for_result(simulation.start_call(client, non_repeatable_method)));
  require_value(simulation.wait_for_result(repeatable));
  ASSERT_TRUE(has_error(simulation.wait_for_result(unrepeatable), Errc::connection_lost,
                        "may have arrived"));
  EXPECT_EQ(unrepeatable.run_count, 1U);
  EXPECT_EQ(simulation.eviction_count, 1U);
}

TEST_F(Rpc, FailsOverToTheNextNid) {
  rpc::Client& failover_client =
      simulation.add_client({.nids = {parse_nid("192.0.2.2@tcp"), parse_nid("192.0.2.3@tcp")}});
  require_value(
      simulation.wait_for_result(simulation.start_call(failover_client, non_repeatable_method)));
  EXPECT_EQ(simulation.services[1]->clients(), 0U);
  simulation.network.set_faults(
      {.partition = {parse_nid("192.0.2.2@tcp"), parse_nid("192.0.2.2@tcp1")}});
  require_value(
      simulation.wait_for_result(simulation.start_call(failover_client, repeatable_method)));
  EXPECT_EQ(simulation.services[1]->clients(), 1U);
}

TEST_F(Rpc, ClosedConnectionStartsFailoverImmediately) {
  const rpc::ClientOptions options{
      .nids = {parse_nid("192.0.2.3@tcp"), parse_nid("192.0.2.2@tcp")}};
  rpc::Client& busy_client = simulation.add_client(options);
  rpc::Client& idle_client = simulation.add_client(options);
  require_value(simulation.wait_for_result(simulation.start_call(idle_client, repeatable_method)));
  const CallRecord& record =
      simulation.start_call(busy_client, repeatable_method, {.delay_ms = 3000});
  simulation.scheduler.run_for(2s);  // An early reply extends the attempt by 30 s.
  simulation.stop_server(1);
  // The simulated network reports a closed connection within 2 s.
  simulation.scheduler.run_for(2500ms);
  EXPECT_EQ(record.run_count, 2U);
  EXPECT_EQ(simulation.services[0]->clients(), 2U);
  require_value(simulation.wait_for_result(record));
}

TEST(RoutedRpc, AcceptsRepliesFromAnyNidOfTheServerOnly) {
  test::Random random(1);
  RpcSimulation simulation(random, Topology::routed);
  // A node with one rail does not discover its peers by itself.
  rpc::Client& client = simulation.add_client(simulation.add_host(
      simulation.add_routes(RpcSimulation::make_host_config({"192.0.2.9@tcp2"}))));
  simulation.scheduler.run_for(1s);
  const auto call_with_reply_source = [&](std::string_view source) {
    simulation.network.set_faults({.mutate_packet = [nid = parse_nid(source)](Packet& packet) {
      if (packet.header.portal == rpc::Protocol().reply_portal) packet.header.source.nid = nid;
      return 1U;
    }});
    return simulation.wait_for_result(simulation.start_call(client, repeatable_method, {}, 3s));
  };
  require_value(call_with_reply_source("198.51.100.2@tcp"));
  EXPECT_TRUE(has_error(call_with_reply_source("192.0.2.3@tcp"), Errc::timed_out));
}

TEST_F(Rpc, PingsPreventAndDetectEviction) {
  require_value(simulation.wait_for_result(simulation.start_call(client, non_repeatable_method)));
  simulation.scheduler.run_for(1000s);
  EXPECT_EQ(simulation.eviction_count, 0U);
  simulation.network.set_faults({.drop_odds = 1});
  simulation.scheduler.run_for(151s);
  EXPECT_EQ(simulation.services[0]->clients(), 0U);
  simulation.network.set_faults({});
  simulation.scheduler.run_for(60s);
  EXPECT_EQ(simulation.eviction_count, 1U);
  EXPECT_EQ(simulation.services[0]->clients(), 1U);
}

TEST_F(Rpc, PingsBypassFullWindow) {
  rpc::Client& single_slot_client = simulation.add_client({.max_in_flight = 1});
  require_value(simulation.wait_for_result(
      simulation.start_call(single_slot_client, non_repeatable_method, {.delay_ms = 400'000})));
  EXPECT_EQ(simulation.eviction_count, 0U);
}

TEST_F(Rpc, CallWaitsForServiceOrReportsConnectError) {
  simulation.options.admit = [](const rpc::Caller& /*who*/, rpc::Features& /*offered*/) {
    return Result<void>(rpc::refuse(EBUSY));
  };
  simulation.restart_server(0);
  const CallRecord& long_call_client = simulation.start_call(client, non_repeatable_method);
  const auto& timed_out_result =
      simulation.wait_for_result(simulation.start_call(client, non_repeatable_method, {}, 20s));
  ASSERT_TRUE(has_error(timed_out_result, Errc::timed_out, "is in recovery"));
  EXPECT_FALSE(timed_out_result.error().may_have_arrived);
  simulation.options.admit = {};
  simulation.restart_server(0);
  require_value(simulation.wait_for_result(long_call_client));
}

TEST_F(Rpc, DisconnectCompletesPendingConnectFirst) {
  simulation.network.set_faults({.max_delay = 50ms});
  const CallRecord& record = simulation.start_call(client, non_repeatable_method);
  simulation.scheduler.run_until([&] { return simulation.services[0]->clients() == 1; }, 1s);
  simulation.destroy_clients();
  simulation.scheduler.run_for(1s);
  EXPECT_TRUE(has_error(simulation.wait_for_result(record), Errc::stopped));
  EXPECT_EQ(simulation.services[0]->clients(), 0U);
}

void start_random_call(RpcSimulation& simulation, test::Random& random) {
  const TestRequest request{
      .delay_ms = random.pick_value<std::uint32_t>({0, 0, 0, 10, 3000, 20'000}),
      .reply_bytes = random.is_one_in(8) ? random.pick_value({3000U, 9000U}) : 0U};
  const Method method = random.pick_value({non_repeatable_method, repeatable_method,
                                           bulk_read_method, bulk_write_method, synchronous_method,
                                           urgent_method, non_repeatable_read_method});
  const auto timeout = random.pick_value<Duration>({3ms, 1s, 8s, 60s, 300s});
  CallRecord& record =
      simulation.start_call(random.pick_element(simulation.clients), method, request, timeout);
  if (random.is_one_in(10)) {
    simulation.scheduler.schedule_after(
        simulation.scheduler.pick_duration(random.pick_value<Duration>({5ms, 10s})),
        [&record] { record.stop.request_stop(); });
  }
}

void run_fault_phase(RpcSimulation& simulation, test::Random& random) {
  constexpr Duration phase_duration = 60s;
  Scheduler& scheduler = simulation.scheduler;
  const auto schedule_randomly = [&](std::size_t event_count,
                                     const std::function<void()>& function) {
    while (event_count-- > 0) {
      scheduler.schedule_after(scheduler.pick_duration(phase_duration), function);
    }
  };
  schedule_randomly(25, [&] {
    for (auto count = random.pick_value({1, 2, 8}); count > 0; --count) {
      start_random_call(simulation, random);
    }
  });
  schedule_randomly(random.next_below(20), [&] { scheduler.stall_random_worker(); });
  schedule_randomly(random.next_below(4), [&] { simulation.restart_server(random.next_below(2)); });
  schedule_randomly(random.next_below(12), [&] {
    // With the longest delay, replies arrive after their calls have been resent.
    Faults faults{.max_delay = random.pick_value<Duration>({2ms, 100ms, 8s}),
                  .drop_odds = random.pick_value<std::uint64_t>({0, 3, 20}),
                  .disconnect_odds = random.pick_value<std::uint64_t>({0, 30})};
    if (random.is_one_in(3)) faults.partition = {parse_nid("192.0.2.2@tcp")};
    simulation.network.set_faults(faults);
  });
  scheduler.run_for(phase_duration);
  simulation.network.set_faults({});
  scheduler.run_for(301s);
}

void check_invariants(const CallRecord& record) {
  SCOPED_TRACE(testing::Message() << "call " << record.request.id << ", opcode "
                                  << record.method.opcode);
  EXPECT_EQ(record.completion_count, 1U);
  EXPECT_TRUE(record.result || record.result.error().remote_errno != EALREADY);
  EXPECT_TRUE(record.method.repeatable || record.run_count <= 1);
  EXPECT_EQ(record.memory, std::vector<std::byte>(record.memory.size()));
  if (record.result) {
    EXPECT_GE(record.run_count, 1U);
  } else if (!record.result.error().may_have_arrived) {
    EXPECT_EQ(record.run_count, 0U) << record.result.error();
  }
}

TEST(RpcFaultInjection, EachCallCompletesOnceAndOnlyRepeatableCallsRerun) {
  std::size_t repeat_count = 0;
  test::for_each_seed(30, [&](test::Random& random) {
    RpcSimulation simulation(random);
    simulation.options.max_running = random.pick_value<std::size_t>({2, 100});
    simulation.options.reply_memory_bytes = random.pick_value<std::size_t>({4000, 1'000'000});
    simulation.options.evict_after = random.pick_value<Duration>({10s, 150s});
    simulation.restart_server(0);
    simulation.add_client({.max_in_flight = 4});
    simulation.add_client({.nids = {parse_nid("192.0.2.2@tcp"), parse_nid("192.0.2.2@tcp1"),
                                    parse_nid("192.0.2.3@tcp")}});
    run_fault_phase(simulation, random);
    for (const CallRecord& record : simulation.records) {
      check_invariants(record);
      repeat_count += record.run_count > 1 ? 1U : 0U;
    }

    for (rpc::Client& client : simulation.clients) {
      EXPECT_TRUE(simulation.wait_for_result(simulation.start_call(client, bulk_read_method)));
    }
    simulation.destroy_clients();
    simulation.scheduler.run_for(200s);
    for (const Host* host :
         {&simulation.client_host, &simulation.servers.front(), &simulation.servers.back()}) {
      EXPECT_STREQ(host->find_busy_resource(), nullptr);
    }
    EXPECT_EQ(simulation.services[0]->clients() + simulation.services[1]->clients(), 0U);
  });
  EXPECT_GT(repeat_count, 0U) << "no injected fault caused a handler to run twice";
}

}  // namespace
}  // namespace ulnet::simulation::calls
