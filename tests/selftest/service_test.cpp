// Tests a test node with individual RPCs, as a kernel console sends them.
#include "selftest/call.hpp"
#include "selftest/fixtures.hpp"
#include "selftest/payload.hpp"

namespace ulnet::selftest {
namespace {

using test::require_value;
using test::wait_until;

constexpr SessionId first_session{.console = {1}, .stamp = 1};
constexpr SessionId second_session{.console = {2}, .stamp = 2};

template <class Request>
Task<Result<Received<typename Request::Reply>>> call_once(Worker& worker, Nid peer, Request request,
                                                          Features features, Bulk bulk) {
  Call call(worker, 30s);
  co_return co_await call.send(peer, request, features, bulk);
}

class SelftestService : public testing::Test {
 protected:
  template <class Request>
  auto send_request(const Request& request, const Bulk& bulk = {}) {
    Worker& worker = console.node.worker();
    const auto reply =
        require_value(worker.run(call_once(worker, test_node->nid, request, features, bulk)));
    replied_features = reply.header.features;
    return reply.body;
  }

  /// Returns a request for an unlimited ping test in batch 1.
  static AddTest make_client_test() {
    return {.session = first_session,
            .batch = 1,
            .test = ServiceId::ping,
            .loops = -1,
            .concurrency = 4,
            .is_client = 1,
            .stop_on_error = 1,
            .destination_count = 1};
  }

  template <class Request>
  Status add_test(const Request& request, const Nid& server) {
    std::array<std::byte, Destination::bytes> list{};
    pack(list.data(), Destination{PackedNid::from_nid(server)});
    return send_request(request, {.source = list}).status;
  }
  Status add_test(const AddTest& request) { return add_test(request, console.nid); }

  BatchReply send_batch_request(Batch::Opcode opcode, std::uint32_t test = 0) {
    return send_request(
        Batch{.session = first_session, .batch = 1, .opcode = opcode, .test_index = test});
  }
  bool wait_until_batch_idle() {
    return wait_until([&] { return send_batch_request(Batch::Opcode::query).active == 0; });
  }
  void make_session() {
    ASSERT_EQ(send_request(MakeSession{.session = first_session, .name = {"one"}}).status,
              Status::ok);
  }

  /// Also the server for the client tests of `test_node`.
  TestNode console;
  std::unique_ptr<TestNode> test_node = std::make_unique<TestNode>();
  Features features = known_features;
  Features replied_features = 0;
};

TEST_F(SelftestService, HoldsOneReferenceCountedSession) {
  EXPECT_EQ(send_request(Debug{}).status, Status::no_session);
  EXPECT_EQ(send_request(MakeSession{}).status, Status::invalid);
  make_session();
  make_session();

  const MakeSessionReply busy_reply = send_request(MakeSession{.session = second_session});
  EXPECT_EQ(busy_reply.status, Status::busy);
  EXPECT_EQ(busy_reply.session, first_session);
  EXPECT_EQ(text_of(busy_reply.name), "one");
  EXPECT_EQ(busy_reply.timeout_seconds, 100);
  EXPECT_EQ(send_request(RemoveSession{.session = second_session}).status, Status::busy);
  EXPECT_EQ(send_request(Stat{.session = second_session}).status, Status::no_session);

  EXPECT_EQ(send_request(RemoveSession{.session = first_session}).session, first_session);
  EXPECT_TRUE(send_request(RemoveSession{.session = first_session}).session.is_none());
  EXPECT_EQ(send_request(RemoveSession{.session = first_session}).status, Status::no_session);

  make_session();
  EXPECT_EQ(send_request(MakeSession{.session = second_session, .force = 1}).session,
            second_session);
}

TEST_F(SelftestService, SessionTimeoutEndsSessionAndTests) {
  std::atomic<bool> expired = false;
  const auto log = [&](LogLevel, std::string_view line) {
    if (line.ends_with("timed out")) expired = true;
  };
  test_node = std::make_unique<TestNode>(ServiceOptions{.session_timeout = 1s, .log = log});
  make_session();
  ASSERT_EQ(add_test(make_client_test()), Status::ok);
  ASSERT_EQ(send_batch_request(Batch::Opcode::run).status, Status::ok);
  EXPECT_TRUE(wait_until([&] { return expired.load(); }));
  EXPECT_EQ(send_request(Debug{}).status, Status::no_session);
  make_session();
  EXPECT_TRUE(wait_until(
      [&] { return send_request(Stat{.session = first_session}).tests.zombie_sessions == 0; }));
  test_node.reset();
}

TEST_F(SelftestService, RequestsOfAnotherConsoleDoNotExtendTheSession) {
  test_node = std::make_unique<TestNode>(ServiceOptions{.session_timeout = 300ms});
  make_session();
  EXPECT_TRUE(wait_until(
      [&] { return send_request(MakeSession{.session = second_session}).status == Status::ok; }));
}

TEST_F(SelftestService, RejectsUnknownOrMismatchedFeatures) {
  features = 3;
  EXPECT_EQ(send_request(MakeSession{.session = first_session}).status, Status::protocol);
  EXPECT_EQ(replied_features, 1);
  EXPECT_EQ(send_request(Ping{}).status, Status::protocol);
  features = 1;
  make_session();
  features = 0;
  EXPECT_EQ(send_request(Stat{.session = first_session}).status, Status::protocol);
}

TEST_F(SelftestService, RunsFiniteBatchTwiceAndCountsRpcs) {
  make_session();
  AddTest request = make_client_test();
  request.test = ServiceId::brw;
  request.loops = 5;
  request.brw = {.direction = brw_write, .check = 3, .length = 8200};
  ASSERT_EQ(add_test(request), Status::ok);
  for (const unsigned rpcs : {20U, 40U}) {
    ASSERT_EQ(send_batch_request(Batch::Opcode::run).status, Status::ok);
    ASSERT_TRUE(wait_until_batch_idle());
    const StatReply stat = send_request(Stat{.session = first_session});
    EXPECT_EQ(stat.rpcs.sent, rpcs);
    EXPECT_EQ(stat.tests.brw_errors, 0);
    EXPECT_GE(stat.lnet.sent_bytes, rpcs * 8200);
  }
}

TEST_F(SelftestService, CountsLengthsInPagesWithoutFeatures) {
  features = 0;
  make_session();
  const BasicAddTest<BrwInPages> request{.session = first_session,
                                         .batch = 1,
                                         .test = ServiceId::brw,
                                         .loops = 1,
                                         .concurrency = 1,
                                         .is_client = 1,
                                         .destination_count = 1,
                                         .brw = {.direction = brw_read, .pages = 2, .check = 3}};
  ASSERT_EQ(add_test(request, console.nid), Status::ok);
  send_batch_request(Batch::Opcode::run);
  ASSERT_TRUE(wait_until_batch_idle());
  const StatReply stat = send_request(Stat{.session = first_session});
  EXPECT_EQ(replied_features, 0);
  EXPECT_EQ(stat.tests.brw_errors, 0);
  EXPECT_GE(stat.lnet.received_bytes, 2 * get_page_size());
}

TEST_F(SelftestService, StopsInfiniteBatchAndReportsActiveUnits) {
  EXPECT_EQ(add_test(make_client_test()), Status::no_entry);
  make_session();
  EXPECT_EQ(send_batch_request(Batch::Opcode::run).status, Status::no_entry);
  ASSERT_EQ(add_test(make_client_test()), Status::ok);
  send_batch_request(Batch::Opcode::run);
  EXPECT_EQ(send_batch_request(Batch::Opcode::query).active, 1);
  EXPECT_EQ(send_batch_request(Batch::Opcode::query, 1).active, 4);
  EXPECT_EQ(send_batch_request(Batch::Opcode::query, 2).status, Status::no_entry);
  EXPECT_EQ(add_test(make_client_test()), Status::busy);
  send_batch_request(Batch::Opcode::stop);
  EXPECT_TRUE(wait_until_batch_idle());
  EXPECT_EQ(send_request(Stat{.session = first_session}).tests.ping_errors, 0);
}

TEST_F(SelftestService, CountsOneErrorPerUnitWithUnreachableServer) {
  make_session();
  ASSERT_EQ(add_test(make_client_test(), test::allocate_nid()), Status::ok);
  send_batch_request(Batch::Opcode::run);
  ASSERT_TRUE(wait_until_batch_idle());
  EXPECT_EQ(send_request(Stat{.session = first_session}).tests.ping_errors, 4);
}

TEST_F(SelftestService, RejectsBrwParametersThatHaltKernelServers) {
  make_session();
  AddTest request = make_client_test();
  request.test = ServiceId::brw;
  for (const BrwInBytes brw : {BrwInBytes{1, 1, 0},
                               {1, 1, 12},
                               {1, 1, (1U << 20U) + 8},
                               {3, 1, 8},
                               {1, 5, 8},
                               {1, 0, 8}}) {
    request.brw = brw;
    EXPECT_EQ(add_test(request), Status::invalid);
    EXPECT_EQ(
        send_request(Brw{.direction = brw.direction, .length = brw.length, .check = brw.check})
            .status,
        Status::invalid);
  }
}

TEST_F(SelftestService, EnforcesMemoryLimitAndReleasesMemoryWithSession) {
  test_node = std::make_unique<TestNode>(ServiceOptions{.memory_bytes = 5U << 20U});
  AddTest large = make_client_test();
  large.test = ServiceId::brw;
  large.brw = {.direction = brw_read, .check = 3, .length = 1U << 20U};
  for (int session = 0; session < 2; ++session) {
    make_session();
    EXPECT_EQ(add_test(large), Status::ok);
    EXPECT_EQ(add_test(large), Status::no_memory);
    // Tests without buffers are also charged to the memory budget.
    AddTest small{.session = first_session, .test = ServiceId::ping, .loops = 1, .concurrency = 1};
    while (small.batch < 1000 && send_request(small).status == Status::ok) ++small.batch;
    EXPECT_LT(small.batch, 1000);
    EXPECT_EQ(send_request(RemoveSession{.session = first_session}).status, Status::ok);
  }
}

}  // namespace
}  // namespace ulnet::selftest
