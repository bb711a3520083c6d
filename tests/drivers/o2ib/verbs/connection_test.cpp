// Tests device lookup, connection setup, forwarding and recovery from device faults.
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <cstdlib>
#include <format>
#include <ulnet/control.hpp>

#include "drivers/o2ib/negotiation.hpp"
#include "drivers/o2ib/verbs/fixture.hpp"
#include "drivers/o2ib/verbs/handles.hpp"
#include "drivers/o2ib/verbs/interceptor.hpp"
#include "wire/socket_address.hpp"

using ulnet::test::Interceptor;

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return Interceptor<rdma_bind_addr>::call("rdma_bind_addr", id, addr);
}
int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return Interceptor<rdma_get_cm_event>::call("rdma_get_cm_event", channel, event);
}
int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  return Interceptor<rdma_create_qp>::call("rdma_create_qp", id, pd, qp_init_attr);
}
ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  return Interceptor<ibv_create_cq>::call("ibv_create_cq", context, cqe, cq_context, channel,
                                          comp_vector);
}

namespace ulnet::test {
namespace {

Interceptor<rdma_get_cm_event> intercept_cm_events(std::function<void(rdma_cm_event&)> modify) {
  return Interceptor<rdma_get_cm_event>(
      [modify = std::move(modify)](auto real, rdma_event_channel* channel, rdma_cm_event** event) {
        const int result = real(channel, event);
        if (result == 0) modify(**event);
        return result;
      });
}

class Connecting : public RdmaDeviceFixture {
 protected:
  [[nodiscard]] Result<PeerInfo> ping() const {
    return get_client().worker().ping(remote.peer.nid).wait();
  }
};

TEST_P(Connecting, RetriesWithLowerQueueDepth) {
  client_config.o2ib.queue_depth = 64;
  server_config.o2ib.max_queue_depth = 16;
  std::promise<std::string> warning;
  server_config.log = [&](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) warning.set_value(std::string(line));
  };
  start_nodes();
  require_value(ping());
  EXPECT_THAT(warning.get_future().get(), testing::ContainsRegex("depth 64.*depth 16"));
  stop_nodes();
}

TEST_P(Connecting, MultipleAndSimultaneousConnectionsCarryTraffic) {
  server_config.o2ib.connections_per_peer = client_config.o2ib.connections_per_peer = 4;
  start_nodes();
  Bytes memory(20'000);
  const Bytes data = make_pattern(memory.size());
  const Region region = expose(memory);
  AsyncResult<PeerInfo> ping_result;
  get_server().worker().ping(client_config.nids[0], {}, ping_result.make_completion());
  std::vector<Bytes> copies(16, Bytes(memory.size()));
  require_value(put(data));
  require_value(ping_result.get());
  CompletionCounter counter;
  for (Bytes& copy : copies) get_client().worker().get(remote, copy, {}, counter.make_completion());
  ASSERT_TRUE(counter.wait_for_total(copies.size()));
  EXPECT_THAT(copies, testing::Each(data));
  // Each connection registers its buffers once.
  EXPECT_GE(get_client().counters().registrations, 4U);
}

TEST_P(Connecting, DistinguishesNoListenerFromWrongNid) {
  client_config.nids.push_back(allocate_nid(1));
  start_nodes();
  Worker& worker = get_client().worker();
  EXPECT_TRUE(has_error(worker.ping(allocate_nid()).wait(), Errc::no_listener, "RDMA port"));
  const Nid other_net(client_config.nids[1].net(), remote.peer.nid.address()[0]);
  EXPECT_TRUE(has_error(worker.ping(other_net).wait(), Errc::wrong_nid));
}

TEST_P(Connecting, DisconnectsStalledPeer) {
  client_config.o2ib.timeout = 1s;
  start_nodes();
  ASSERT_TRUE(wait_until([&] { return ping().has_value(); }));
  const WorkerBlocker blocker(get_server().worker());
  const Bytes data(5000);
  EXPECT_TRUE(has_error(put(data), Errc::timed_out, "no PUT_ACK for 1 s"));
}

TEST_P(Connecting, ReportsAddressWhenCmAttachesNoDevice) {
  const std::string address = address_to_string(client_config.nids[0]) + " on ";
  {
    const Interceptor<rdma_bind_addr> bind_interceptor(
        [](auto real, rdma_cm_id* id, sockaddr* local_address) {
          const int result = real(id, local_address);
          id->verbs = nullptr;
          return result;
        });
    const auto node = Node::start(client_config);
    EXPECT_TRUE(has_error(node, Errc::system, "no RDMA device for " + address));
    EXPECT_TRUE(
        has_error(node, Errc::system, "rdma_bind_addr succeeded without attaching a device"));
  }
  start_nodes();
  {
    const auto event_interceptor = intercept_cm_events([](rdma_cm_event& event) {
      if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) event.id->verbs = nullptr;
    });
    const auto ping_result = ping();
    EXPECT_TRUE(has_error(ping_result, Errc::system, "no RDMA device for " + address));
    EXPECT_TRUE(has_error(ping_result, Errc::system, "rdma_resolve_addr succeeded without"));
  }
  EXPECT_TRUE(ping());
}

/// Soft-RoCE's queues use kernel memory, while an adapter's count against RLIMIT_MEMLOCK.
TEST_P(Connecting, RetriesQueuePairCreationOnEnomem) {
  int remaining_failures = 20;
  const Interceptor<rdma_create_qp> create_interceptor(
      [&remaining_failures](auto real, auto... arguments) {
        errno = ENOMEM;
        return remaining_failures-- > 0 ? -1 : real(arguments...);
      });
  start_nodes();
  require_value(ping());
}

/// The hns provider lowers an excessive inline size, where others reject it.
TEST_P(Connecting, AcceptsReducedInlineDataSize) {
  const Interceptor<rdma_create_qp> create_interceptor(
      [](auto real, auto id, auto domain, auto attributes) {
        attributes->cap.max_inline_data = 32;
        return real(id, domain, attributes);
      });
  start_nodes();
  require_value(ping());
}

TEST_P(Connecting, AssignsCompletionVectorsRoundRobin) {
  client_config.workers = 3;
  start_nodes();
  std::vector<int> vectors;
  const Interceptor<ibv_create_cq> create_interceptor(
      [&vectors](auto real, ibv_context* device, int size, void* owner, auto channel, int vector) {
        vectors.push_back(vector);
        return real(device, size, owner, channel, 0);
      });
  const o2ib::Handle<ibv_context*, rdma_free_devices> devices(rdma_get_devices(nullptr));
  std::vector<std::pair<ibv_context*, int>> counts;
  for (ibv_context** device = devices.get(); *device != nullptr; ++device) {
    counts.emplace_back(*device, std::exchange((*device)->num_comp_vectors, 2));
  }
  std::vector<int> expected;
  for (std::size_t count = 0; count < client_config.workers; ++count) {
    const Nid peer = allocate_nid();
    const Node other = start_node(make_test_config(peer));
    require_value(get_client().worker().ping(peer).wait());
    expected.insert(expected.end(),
                    {static_cast<int>(get_client().worker_for(peer).index() % 2), 0});
  }
  for (const auto& [device, count] : counts) device->num_comp_vectors = count;
  EXPECT_EQ(vectors, expected);
  EXPECT_THAT(vectors, testing::Contains(1));
}

TEST_P(Connecting, NeverRejectsAcceptedRequest) {
  start_nodes();
  const o2ib::Handle<rdma_event_channel, rdma_destroy_event_channel> channel(
      rdma_create_event_channel());
  const auto read_next_event = [&](int milliseconds = 30'000) -> std::string {
    pollfd ready{.fd = channel->fd, .events = POLLIN};
    rdma_cm_event* event = nullptr;
    if (poll(&ready, 1, milliseconds) != 1 || rdma_get_cm_event(channel.get(), &event) != 0) {
      return "none";
    }
    const rdma_cm_event_type type = event->event;
    rdma_ack_cm_event(event);
    return rdma_event_str(type);
  };
  rdma_cm_id* id = nullptr;
  ASSERT_EQ(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP), 0);
  const o2ib::CmId active_id(id);
  const Nid local_address = allocate_nid();
  rdma_resolve_addr(id, wire::SocketAddress(local_address, 0).get(),
                    wire::SocketAddress(remote.peer.nid, server_config.o2ib.port).get(), 5000);
  ASSERT_EQ(read_next_event(), "RDMA_CM_EVENT_ADDR_RESOLVED");
  rdma_resolve_route(id, 5000);
  ASSERT_EQ(read_next_event(), "RDMA_CM_EVENT_ROUTE_RESOLVED");

  // Without a queue pair, librdmacm does not perform the last step of the handshake.
  const auto bytes = o2ib::encode_private_data(
      o2ib::Type::connect_request,
      {.local = {.packed_nid = wire::pack_nid(local_address), .incarnation = 1},
       .peer = {.packed_nid = wire::pack_nid(remote.peer.nid)},
       .parameters = {.queue_depth = 8, .max_fragment_count = 256}});
  rdma_conn_param request{.private_data = bytes.data(),
                          .private_data_len = static_cast<std::uint8_t>(bytes.size()),
                          .qp_num = 0xfffff0};
  rdma_connect(id, &request);
  ASSERT_EQ(read_next_event(), "RDMA_CM_EVENT_CONNECT_RESPONSE");
  stop_nodes();
  EXPECT_NE(read_next_event(500), "RDMA_CM_EVENT_REJECTED");
}

TEST_P(Connecting, ReportsPortInUse) {
  start_nodes();
  const Nid same_address({.type = NetType::o2ib, .number = 5}, remote.peer.nid.address()[0]);
  EXPECT_TRUE(
      has_error(Node::start(make_test_config(same_address)), Errc::nid_in_use, "another program"));
}

INSTANTIATE_RDMA_SUITE(Connecting);

using Rails = RdmaDeviceFixture;

TEST_P(Rails, RemovesAndAddsInterfaceUnderLoadWithoutLoss) {
  server_config.nids.push_back(allocate_nid(1));
  client_config.nids.push_back(allocate_nid(1));
  start_nodes();
  const Nid second = server_config.nids[1];
  const auto wait_for_traffic = [&] {
    return wait_until([&, target_count = get_server().counters(second).received + 10] {
      return get_server().counters(second).received >= target_count;
    });
  };
  const Bytes data = make_pattern(20'000);
  Bytes memory(data.size());
  const Region region = expose(memory);
  Worker& worker = get_client().worker();
  const LoadGenerator writes(worker, 4, [&](std::size_t slot, Completion<Transferred> on_complete) {
    worker.put(remote, std::span(data).first(slot * 5000), {.ack = true}, std::move(on_complete));
  });
  ASSERT_TRUE(wait_for_traffic());

  require_value(remove_interface(get_server(), second));
  EXPECT_TRUE(writes.wait_for_successes(10));
  // The port is now free for another node, and then for this node again.
  start_node(make_test_config(second));
  require_value(add_interface(get_server(), second));
  EXPECT_TRUE(wait_for_traffic());
  EXPECT_EQ(writes.failure_count, 0U);
}

/// Resets the server's queue pairs, so that its device silently drops their packets, and suppresses
/// the CM events of that rail.
TEST_P(Rails, FailsOverFromSilentlyFailedRail) {
  server_config.nids.push_back(allocate_nid(1));
  client_config.nids.push_back(allocate_nid(1));
  remote.allow_duplicates = true;
  const Nid failing_nid = server_config.nids[1];
  const auto is_failing_address = [&failing_nid](const sockaddr* address) {
    return address->sa_family == AF_INET &&
           wire::SocketAddress(*address).to_nid(failing_nid.net()) == failing_nid;
  };
  std::mutex mutex;
  std::vector<rdma_cm_id*> passive_ids;
  const Interceptor<rdma_create_qp> create_interceptor(
      [&](auto real, rdma_cm_id* id, auto... arguments) {
        // An ACK timeout of about 0.25 s per retry keeps the test short.
        if (std::uint8_t timeout_exponent = 16; is_failing_address(rdma_get_peer_addr(id))) {
          rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout_exponent,
                          sizeof timeout_exponent);
        }
        const std::lock_guard lock(mutex);
        if (is_failing_address(rdma_get_local_addr(id))) passive_ids.push_back(id);
        return real(id, arguments...);
      });
  start_nodes();
  Bytes memory(64);
  const Region region = expose(memory);
  std::vector<Bytes> copies(4, memory);
  Worker& worker = get_client().worker();
  const LoadGenerator reads(worker, copies.size(),
                            [&](std::size_t slot, Completion<Transferred> on_complete) {
                              worker.get(remote, copies[slot], {}, std::move(on_complete));
                            });
  ASSERT_TRUE(wait_until([&] { return get_server().counters(failing_nid).received > 10; }));

  const auto event_filter = intercept_cm_events([&](rdma_cm_event& event) {
    if (event.event != RDMA_CM_EVENT_CONNECT_REQUEST &&
        (is_failing_address(rdma_get_peer_addr(event.id)) ||
         is_failing_address(rdma_get_local_addr(event.id)))) {
      event.event = RDMA_CM_EVENT_TIMEWAIT_EXIT;
    }
  });
  get_server().worker().call([&] {
    const std::lock_guard lock(mutex);
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RESET};
    for (const rdma_cm_id* id : passive_ids) ibv_modify_qp(id->qp, &attributes, IBV_QP_STATE);
  });
  EXPECT_TRUE(wait_until([&] {
    return std::ranges::any_of(get_client().rails(), [&](const RailStatus& rail) {
      return rail.peer == failing_nid && rail.state == State::down &&
             rail.why.contains("stopped responding");
    });
  }));
  EXPECT_TRUE(reads.wait_for_successes(100));
  EXPECT_EQ(reads.failure_count, 0U);
}

TEST_P(Rails, RouterForwardsBetweenTcpAndRdmaInBothDirections) {
  Config router_config = make_test_config(test::allocate_nid());
  router_config.nids.push_back(allocate_nid());
  router_config.routing = true;
  // Few enough that messages wait for a buffer.
  router_config.router.large_buffers = 2;
  const Node router = start_node(router_config);
  client_config = make_test_config(test::allocate_nid());
  client_config.routes = {{.net = router_config.nids[1].net(), .gateway = router_config.nids[0]}};
  server_config.routes = {{.net = router_config.nids[0].net(), .gateway = router_config.nids[1]}};
  start_nodes();

  for (const auto& [source, target] :
       {std::pair(&get_client(), &get_server()), {&get_server(), &get_client()}}) {
    remote.peer = target->nids()[0];
    for (const std::size_t size : {0UL, 3976UL, 3977UL, 50'000UL, mebibyte}) {
      const Bytes data = make_pattern(size, size);
      Bytes memory(size);
      const Region region =
          require_value(target->worker().expose(memory, {.portal = portal, .allow = put_and_get}));
      require_value(source->worker().put(remote, data, {.ack = true}).wait());
      std::vector<Bytes> copies(size < mebibyte ? 6 : 1, Bytes(size));
      CompletionCounter counter;
      for (Bytes& copy : copies) source->worker().get(remote, copy, {}, counter.make_completion());
      ASSERT_TRUE(counter.wait_for_total(copies.size()));
      EXPECT_EQ(counter.failure_count, 0U);
      for (const Bytes& copy : copies) EXPECT_TRUE(copy == data) << size;
    }
  }
  // The router counts a message at its send completion, which can follow the delivery.
  EXPECT_TRUE(wait_until([&] { return router.counters().routed_bytes > 4 * mebibyte; }));
  EXPECT_EQ(router.counters().dropped, 0U);
}

INSTANTIATE_RDMA_SUITE(Rails);

/// These tests require and modify the interfaces that in_guest.py creates.
class InGuest : public RdmaDeviceFixture {
 protected:
  void SetUp() override {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread modifies the environment.
    if (std::getenv("ULNET_TEST_GUEST") == nullptr) {
      GTEST_SKIP() << "ULNET_TEST_GUEST is not set: this test needs a dedicated guest";
    }
    RdmaDeviceFixture::SetUp();
  }

  static void run_shell(const std::string& command) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe,bugprone-command-processor)
    ASSERT_EQ(std::system(command.c_str()), 0) << command;
  }
  /// Runs `ip address SUBCOMMAND` for the addresses of both nodes.
  void change_addresses(std::string_view subcommand, std::string_view interface) const {
    for (const Config* config : {&server_config, &client_config}) {
      run_shell(std::format("ip address {} {}/32 dev {}", subcommand,
                            address_to_string(config->nids[0]), interface));
    }
  }

  [[nodiscard]] bool wait_for_interface_state(State state) const {
    return wait_until([&] {
      return get_server().interfaces().back().state == state &&
             get_client().interfaces().back().state == state;
    });
  }

  /// Injects and clears a fault while two workers send small and large messages.
  void expect_recovery(const std::function<void()>& inject_fault,
                       const std::function<void()>& clear_fault) {
    server_config.workers = client_config.workers = 2;
    start_nodes();
    const Bytes data = make_pattern(100'000);
    Bytes memory = data;
    const Region region = expose(memory);
    std::vector<Bytes> copies(4, Bytes(data.size()));
    Worker& worker = get_client().worker();
    const LoadGenerator reads(
        worker, copies.size(), [&](std::size_t slot, Completion<Transferred> on_complete) {
          std::ranges::fill(std::span(copies[slot]).last(100), std::byte{});
          worker.get(
              remote, copies[slot], {},
              [&, slot, on_complete = std::move(on_complete)](Result<Transferred> result) mutable {
                EXPECT_TRUE(!result || std::memcmp(copies[slot].data(), data.data(), 100'000) == 0);
                EXPECT_TRUE(result || result.error().code != Errc::timed_out) << result.error();
                on_complete(std::move(result));
              });
        });
    const LoadGenerator writes(
        get_client().worker(1), 4, [&](std::size_t slot, Completion<Transferred> on_complete) {
          get_client().worker(1).put(remote, std::span(data).first(slot * 30'000), {.ack = true},
                                     std::move(on_complete));
        });
    ASSERT_TRUE(reads.wait_for_successes(4));

    inject_fault();
    EXPECT_TRUE(wait_for_interface_state(State::down));
    EXPECT_TRUE(wait_until([&] { return reads.failure_count >= 4 && writes.failure_count >= 4; }));
    clear_fault();
    EXPECT_TRUE(wait_for_interface_state(State::up));
    EXPECT_TRUE(reads.wait_for_successes(8));
    EXPECT_TRUE(writes.wait_for_successes(8));
  }
};

TEST_P(InGuest, ReportsCauseOfStartFailure) {
  const auto try_start = [](std::string_view text) {
    return Node::start(make_test_config(parse_nid(text)));
  };
  EXPECT_TRUE(has_error(try_start("203.0.113.2@o2ib"), Errc::system,
                        "no RDMA device for 203.0.113.2 on plain"));
  // On lo, the real rdma_bind_addr() succeeds without attaching a device.
  EXPECT_TRUE(has_error(try_start("127.0.0.1@o2ib"), Errc::system,
                        "127.0.0.1 on lo (rdma_bind_addr succeeded without attaching a device)"));
  EXPECT_TRUE(
      has_error(try_start("203.0.113.9@o2ib"), Errc::system, "no interface of this host has"));
  EXPECT_TRUE(has_error(try_start("2001:db8:1::2@o2ib"), Errc::invalid_argument, "IPv4"));
}

TEST_P(InGuest, StartsWhilePortIsDown) {
  run_shell("ip link set rail0 carrier off");
  start_nodes();
  EXPECT_TRUE(wait_for_interface_state(State::down));
  run_shell("ip link set rail0 carrier on");
  EXPECT_TRUE(wait_for_interface_state(State::up));
  require_value(get_client().worker().ping(remote.peer.nid).wait());
}

TEST_P(InGuest, RecoversFromDeviceRemoval) {
  // The deletion returns only after this process has closed the device.
  expect_recovery([] { run_shell("rdma link delete rxe0"); },
                  [] { run_shell("rdma link add rxe0 type rxe netdev rail0"); });
}

TEST_P(InGuest, RecoversFromAddressMoveToOtherDevice) {
  expect_recovery([this] { change_addresses("delete", "rail0"); },
                  [this] { change_addresses("add", "rail1"); });

  // Moves the address back without a gap, so that only the device changes. rail1 going down must
  // then have no effect.
  Bytes memory(8);
  const Region region = expose(memory);
  change_addresses("add", "rail0");
  change_addresses("delete", "rail1");
  run_shell("ip link set rail1 down");
  EXPECT_TRUE(wait_until([&] { return put(memory).has_value(); }));
  run_shell("ip link set rail1 up");
}

TEST_P(InGuest, RecoversFromPortDown) {
  expect_recovery([] { run_shell("ip link set rail0 carrier off"); },
                  [] { run_shell("ip link set rail0 carrier on"); });
}

INSTANTIATE_RDMA_SUITE(InGuest);

}  // namespace
}  // namespace ulnet::test
