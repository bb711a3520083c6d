// Tests of the lifetime of operations, regions and nodes, especially with messages in flight.
#include <algorithm>
#include <thread>

#include "node/fixture.hpp"

namespace ulnet::test {
namespace {

using TransportLifetime = TwoNodes;
using TransportWorkers = TwoWorkerNodes;

TEST_P(TransportLifetime, TimeoutReportsPeerAndMayHaveArrived) {
  require_value(client.worker().ping(server_nid).wait());
  const Bytes data = make_pattern(8);
  const auto put = client.worker().put(make_remote(), data, {.ack = true, .timeout = 200ms}).wait();
  ASSERT_TRUE(has_error(put, Errc::timed_out, "no answer in 0.2 s"));
  EXPECT_EQ(put.error().peer, server_nid);
  EXPECT_TRUE(put.error().may_have_arrived);
}

TEST_P(TransportLifetime, ReplyAfterTimeoutDoesNotWriteBuffer) {
  Bytes memory = make_pattern(4096);
  const Region region = expose(memory, {.allow = Access::get});
  EXPECT_EQ(get_bytes(make_remote(), 4096), memory);
  Bytes sink(4096);
  WorkerBlocker blocker(server.worker());
  EXPECT_TRUE(has_error(client.worker().get(make_remote(), sink, {.timeout = 20ms}).wait(),
                        Errc::timed_out));
  blocker.release();
  // A transport may have to close the connection to revoke the buffer.
  EXPECT_TRUE(wait_until([&] { return client.worker().ping(server_nid).wait().has_value(); }));
  EXPECT_EQ(sink, Bytes(4096));
}

TEST_P(TransportLifetime, OperationCancelledBeforeStartIsNotSent) {
  std::stop_source source;
  source.request_stop();
  const std::stop_token token = source.get_token();
  const auto put = client.worker().put(make_remote(), {}, {.stop = &token}).wait();
  ASSERT_TRUE(has_error(put, Errc::cancelled));
  EXPECT_FALSE(put.error().may_have_arrived);
  EXPECT_TRUE(
      has_error(client.worker().discover(server_nid, {.stop = &token}).wait(), Errc::cancelled));
  EXPECT_EQ(client.counters().sent, 0U);
}

TEST_P(TransportWorkers, CancellingFromAnotherThreadRacesSafelyWithCompletion) {
  Bytes memory = make_pattern(64);
  const Region region = expose(memory, {.allow = Access::get});
  for (std::size_t round = 0; round < 300; ++round) {
    std::stop_source source;
    const std::stop_token token = source.get_token();
    Bytes sink(64);
    AsyncResult get_result;
    client.worker(round % 2).get(make_remote(), sink, {.stop = &token},
                                 get_result.make_completion());
    std::this_thread::sleep_for(std::chrono::microseconds(round));
    source.request_stop();
    const auto result = get_result.get();
    EXPECT_TRUE(result ? sink == memory : result.error().code == Errc::cancelled);
  }
}

TEST_P(TransportLifetime, RejectsInvalidArgumentsWithReason) {
  Worker& worker = client.worker();
  const auto is_rejected = [&](const Remote& remote, ConstBuffers data,
                               std::string_view expected_text) {
    return has_error(worker.put(remote, data).wait(), Errc::invalid_argument, expected_text);
  };
  Bytes oversized(max_payload_bytes + 1);
  const std::vector<std::span<std::byte>> too_many_pieces(max_pieces + 1);
  EXPECT_TRUE(is_rejected(make_remote(), oversized, "1 MiB"));
  EXPECT_TRUE(is_rejected(make_remote(), too_many_pieces, "1024 pieces"));
  EXPECT_TRUE(is_rejected({.peer = server_nid, .portal = 64}, {}, "portal 64"));
  EXPECT_TRUE(is_rejected(make_remote(0, 1U << 31U), {}, "offset"));
  EXPECT_TRUE(is_rejected({.portal = portal}, {}, "wildcard"));
  EXPECT_TRUE(
      has_error(worker.get(make_remote(), oversized).wait(), Errc::invalid_argument, "1 MiB"));
  EXPECT_TRUE(has_error(worker.ping(allocate_nid(5)).wait(), Errc::no_route, "no route"));
  EXPECT_TRUE(has_error(worker.put({.peer = server_nid, .source = server_nid}, {}).wait(),
                        Errc::no_route, "not a NID of this node"));

  for (const Exposure& exposure :
       {Exposure{.portal = 0}, Exposure{.portal = 64}, Exposure{.portal = 1, .threshold = 0},
        Exposure{.portal = 1, .max_size = oversized.size() + 1}}) {
    EXPECT_TRUE(has_error(worker.expose(oversized, exposure), Errc::invalid_argument));
  }
  EXPECT_TRUE(
      has_error(worker.expose(too_many_pieces, {.portal = 1}), Errc::invalid_argument, "pieces"));
  EXPECT_TRUE(has_error(client.set_lazy(0, false), Errc::invalid_argument));
  EXPECT_EQ(client.counters().sent, 0U);
}

TEST_P(TransportLifetime, AHandlerMayUnlinkItsOwnRegion) {
  Bytes memory(8);
  Region region;
  server.worker().call(
      [&] { region = expose(memory, {}, [&](const Event&) { region.unlink(); }); });
  EXPECT_EQ(put_with_ack(make_remote(), make_pattern(8, 1)), 8U);
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(8, 2)));
  server.worker().call([&] { EXPECT_EQ(memory, make_pattern(8, 1)); });
}

TEST_P(TransportLifetime, DetachedRegionKeepsHandlerUntilAutoUnlink) {
  auto memory = std::make_shared<Bytes>(8);
  const std::weak_ptr<Bytes> weak_memory = memory;
  const std::span bytes(*memory);
  expose(bytes, {.threshold = 1}, [memory = std::move(memory)](const Event&) {}).detach();
  EXPECT_FALSE(weak_memory.expired());
  EXPECT_EQ(put_with_ack(make_remote(), make_pattern(8)), 8U);
  EXPECT_TRUE(weak_memory.expired());
}

TEST_P(TransportLifetime, ARegionMayOutliveItsNode) {
  Bytes memory(8);
  const auto owned = std::make_shared<int>();
  Region unlinked = expose(memory, {}, [owned](const Event&) {});
  const Region destroyed = expose(memory);
  stop_node(server);
  EXPECT_EQ(owned.use_count(), 1);
  EXPECT_EQ(unlinked.unlink(), 0U);
}

TEST_P(TransportWorkers, UnlinkAbortsPutWithQueuedEvent) {
  Worker& owner = get_non_owner_worker(server, client_nid);
  require_value(client.worker().ping(server_nid).wait());
  Bytes memory(8);
  EventRecorder events;
  Region region = require_value(owner.expose(memory, {.portal = portal}, events.make_handler()));
  std::size_t aborted_count = 0;
  WorkerBlocker blocker(owner, [&] { aborted_count = region.unlink(); });

  const Bytes data = make_pattern(8);
  AsyncResult put;
  client.worker().put(make_remote(), data, {.ack = true}, put.make_completion());
  EXPECT_TRUE(wait_until([&] { return server.counters().received_bytes == 8; }));
  blocker.release();
  EXPECT_EQ(owner.call([&] { return aborted_count; }), 1U);
  require_value(client.worker().ping(server_nid).wait());
  stop_node(client);
  EXPECT_TRUE(has_error(put.get(), Errc::stopped));
  EXPECT_TRUE(events.get_events().empty());
}

TEST_P(TransportWorkers, UnlinkedMemoryIsNotAccessedAndGetsAreAtomic) {
  const Bytes data = make_pattern(max_payload_bytes);
  const Bytes zeros(data.size());
  for (std::uint64_t round = 0; round < 8; ++round) {
    EXPECT_TRUE(wait_until([&] { return client.worker().ping(server_nid).wait().has_value(); }));
    const bool reading = round % 4 < 2;
    Bytes memory = data;
    EventRecorder events;
    Region region = require_value(server.worker(round % 2).expose(
        memory, {.portal = portal, .match_bits = round, .allow = put_and_get},
        events.make_handler()));

    std::stop_source source;
    const std::stop_token token = source.get_token();
    std::vector<Bytes> sinks(reading ? 12 : 0, zeros);
    std::vector<AsyncResult<>> results(12);
    for (std::size_t index = 0; index < results.size(); ++index) {
      auto completion = results[index].make_completion();
      if (reading) {
        client.worker().get(make_remote(round), sinks[index], {.stop = &token},
                            std::move(completion));
      } else {
        client.worker().put(make_remote(round), data, {.stop = &token}, std::move(completion));
      }
    }
    EXPECT_FALSE(events.wait_for_events(1).empty());
    region.unlink();
    const std::size_t events_before = events.get_events().size();
    memory = zeros;

    require_value(client.worker().sleep(20ms).wait());
    source.request_stop();
    for (std::size_t index = 0; index < results.size(); ++index) {
      EXPECT_TRUE(!results[index].get() || !reading || sinks[index] == data);
    }
    EXPECT_TRUE(memory == zeros);
    EXPECT_EQ(events.get_events().size(), events_before);
  }
}

TEST_P(TransportWorkers, AWindowFarAboveTheCreditsCompletesInBothDirections) {
  // RDMA tests run under emulation, which is slow.
  const std::size_t count = GetParam() == NetType::tcp ? 40'000 : 3000;
  const Bytes contents = make_pattern(8);
  Bytes sinks(2 * count * 8);
  CompletionCounter gets;
  const Region server_region =
      require_value(server.worker().expose_read_only(contents, {.portal = portal}));
  const Region client_region =
      require_value(client.worker().expose_read_only(contents, {.portal = portal}));
  const auto post_gets = [&](Worker& worker, Nid peer, std::size_t first) {
    worker.post([&, peer, first] {
      for (std::size_t index = first; index < first + count; ++index) {
        worker.get({.peer = peer, .portal = portal}, std::span(sinks).subspan(index * 8, 8),
                   {.timeout = 100s}, gets.make_completion());
      }
    });
  };
  post_gets(client.worker_for(server_nid), server_nid, 0);
  post_gets(get_non_owner_worker(server, client_nid), client_nid, count);
  EXPECT_TRUE(gets.wait_for_total(2 * count));
  EXPECT_EQ(gets.failure_count, 0U);
  EXPECT_EQ(server.counters().dropped + client.counters().dropped, 0U);
  EXPECT_EQ(copy_slice(sinks, 0, 8), contents);
  EXPECT_TRUE(copy_slice(sinks, 0, sinks.size() - 8) == copy_slice(sinks, 8, sinks.size() - 8));
}

TEST_P(TransportWorkers, SlowHandlerOnOtherWorkerThrottlesSenderWithoutLoss) {
  constexpr std::size_t count = 6000;
  constexpr std::size_t max_queued_events = 4096;
  Worker& owner = get_non_owner_worker(server, client_nid);
  require_value(client.worker().ping(server_nid).wait());
  const std::uint64_t initial_count = server.counters().received;
  std::atomic<std::uint64_t> in_order_count{0};
  const Region region = require_value(owner.expose({}, {.portal = portal}, [&](const Event& event) {
    if (event.header_data == in_order_count) ++in_order_count;
  }));

  WorkerBlocker blocker(owner);
  CompletionCounter puts;
  for (std::uint64_t sequence = 0; sequence < count; ++sequence) {
    client.worker().put(make_remote(), {}, {.header_data = sequence}, puts.make_completion());
  }
  EXPECT_TRUE(
      wait_until([&] { return server.counters().received >= initial_count + max_queued_events; }));
  require_value(server.worker_for(client_nid).sleep(20ms).wait());
  EXPECT_EQ(server.counters().received, initial_count + max_queued_events);
  blocker.release();
  EXPECT_TRUE(puts.wait_for_total(count));
  EXPECT_TRUE(wait_until([&] { return in_order_count == count; }));
}

TEST_P(TransportWorkers, FailsPendingOperationsOnStop) {
  const Bytes data = make_pattern(max_payload_bytes);
  Bytes sink(8);
  std::vector<AsyncResult<>> results(20);
  for (std::size_t index = 0; index < results.size(); ++index) {
    Worker& worker = client.worker(index % 2);
    if (index % 4 < 2) {
      worker.put(make_remote(), data, {.ack = true}, results[index].make_completion());
    } else {
      worker.get(make_remote(), sink, {}, results[index].make_completion());
    }
  }
  AsyncResult<void> sleep;
  client.worker(1).sleep(1h, nullptr, sleep.make_completion());
  EXPECT_TRUE(wait_until([&] { return server.counters().dropped > 0; }));
  stop_node(client);
  for (AsyncResult<>& result : results) {
    ASSERT_TRUE(result.is_ready());
    EXPECT_TRUE(has_error(result.get(), Errc::stopped, to_string(server_nid)));
  }
  EXPECT_TRUE(has_error(sleep.get(), Errc::stopped));
}

TEST_P(TransportLifetime, CompletedPutIsDeliveredAfterSenderStops) {
  for (const std::size_t size : {std::size_t{8}, max_payload_bytes}) {
    Bytes memory(size);
    EventRecorder events;
    const Region region = expose(memory, {}, events.make_handler());
    const Bytes data = make_pattern(size);
    require_value(start_with_workers(allocate_nid()).worker().put(make_remote(), data).wait());
    EXPECT_EQ(events.wait_for_events(1)[0].error, nullptr);
    EXPECT_TRUE(memory == data);
  }
}

TEST_P(TransportWorkers, PeerRestartFailsPendingOperationsAndReconnects) {
  AsyncResult put;
  get_non_owner_worker(client, server_nid)
      .put(make_remote(), {}, {.ack = true, .timeout = 1h}, put.make_completion());
  EXPECT_TRUE(wait_for_drop_count(1));
  stop_node(server);
  EXPECT_TRUE(has_error(put.get(), Errc::connection_lost, "may have arrived"));

  server = start_with_workers(server_nid);
  EXPECT_TRUE(wait_until([&] { return client.worker().ping(server_nid).wait().has_value(); }));
  require_value(server.worker().ping(client_nid).wait());
}

INSTANTIATE_TEST_SUITE_P(, TransportLifetime, make_transport_values(), get_transport_name);
INSTANTIATE_TEST_SUITE_P(, TransportWorkers, make_transport_values(), get_transport_name);

}  // namespace
}  // namespace ulnet::test
