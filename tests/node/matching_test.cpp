// Tests of message matching and payload placement, through the public API.
#include <array>

#include "node/fixture.hpp"

namespace ulnet::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using TransportMatching = TwoNodes;

TEST_P(TransportMatching, AnEventDescribesItsMessage) {
  Bytes memory(100);
  EventRecorder events;
  const Region region =
      expose(memory, {.match_bits = 7, .allow = put_and_get}, events.make_handler());
  const Bytes data = make_pattern(10);
  require_value(
      client.worker().put(make_remote(7, 20), data, {.ack = true, .header_data = 42}).wait());
  ASSERT_EQ(events.get_events().size(), 1U) << "the handler runs before the ACK is sent";
  EXPECT_EQ(get_bytes(make_remote(7, 22), 5), copy_slice(data, 2, 5));

  const std::vector<Event> recorded_events = events.wait_for_events(2);
  EXPECT_EQ(recorded_events[0].kind, Access::put);
  EXPECT_EQ(recorded_events[0].initiator, ProcessId(client_nid));
  EXPECT_EQ(recorded_events[0].source, client_nid);
  EXPECT_EQ(recorded_events[0].destination, server_nid);
  EXPECT_EQ(recorded_events[0].match_bits, 7U);
  EXPECT_EQ(recorded_events[0].header_data, 42U);
  EXPECT_EQ(recorded_events[0].offset, 20U);
  EXPECT_EQ(recorded_events[0].size_bytes, 10U);
  EXPECT_EQ(recorded_events[0].error, nullptr);
  EXPECT_FALSE(recorded_events[0].unlinked);
  EXPECT_EQ(recorded_events[1].kind, Access::get);
  EXPECT_EQ(recorded_events[1].offset, 22U);
}

TEST_P(TransportMatching, MatchBitsMustEqualExceptIgnoreBits) {
  Bytes memory(8);
  const Region region = expose(memory, {.match_bits = 0x1200, .ignore_bits = 0xff});
  EXPECT_EQ(put_with_ack(make_remote(0x12ab), make_pattern(8)), 8U);
  EXPECT_TRUE(is_put_dropped(make_remote(0x1300), make_pattern(8)));
  EXPECT_TRUE(is_put_dropped({.peer = server_nid, .portal = portal + 1, .match_bits = 0x1200}, {}));
}

TEST_P(TransportMatching, ARegionForOneSourceRefusesOthers) {
  Bytes memory(8);
  const Region other_node = expose(memory, {.from = allocate_nid()});
  const Region other_process = expose(memory, {.from = {client_nid, 7}});
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(8)));
  const Region client_region = expose(memory, {.from = client_nid});
  EXPECT_EQ(put_with_ack(make_remote(), make_pattern(8)), 8U);
}

TEST_P(TransportMatching, RegionEnforcesAccessFlags) {
  Bytes writable_memory(8);
  const Bytes contents = make_pattern(8, 1);
  const Region writable = expose(writable_memory, {.match_bits = 1});
  const Region readable = require_value(server.worker().expose_read_only(
      contents, {.portal = portal, .match_bits = 2, .allow = put_and_get}));
  EXPECT_TRUE(is_get_dropped(make_remote(1), 8));
  EXPECT_TRUE(is_put_dropped(make_remote(2), make_pattern(8)));
  EXPECT_EQ(get_bytes(make_remote(2), 8), make_pattern(8, 1));
}

TEST_P(TransportMatching, RegionsAreTriedInOrder) {
  std::array<Bytes, 3> memory{Bytes(4), Bytes(4), Bytes(4)};
  const Region second = expose(memory[1], {.ignore_bits = 1, .threshold = 1});
  const Region third = expose(memory[2], {.threshold = 1});
  const Region first =
      expose(memory[0], {.from = client_nid, .threshold = 1, .position = Position::front});
  for (std::size_t index = 0; index < memory.size(); ++index) {
    EXPECT_EQ(put_with_ack(make_remote(), make_pattern(4, index)), 4U);
    EXPECT_EQ(memory[index], make_pattern(4, index));
  }
}

TEST_P(TransportMatching, RegionUnlinksAtThreshold) {
  Bytes memory(4);
  EventRecorder events;
  Region region = expose(memory, {.threshold = 2}, events.make_handler());
  EXPECT_EQ(
      put_with_ack(make_remote(), make_pattern(4)) + put_with_ack(make_remote(), make_pattern(4)),
      8U);
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(4)));
  EXPECT_THAT(events.get_events(),
              ElementsAre(Field(&Event::unlinked, false), Field(&Event::unlinked, true)));
  EXPECT_EQ(region.unlink(), 0U);
}

TEST_P(TransportMatching, AppendRegionUnlinksWhenLessThanMaxSizeRemains) {
  Bytes memory(20);
  EventRecorder events;
  const Region region =
      expose(memory, {.placement = Placement::append, .max_size = 8}, events.make_handler());
  EXPECT_EQ(put_with_ack(make_remote(0, 11), make_pattern(7, 1)), 7U);
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(9)));
  EXPECT_EQ(put_with_ack(make_remote(0, 11), make_pattern(6, 2)), 6U);
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(1)));
  EXPECT_EQ(copy_slice(memory, 0, 7), make_pattern(7, 1));
  EXPECT_EQ(copy_slice(memory, 7, 6), make_pattern(6, 2));
  EXPECT_TRUE(events.get_events().at(1).unlinked);
}

TEST_P(TransportMatching, OversizedMessageIsDroppedEvenIfLaterRegionFits) {
  Bytes small(4);
  Bytes large(64);
  const Region first = expose(small, {.allow = put_and_get});
  const Region second = expose(large, {.allow = put_and_get});
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(5)));
  EXPECT_TRUE(is_put_dropped(make_remote(0, 5), {}));
  EXPECT_TRUE(is_get_dropped(make_remote(0, 1), 4));
  EXPECT_EQ(large, Bytes(64));
}

TEST_P(TransportMatching, TruncationIsReportedAtBothEnds) {
  Bytes memory(100'000);
  EventRecorder events;
  const Region region =
      expose(memory, {.allow = put_and_get, .truncate = true}, events.make_handler());
  const Bytes data = make_pattern(300'000);
  EXPECT_EQ(put_with_ack(make_remote(0, 10), data), 99'990U);
  EXPECT_EQ(events.get_events().at(0).requested_bytes, data.size());
  EXPECT_EQ(get_bytes(make_remote(0, 10), data.size()), copy_slice(data, 0, 99'990));
  EXPECT_TRUE(is_put_dropped(make_remote(0, 100'001), make_pattern(1)));
}

TEST_P(TransportMatching, RegionMayDisableAcks) {
  Bytes memory(4);
  EventRecorder events;
  const Region no_ack_region =
      expose(memory, {.match_bits = 1, .acknowledge = false}, events.make_handler());
  const Region default_region = expose(memory);
  const Bytes data = make_pattern(4);
  AsyncResult put;
  client.worker().put(make_remote(1), data, {.ack = true}, put.make_completion());
  EXPECT_EQ(events.wait_for_events(1).size(), 1U);
  EXPECT_EQ(put_with_ack(make_remote(), data), 4U);
  EXPECT_FALSE(put.is_ready());
  stop_node(client);
  EXPECT_TRUE(has_error(put.get(), Errc::stopped, "may have arrived"));
}

TEST_P(TransportMatching, RoundTripsEverySize) {
  Bytes memory(max_payload_bytes);
  const Region region = expose(memory, {.allow = put_and_get});
  for (const std::size_t size : {0U, 1U, 63U, 1023U, 1024U, 3976U, 4096U, 4097U, 8192U, 8193U,
                                 32768U, 65537U, 1048575U, 1048576U}) {
    const Bytes data = make_pattern(size, size);
    EXPECT_EQ(put_with_ack(make_remote(), data), size);
    EXPECT_TRUE(get_bytes(make_remote(), size) == data) << size;
  }
}

/// Splits `bytes` into `count` pieces of unequal size, some of them empty.
std::vector<std::span<std::byte>> split_into_pieces(std::span<std::byte> bytes, std::size_t count) {
  std::vector<std::span<std::byte>> pieces;
  const std::size_t mean = bytes.size() / count;
  while (pieces.size() + 1 < count) {
    pieces.push_back(bytes.first(mean * (pieces.size() % 3)));
    bytes = bytes.subspan(pieces.back().size());
  }
  pieces.push_back(bytes);
  std::ranges::reverse(pieces);  // Prevents coalescing of consecutive pieces.
  return pieces;
}

Bytes join_pieces(const std::vector<std::span<std::byte>>& pieces) {
  Bytes bytes;
  for (const auto piece : pieces) bytes.append_range(piece);
  return bytes;
}

TEST_P(TransportMatching, ListsOfPiecesAreGatheredAndScattered) {
  for (const auto& [size, count] : {std::pair{100UL, 7UL}, {max_payload_bytes, max_pieces}}) {
    Bytes source = make_pattern(size);
    Bytes memory(size);
    Bytes sink(size);
    const auto source_pieces = split_into_pieces(source, count);
    const auto region_pieces = split_into_pieces(memory, count - 1);
    const auto sink_pieces = split_into_pieces(sink, count - 2);
    Region region = expose(region_pieces, {.allow = put_and_get});
    require_value(client.worker().put(make_remote(), source_pieces, {.ack = true}).wait());
    require_value(client.worker().get(make_remote(), sink_pieces).wait());
    region.unlink();
    EXPECT_TRUE(join_pieces(region_pieces) == join_pieces(source_pieces));
    EXPECT_TRUE(join_pieces(sink_pieces) == join_pieces(source_pieces));
  }
}

TEST_P(TransportMatching, ANodeReachesItselfByLoopbackAndByItsOwnNid) {
  Bytes memory(max_payload_bytes);
  EventRecorder events;
  const Region region = expose(memory, {.allow = put_and_get}, events.make_handler());
  for (const Nid& self : {Nid::loopback(), server_nid}) {
    const Bytes data = make_pattern(memory.size(), hash_value(self));
    Bytes read_back(data.size());
    const Remote remote{.peer = self, .portal = portal};
    require_value(server.worker().put(remote, data, {.ack = true}).wait());
    EXPECT_EQ(events.get_events().back().source, self);
    require_value(server.worker().get(remote, read_back).wait());
    EXPECT_TRUE(read_back == data);
    EXPECT_EQ(require_value(server.worker().ping(self).wait()).primary, server_nid);
  }
  EXPECT_EQ(server.counters(server_nid).sent, 0U);
}

TEST_P(TransportMatching, CountersCountMessagesAndPayloadBytes) {
  Bytes memory(100);
  const Region region = expose(memory, {.allow = put_and_get});
  EXPECT_EQ(put_with_ack(make_remote(), make_pattern(100)), 100U);
  EXPECT_EQ(get_bytes(make_remote(), 30).size(), 30U);
  EXPECT_TRUE(is_put_dropped(make_remote(1), make_pattern(7)));
  EXPECT_TRUE(wait_until([&] { return server.counters().sent + client.counters().sent == 5; }));

  const auto to_vector = [](const Counters& counters) {
    return std::vector{counters.sent,           counters.sent_bytes, counters.received,
                       counters.received_bytes, counters.dropped,    counters.dropped_bytes,
                       counters.errors};
  };
  using Numbers = std::vector<std::uint64_t>;
  EXPECT_EQ(to_vector(client.counters()), (Numbers{3, 107, 2, 30, 0, 0, 0}));
  EXPECT_EQ(to_vector(server.counters(server_nid)), (Numbers{2, 30, 2, 100, 1, 7, 0}));
  EXPECT_EQ(to_vector(server.counters(client_nid)), Numbers(7));
}

class TransportLazyPortal : public TwoNodes {
 protected:
  TransportLazyPortal() { require_value(server.set_lazy(portal, true)); }
  /// Small messages are ordered, so earlier ones have been received when the ping completes.
  void flush_messages() const { require_value(client.worker().ping(server_nid).wait()); }
};

TEST_P(TransportLazyPortal, SmallPutsWaitInOrderWithoutBlockingTheConnection) {
  const Bytes data = make_pattern(16);
  CompletionCounter puts;
  for (std::uint64_t sequence = 0; sequence < 50; ++sequence) {
    client.worker().put(make_remote(), data, {.ack = true, .header_data = sequence},
                        puts.make_completion());
  }
  flush_messages();
  EXPECT_EQ(puts.success_count + puts.failure_count, 0U);

  for (std::uint64_t sequence = 0; sequence < 50; ++sequence) {
    Bytes memory(16);
    EventRecorder events;
    const Region region = expose(memory, {.threshold = 1}, events.make_handler());
    EXPECT_EQ(events.wait_for_events(1)[0].header_data, sequence);
    EXPECT_EQ(memory, data);
  }
  EXPECT_TRUE(puts.wait_for_total(50));
  EXPECT_EQ(puts.failure_count, 0U);
}

TEST_P(TransportLazyPortal, ALargePutWaitsForARegionThatAcceptsIt) {
  flush_messages();
  const Bytes data = make_pattern(max_payload_bytes);
  Bytes memory(data.size());
  AsyncResult put;
  client.worker().put(make_remote(1), data, {.ack = true}, put.make_completion());
  const Region non_matching_region = expose(memory, {.match_bits = 2});
  require_value(client.worker().sleep(50ms).wait());
  EXPECT_FALSE(put.is_ready());
  Region region = expose(memory, {.match_bits = 1});
  EXPECT_EQ(require_value(put.get()).size_bytes, data.size());
  region.unlink();
  EXPECT_TRUE(memory == data);
}

TEST_P(TransportLazyPortal, AGetDoesNotWait) { EXPECT_TRUE(is_get_dropped(make_remote(), 8)); }

TEST_P(TransportLazyPortal, DisablingDropsDelayedMessages) {
  const Bytes data = make_pattern(8);
  require_value(client.worker().put(make_remote(), data).wait());
  flush_messages();
  EXPECT_EQ(server.counters().dropped, 0U);
  require_value(server.set_lazy(portal, false));
  EXPECT_TRUE(wait_for_drop_count(1));
}

TEST_P(TransportLazyPortal, DropsDelayedMessagesAfterTimeout) {
  stop_node(server);
  Config config = make_test_config(server_nid);
  config.timeout = 50ms;
  config.lazy_portals = {portal};
  server = start_node(config);
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(8)));
  EXPECT_TRUE(is_put_dropped(make_remote(), make_pattern(200'000)));

  Bytes memory(200'000);
  EventRecorder events;
  const Region region = expose(memory, {}, events.make_handler());
  flush_messages();
  EXPECT_THAT(events.get_events(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(, TransportLazyPortal, make_transport_values(), get_transport_name);
INSTANTIATE_TEST_SUITE_P(, TransportMatching, make_transport_values(), get_transport_name);

}  // namespace
}  // namespace ulnet::test
