// Clients and services on real nodes and threads. Tests that need long timeouts are in
// simulation/rpc_test.cpp.
#include <algorithm>
#include <cerrno>
#include <csignal>
#include <functional>
#include <future>
#include <latch>
#include <semaphore>
#include <stdexcept>
#include <ulnet/rpc.hpp>

#include "rpc/wire/connect.hpp"
#include "rpc/wire/message.hpp"
#include "support/nodes.hpp"

namespace ulnet::rpc {
namespace {

using namespace std::chrono_literals;
using namespace test;  // NOLINT(google-build-using-namespace)
using Buffer = std::vector<std::byte>;

constexpr Method<std::uint64_t, std::uint64_t> multiply_by_two{.opcode = 1};
constexpr Method<std::uint32_t, std::string> make_text{.opcode = 2};
constexpr Method<std::int32_t, Nothing> refuse_with{.opcode = 3};
constexpr Method<std::uint64_t, Nothing> fetch{.opcode = 4, .bulk = Bulk::to_client};
constexpr Method<std::uint64_t, Nothing> store{.opcode = 5, .bulk = Bulk::to_server};
constexpr Method<std::string_view, std::string> block_on_semaphore{.opcode = 6, .portal = 43};
constexpr Method<Nothing, Nothing> ignore_bulk{.opcode = 7, .bulk = Bulk::to_server};

Node start_node_with_workers(std::size_t worker_count) {
  Config config = make_test_config(allocate_nid());
  config.workers = worker_count;
  return start_node(config);
}

class Calls : public testing::Test {
 protected:
  void SetUp() override { start_service({}); }
  void TearDown() override { semaphore.release(1000); }

  void start_service(ServiceOptions options) {
    service.reset();
    service = std::make_unique<Service>(server, std::move(options));
    service->handle(multiply_by_two, [this](Call<std::uint64_t> call) {
      ++run_count;
      return 2 * call.request();
    });
    service->handle(make_text, [this](Call<std::uint32_t> call) {
      ++run_count;
      return std::string(call.request(), 'x');
    });
    service->handle(refuse_with, [this](Call<std::int32_t> call) -> Result<Nothing> {
      ++run_count;
      return refuse(call.request(), "not\ntoday, " + call.caller().target);
    });
    service->handle(fetch, std::bind_front(&Calls::push, this));
    service->handle_on_pool(store, [this](Call<std::uint64_t> call) {
      data.assign(call.request(), {});
      return call.pull(data).wait().transform([](Transferred /*size*/) { return Nothing{}; });
    });
    service->handle_on_pool(block_on_semaphore, [this](Call<std::string_view> call) {
      ++run_count;
      semaphore.acquire();
      return std::string(call.request());
    });
    service->handle(ignore_bulk, [](Call<Nothing> /*call*/) { return Nothing{}; });
    require_value(service->start());
  }

  Task<Result<Nothing>> push(Call<std::uint64_t> call) {
    const auto result = co_await call.push(std::span(data).first(call.request()));
    co_return result.transform([](Transferred /*size*/) { return Nothing{}; });
  }

  template <class T>
  static auto make_promise_completion(std::promise<Result<T>>& promise) {
    return [&promise](Result<T> result) { promise.set_value(std::move(result)); };
  }

  Node server = start_node_with_workers(2);
  Node client_node = start_node_with_workers(2);
  std::atomic<std::size_t> run_count{0};
  std::counting_semaphore<> semaphore{0};
  Buffer data;
  std::unique_ptr<Service> service;
  Client client{client_node.worker(1), {.nids = server.nids(), .target = "store"}};
};

Task<std::uint64_t> sum_doubled_values(Client& client) {
  std::array<Result<std::uint64_t>, 2> results;
  RequestSet set;
  client.call(multiply_by_two, 1, {}, set.add(results[0]));
  client.call(multiply_by_two, 2, {}, set.add(results[1]));
  co_await set;
  co_return require_value(results[0]) + require_value(results[1]) +
      require_value(co_await client.call(multiply_by_two, 3));
}

TEST_F(Calls, SupportBlockingCoroutineAndCallbackForms) {
  EXPECT_EQ(require_value(client.call(multiply_by_two, 21).wait()), 42U);
  EXPECT_EQ(client_node.worker(1).run(sum_doubled_values(client)), 12U);
  EXPECT_EQ(client_node.worker(0).run(sum_doubled_values(client)), 12U);
  EXPECT_TRUE(client.call(ping, {}).wait());
  EXPECT_EQ(require_value(client.connect().wait()).nid, server.nids().front());
}

TEST_F(Calls, MatchRepliesWhenCallsExceedMaxInFlight) {
  std::vector<Result<std::uint64_t>> replies(5000);
  RequestSet set;
  for (std::size_t index = 0; index < replies.size(); ++index) {
    client.call(multiply_by_two, index, {}, set.add(replies[index]));
  }
  set.wait();
  for (std::size_t index = 0; index < replies.size(); ++index) {
    ASSERT_EQ(require_value(replies[index]), 2 * index);
  }
  EXPECT_EQ(run_count, replies.size());
}

TEST_F(Calls, ResendAfterTruncatedReplyWithoutRerunningHandler) {
  EXPECT_EQ(require_value(client.call(make_text, 500'000).wait()).size(), 500'000U);
  EXPECT_EQ(run_count, 1U);
  EXPECT_TRUE(
      has_error(client.call(make_text, 1U << 20U).wait(), Errc::remote, "larger than 1 MiB"));
}

TEST_F(Calls, ErrorRepliesCarryErrnoAndMessage) {
  const auto result = client.call(refuse_with, ENOENT).wait();
  ASSERT_TRUE(has_error(result, Errc::remote, "not?today, store"));
  EXPECT_EQ(result.error().remote_errno, ENOENT);
  EXPECT_EQ(result.error().peer, server.nids().front());
  // ENOTCONN would tell the client that the handler did not run, so it becomes EIO.
  EXPECT_EQ(client.call(refuse_with, ENOTCONN).wait().error().remote_errno, EIO);
  EXPECT_EQ(run_count, 2U);
}

TEST_F(Calls, ReportMismatchedMethodDeclarations) {
  const auto call = [this](Method<Nothing, std::uint64_t> method) {
    return client.call(method, {}).wait();
  };
  EXPECT_TRUE(has_error(call({.opcode = 99}), Errc::remote, "no method with opcode 99"));
  EXPECT_TRUE(has_error(call({.opcode = 1, .version = 2}), Errc::remote, "version 0 of opcode 1"));
  EXPECT_TRUE(
      has_error(call({.opcode = 1}), Errc::remote, "buffer 1 of the message, with 0 bytes"));
  EXPECT_TRUE(has_error(call({.opcode = 7}), Errc::remote, "has no bulk match bits"));
  EXPECT_TRUE(has_error(call({.opcode = 400}), Errc::protocol, "buffer 1 of the message"));
  EXPECT_EQ(run_count, 0U);
}

TEST_F(Calls, ClientAndServiceRejectOversizedRequests) {
  EXPECT_TRUE(has_error(client.call(block_on_semaphore, std::string(70'000, 'x')).wait(),
                        Errc::invalid_argument, "send the data as bulk"));
  start_service({.protocol = {.max_request_bytes = 1024}});
  EXPECT_TRUE(has_error(client.call(block_on_semaphore, std::string(2000, 'x')).wait(),
                        Errc::remote, "1024 bytes"));
}

TEST_F(Calls, TransferBulkInBothDirectionsUpTo64MiB) {
  const Buffer pattern = make_pattern(max_payload_bytes + 13);
  for (const std::size_t size :
       {0UL, 1UL, max_payload_bytes, (3 * max_payload_bytes) + 5, max_bulk_bytes}) {
    Buffer sent(size);
    for (std::size_t offset = 0; offset < size; offset += pattern.size()) {
      std::memcpy(&sent[offset], pattern.data(), std::min(pattern.size(), size - offset));
    }
    Buffer received(size);
    std::size_t transferred_bytes = 0;
    require_value(client.call(store, size, {.bulk_out = sent}).wait());
    require_value(
        client.call(fetch, size, {.bulk_in = received, .bulk_bytes = &transferred_bytes}).wait());
    EXPECT_EQ(transferred_bytes, size);
    EXPECT_TRUE(size == 0 || std::memcmp(received.data(), sent.data(), size) == 0) << size;
  }
}

TEST_F(Calls, AcceptShortBulkAndRejectOverflow) {
  data = make_pattern(2 * max_payload_bytes);
  Buffer destination(3 * max_payload_bytes);
  std::size_t transferred_bytes = 0;
  require_value(
      client.call(fetch, 100, {.bulk_in = destination, .bulk_bytes = &transferred_bytes}).wait());
  EXPECT_EQ(transferred_bytes, 100U);
  require_value(
      client.call(ignore_bulk, {}, {.bulk_out = destination, .bulk_bytes = &transferred_bytes})
          .wait());
  EXPECT_EQ(transferred_bytes, 0U);

  const std::span small_buffer = std::span(destination).subspan(200, 10);
  EXPECT_TRUE(has_error(client.call(fetch, 11, {.bulk_in = small_buffer}).wait(), Errc::protocol,
                        "10 bytes"));
  EXPECT_EQ(destination[210], std::byte{});
  EXPECT_TRUE(has_error(client.call(fetch, data.size(), {.bulk_in = small_buffer}).wait(),
                        Errc::remote, "do not fit"));
  EXPECT_TRUE(has_error(client.call(multiply_by_two, 1, {.bulk_in = destination}).wait(),
                        Errc::invalid_argument));
  destination.resize(max_bulk_bytes + 1);
  EXPECT_TRUE(has_error(client.call(fetch, 1, {.bulk_in = destination}).wait(),
                        Errc::invalid_argument, "64 MiB"));
}

TEST_F(Calls, BlockedHandlerDelaysNoOtherCallAndIsCancellable) {
  std::stop_source stop;
  const std::stop_token token = stop.get_token();
  std::promise<Result<std::string>> cancelled_call;
  client.call(block_on_semaphore, "a", {.stop = &token}, make_promise_completion(cancelled_call));
  ASSERT_TRUE(wait_until([&] { return run_count == 1; }));
  EXPECT_EQ(require_value(client.call(multiply_by_two, 4).wait()), 8U);
  stop.request_stop();
  const auto result = cancelled_call.get_future().get();
  ASSERT_TRUE(has_error(result, Errc::cancelled));
  EXPECT_TRUE(result.error().may_have_arrived);
  EXPECT_FALSE(client.call(multiply_by_two, 1, {.stop = &token}).wait().error().may_have_arrived);
  EXPECT_TRUE(
      has_error(client.call(block_on_semaphore, "b", {.timeout = 20ms}).wait(), Errc::timed_out));
  semaphore.release(3);
  EXPECT_EQ(require_value(client.call(block_on_semaphore, "c").wait()), "c");
}

TEST_F(Calls, BatchedRequestsRunOnSeparatePoolThreads) {
  start_service({.pool_threads = 6});
  std::array<Result<std::string>, 7> replies;
  RequestSet set;
  client_node.worker(1).call([&] {
    for (Result<std::string>& reply : replies) {
      client.call(block_on_semaphore, "a", {}, set.add(reply));
    }
  });
  EXPECT_TRUE(wait_until([&] { return run_count == 6; }));
  semaphore.release(7);
  set.wait();
  EXPECT_EQ(run_count, 7U);
}

TEST_F(Calls, RetryWhenServiceReachesMaxRunning) {
  start_service({.pool_threads = 8, .max_running = 2});
  std::array<Result<std::string>, 8> replies;
  RequestSet set;
  for (std::size_t index = 0; index < replies.size(); ++index) {
    client.call(block_on_semaphore, std::to_string(index), {}, set.add(replies[index]));
  }
  EXPECT_TRUE(wait_until([&] { return run_count == 2 && server.counters().received > 20; }));
  EXPECT_EQ(run_count, 2U);
  semaphore.release(8);
  set.wait();
  EXPECT_EQ(require_value(replies[7]), "7");
  EXPECT_EQ(run_count, 8U);
}

TEST_F(Calls, DisconnectFailsCallsAndRemovesExport) {
  std::promise<Result<std::string>> blocked_call;
  client.call(block_on_semaphore, "a", {}, make_promise_completion(blocked_call));
  ASSERT_TRUE(wait_until([&] { return run_count == 1; }));
  {
    Client other(client_node.worker(), {.nids = server.nids()});
    require_value(other.connect().wait());
    EXPECT_EQ(service->clients(), 2U);
  }
  EXPECT_TRUE(client.disconnect(30s).wait());
  EXPECT_TRUE(wait_until([&] { return service->clients() == 0; }));
  EXPECT_TRUE(has_error(blocked_call.get_future().get(), Errc::stopped));
  EXPECT_TRUE(has_error(client.call(multiply_by_two, 1).wait(), Errc::stopped));
}

TEST_F(Calls, DisconnectAcceptsEmptyCompletion) {
  require_value(client.connect().wait());
  client.disconnect(30s, {});
  client_node.worker(1).call([this] { client.disconnect(30s, {}); });
  EXPECT_TRUE(client.disconnect(30s).wait());
  EXPECT_TRUE(wait_until([&] { return service->clients() == 0; }));
  client.disconnect(30s, {});  // After the client has closed.
  EXPECT_TRUE(client.disconnect(30s).wait());
}

TEST_F(Calls, ConnectAndCallAcceptEmptyCompletion) {
  using Signature = void(Result<std::uint64_t>);
  const auto start_calls = [this] {
    client.connect({}, {});
    client.call(multiply_by_two, 1, {}, {});
    client.call(multiply_by_two, 1, {}, Completion<std::uint64_t>());
    client.call(multiply_by_two, 1, {}, std::function<Signature>());
    client.call(multiply_by_two, 1, {}, static_cast<Signature*>(nullptr));
    client.call(refuse_with, ENOENT, {}, {});
    client.call(block_on_semaphore, std::string(70'000, 'x'), {}, {});  // Fails validation.
  };
  start_calls();
  client_node.worker(1).call(start_calls);
  EXPECT_TRUE(wait_until([&] { return run_count == 10; }));
  EXPECT_EQ(require_value(client.call(multiply_by_two, 2).wait()), 4U);

  require_value(client.disconnect(30s).wait());
  start_calls();
  client_node.worker(1).call(start_calls);
  EXPECT_TRUE(has_error(client.call(multiply_by_two, 1).wait(), Errc::stopped));
  EXPECT_EQ(run_count, 11U);
}

bool is_signal_blocked(int signal_number) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, signal_number) == 1;
}

TEST_F(Calls, PoolThreadsBlockAsynchronousSignals) {
  constexpr Method<std::int32_t, bool> query_signal{.opcode = 8};
  ASSERT_FALSE(is_signal_blocked(SIGTERM));
  service.reset();
  service = std::make_unique<Service>(server);
  service->handle_on_pool(
      query_signal, [](Call<std::int32_t> call) { return is_signal_blocked(call.request()); });
  require_value(service->start());
  EXPECT_FALSE(is_signal_blocked(SIGTERM)) << "start() must restore the caller's signal mask";
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP}) {
    EXPECT_TRUE(require_value(client.call(query_signal, signal_number).wait())) << signal_number;
  }
  EXPECT_FALSE(require_value(client.call(query_signal, SIGSEGV).wait()));
}

TEST_F(Calls, ConnectReportsFailureReason) {
  start_service({.admit = [](const Caller& caller, Features& features) -> Result<void> {
    features.flags &= 1U;
    if (caller.target == "secret") return refuse(EACCES, "members only");
    if (caller.target == "moved") return refuse(ENODEV);
    return {};
  }});
  const auto connect = [this](ClientOptions options) {
    return Client(client_node.worker(), std::move(options)).connect().wait();
  };
  const Nid nid = server.nids().front();
  EXPECT_TRUE(
      has_error(connect({.nids = {nid}, .target = "secret"}), Errc::remote, "members only"));
  EXPECT_TRUE(
      has_error(connect({.nids = {allocate_nid(), nid}, .target = "moved", .patient = false}),
                Errc::no_listener, "moved is not running on this server"));
  EXPECT_TRUE(has_error(connect({}), Errc::invalid_argument, "at least one NID"));
  const Connection connection =
      require_value(connect({.nids = {allocate_nid(), nid}, .features = {.flags = 3}}));
  EXPECT_EQ(connection.nid, nid);
  EXPECT_EQ(connection.features.flags, rpc_layer_features | 1U);
}

TEST_F(Calls, StartRejectsInvalidConfiguration) {
  Service other(server, {.protocol = {.request_portal = 64}});
  EXPECT_TRUE(has_error(other.start(), Errc::invalid_argument, "1 to 63"));
  other = Service(server);
  other.handle(ping, [](Call<Nothing> /*call*/) { return Nothing{}; });
  EXPECT_TRUE(has_error(other.start(), Errc::invalid_argument, "opcode 400"));
  EXPECT_TRUE(has_error(service->start(), Errc::invalid_argument, "already"));
}

TEST_F(Calls, StartRejectsPortalOfAnotherService) {
  Service same_portal(server);
  EXPECT_TRUE(has_error(same_portal.start(), Errc::invalid_argument, "uses request portal 40"));
  {
    Service method_portal(server, {.protocol = {.request_portal = block_on_semaphore.portal}});
    EXPECT_TRUE(has_error(method_portal.start(), Errc::invalid_argument, "request portal 43"));
  }
  EXPECT_EQ(require_value(client.call(multiply_by_two, 5).wait()), 10U);
  EXPECT_TRUE(Service(client_node).start());
  service.reset();
  EXPECT_TRUE(same_portal.start());
}

Task<> throw_after_sleep(Worker& worker) {
  std::ignore = co_await worker.sleep(1ms);
  throw std::runtime_error("from a nested task");
}

Task<Result<Nothing>> await_throwing_task(Call<bool> call) {
  std::vector<Task<>> tasks;
  tasks.push_back(throw_after_sleep(call.worker()));
  Task<> task = call.request() ? when_all(std::move(tasks)) : std::move(tasks.front());
  co_await task;
  co_return Nothing{};
}

TEST_F(Calls, ExceptionFailsOnlyItsCall) {
  constexpr Method<Nothing, Nothing> throw_inline{.opcode = 1};
  constexpr Method<Nothing, Nothing> throw_on_pool{.opcode = 2};
  constexpr Method<bool, Nothing> throw_in_task{.opcode = 3};
  service.reset();
  service = std::make_unique<Service>(
      server, ServiceOptions{.admit = [](const Caller& caller, Features& /*features*/) {
        if (caller.target.empty()) throw std::runtime_error("no target");
        return Result<void>{};
      }});
  service->handle(throw_inline, [](Call<Nothing> /*call*/) -> Result<Nothing> {
    throw std::runtime_error("out of order");
  });
  service->handle_on_pool(throw_on_pool, [](Call<Nothing> /*call*/) -> Result<Nothing> {
    throw Nothing{};  // NOLINT(hicpp-exception-baseclass)
  });
  service->handle(throw_in_task, await_throwing_task);
  require_value(service->start());

  const auto result = client.call(throw_inline, {}).wait();
  ASSERT_TRUE(has_error(result, Errc::remote, "opcode 1 threw an exception: out of order"));
  EXPECT_EQ(result.error().remote_errno, EIO);
  EXPECT_TRUE(
      has_error(client.call(throw_on_pool, {}).wait(), Errc::remote, "not a std::exception"));
  for (const bool uses_when_all : {false, true}) {
    EXPECT_TRUE(has_error(client.call(throw_in_task, uses_when_all).wait(), Errc::remote,
                          "from a nested task"));
  }
  EXPECT_TRUE(has_error(Client(client_node.worker(), {.nids = server.nids()}).connect().wait(),
                        Errc::remote, "admit threw an exception: no target"));
  EXPECT_TRUE(client.call(ping, {}).wait());
}

TEST_F(Calls, NodeWaitsForPoolHandlerOfServiceDestroyedOnWorker) {
  std::optional<Node> node = start_node();
  std::optional<Service> pool_service(std::in_place, node.value());
  std::latch handler_started(1);
  std::atomic<bool> is_handler_finished{false};
  pool_service.value().handle_on_pool(multiply_by_two, [&](Call<std::uint64_t> call) {
    handler_started.count_down();
    // Fails when the node's destructor has begun.
    std::ignore = call.worker().sleep(1h).wait();
    std::this_thread::sleep_for(100ms);
    EXPECT_TRUE(has_error(call.worker().sleep(1h).wait(), Errc::stopped));
    is_handler_finished = true;
    return call.request();
  });
  require_value(pool_service.value().start());
  Client other(client_node.worker(), {.nids = node.value().nids()});
  other.call(multiply_by_two, 1, {}, {});
  handler_started.wait();
  node.value().worker().call([&] { pool_service.reset(); });
  node.reset();
  EXPECT_TRUE(is_handler_finished);
}

TEST_F(Calls, BulkHandlersLeavePoolThreadsForOtherCallsAndClients) {
  constexpr Method<bool, Nothing> bulk_call{.opcode = 1, .bulk = Bulk::to_client};
  constexpr Method<Nothing, Nothing> plain_call{.opcode = 2};
  service.reset();
  service = std::make_unique<Service>(server);
  service->handle_on_pool(bulk_call, [this](Call<bool> call) {
    ++run_count;
    if (call.request()) semaphore.acquire();
    return Nothing{};
  });
  service->handle_on_pool(plain_call, [](Call<Nothing> /*call*/) { return Nothing{}; });
  require_value(service->start());

  Client other(client_node.worker(), {.nids = server.nids()});
  for (int index = 0; index < 8; ++index) client.call(bulk_call, true, {}, {});
  ASSERT_TRUE(wait_until([&] { return run_count >= 2; }));
  EXPECT_TRUE(other.call(bulk_call, false, {.timeout = 30s}).wait());
  for (int index = 0; index < 8; ++index) other.call(bulk_call, true, {}, {});
  ASSERT_TRUE(wait_until([&] { return run_count >= 4; }));
  EXPECT_TRUE(client.call(plain_call, {}, {.timeout = 30s}).wait());
  semaphore.release(16);
  EXPECT_TRUE(wait_until([&] { return run_count == 17; }));
}

TEST_F(Calls, HandlerSeesBulkSizeAndDeadline) {
  constexpr Method<Nothing, std::array<std::int64_t, 2>> get_limits{.opcode = 1,
                                                                    .bulk = Bulk::to_client};
  service.reset();
  service = std::make_unique<Service>(server);
  service->handle(get_limits, [](Call<Nothing> call) {
    const Instant now = call.worker().now();
    return std::array<std::int64_t, 2>{static_cast<std::int64_t>(call.get_bulk_size()),
                                       (call.get_deadline().value_or(now) - now) / 1min};
  });
  require_value(service->start());
  Buffer memory(12345);
  EXPECT_THAT(require_value(client.call(get_limits, {}, {.bulk_in = memory}).wait()),
              testing::ElementsAre(12345, 0));
  EXPECT_THAT(require_value(client.call(get_limits, {}, {.timeout = 60min + 59s}).wait()),
              testing::ElementsAre(0, 60));
}

TEST_F(Calls, ServiceToleratesMalformedRequests) {
  require_value(client.connect().wait());
  MessageBuffer valid_message;
  valid_message.write(Contents(ConnectRequest{}));
  valid_message.write_headers({}, {.opcode = Protocol().connect_opcode, .connection_count = 1});
  const Remote remote{.peer = server.nids().front(), .portal = Protocol().request_portal};
  for (std::size_t offset = 0; offset < valid_message.get_bytes().size(); offset += 2) {
    Buffer bytes(valid_message.get_bytes().begin(), valid_message.get_bytes().end());
    bytes[offset] ^= std::byte{0xff};
    if (offset % 4 == 2) bytes.resize(offset);
    require_value(client_node.worker().put(remote, bytes).wait());
  }
  EXPECT_EQ(require_value(client.call(multiply_by_two, 5).wait()), 10U);
}

/// A mock service that accepts connections and passes other requests to `request_handler`.
class MockService : public testing::Test {
 protected:
  void send_reply(const Event& request, const Body& body, std::size_t max_size = ~0UL) {
    auto buffer = std::make_shared<MessageBuffer>();
    buffer->write(Contents(Features{.flags = rpc_layer_features}));
    buffer->write_headers({}, body);
    server.worker().put({.peer = request.source,
                         .portal = Protocol().reply_portal,
                         .match_bits = request.match_bits,
                         .offset = body.opcode == Protocol().connect_opcode ? 0U : 192U},
                        buffer->get_bytes().first(std::min(max_size, buffer->get_bytes().size())),
                        {}, [buffer](const Result<Transferred>& /*ignored*/) {});
  }

  void on_request(const Event& event) {
    Message request;
    ASSERT_EQ(request.parse(std::span(memory).first(event.size_bytes)), nullptr);
    if (request.body.opcode >= Protocol().connect_opcode) {
      send_reply(event, {.handle = handle,
                         .type = MessageType::reply,
                         .opcode = request.body.opcode,
                         .op_flags = op_flags});
    } else {
      request_handler(event, request.body);
    }
  }

  Node server = start_node();
  Node client_node = start_node();
  Buffer memory = Buffer(4096);
  std::uint64_t handle = 1;
  std::uint32_t op_flags = 0;
  std::function<void(const Event&, const Body&)> request_handler;
  Region requests = require_value(
      server.worker().expose(memory, {.portal = Protocol().request_portal, .ignore_bits = ~0UL},
                             [this](const Event& event) { on_request(event); }));
  Client client{client_node.worker(), {.nids = server.nids()}};
};

TEST_F(MockService, MalformedRepliesFailTheirCalls) {
  const auto call_with_reply = [this](Body body, std::size_t max_size = ~0UL) {
    server.worker().call([&] {
      request_handler = [=, this](const Event& event, const Body& /*request*/) {
        send_reply(event, body, max_size);
      };
    });
    return client.call(multiply_by_two, 1).wait();
  };
  const Body valid_body{.type = MessageType::reply, .opcode = multiply_by_two.opcode};
  EXPECT_TRUE(has_error(call_with_reply(valid_body, 20), Errc::protocol, "shorter than a header"));
  EXPECT_TRUE(has_error(call_with_reply(valid_body, 300), Errc::protocol, "inside a buffer"));
  EXPECT_TRUE(has_error(call_with_reply({.opcode = 1}), Errc::protocol, "neither reply nor error"));
  EXPECT_TRUE(
      has_error(call_with_reply({.type = MessageType::reply}), Errc::protocol, "pb_opc differs"));
  EXPECT_TRUE(has_error(call_with_reply({.type = MessageType::error}), Errc::protocol,
                        "not a negative errno"));
  EXPECT_TRUE(has_error(call_with_reply({.type = MessageType::error, .status = -EPERM}),
                        Errc::remote, "not permitted"));
  EXPECT_EQ(require_value(call_with_reply(valid_body)), rpc_layer_features);
}

TEST_F(MockService, ClientSendsReplayDoneToRecoveringService) {
  std::vector<std::tuple<std::uint32_t, std::uint64_t, std::uint32_t>> received_requests;
  request_handler = [&](const Event& event, const Body& request) {
    received_requests.emplace_back(request.opcode, request.handle, request.flags);
    const bool is_restart = received_requests.size() == 1;
    if (is_restart) std::tie(handle, op_flags) = std::pair(2U, Body::recovering);
    send_reply(event, {.type = MessageType::reply,
                       .opcode = request.opcode,
                       .status = is_restart ? -ENOTCONN : 0});
  };
  require_value(client.call(multiply_by_two, 1).wait());
  EXPECT_EQ(received_requests, (decltype(received_requests){{1, 1, 0}, {400, 2, 0xc0}, {1, 2, 0}}));
}

TEST_F(MockService, CallWaitsForBulkThatArrivesAfterReply) {
  const Buffer data = make_pattern(100);
  request_handler = [&](const Event& event, const Body& request) {
    send_reply(event, {.type = MessageType::reply, .opcode = request.opcode});
    server.worker().put({.peer = event.source,
                         .portal = Protocol().bulk_portal,
                         .match_bits = request.bulk_match_bits},
                        data, {}, {});
  };
  Buffer destination(100);
  require_value(client.call(fetch, 100, {.bulk_in = destination}).wait());
  EXPECT_EQ(destination, data);
}

}  // namespace
}  // namespace ulnet::rpc
