// Tests the console against nodes on loopback, including node failures.
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <thread>
#include <ulnet/selftest_matrix.hpp>

#include "runtime/descriptor.hpp"
#include "selftest/fixtures.hpp"
#include "selftest/payload.hpp"
#include "selftest/session_lease.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::selftest {
namespace {

using test::require_value;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

const Nid console_node;

auto has_no_errors() { return Field(&NodeResult::errors, 0); }
auto has_failed(const Nid& nid, const std::string& expected_message) {
  return AllOf(Field(&NodeResult::nid, nid), Field(&NodeResult::errors, testing::Gt(0)),
               Field(&NodeResult::problem, HasSubstr(expected_message)));
}

class SelftestConsole : public testing::Test {
 protected:
  using Condition = std::function<bool(const Measurement&)>;

  /// Runs until a sample satisfies `is_done`, so that no test depends on the machine's speed.
  Measurement run_until(const Workload& workload, std::vector<Assignment> assignments,
                        const Condition& is_done) {
    const std::stop_source stop;
    const selftest::Test test{.workload = workload,
                              .assignments = std::move(assignments),
                              .duration = 60s,
                              .warm_up = {}};
    return require_value(
        Console(node, options).measure(test, stop.get_token(), [&](const Measurement& measurement) {
          if (is_done(measurement)) stop.request_stop();
        }));
  }

  static bool are_all_active(const Measurement& measurement) {
    return std::ranges::all_of(measurement.nodes,
                               [](auto& result) { return result.rate.rpcs_per_second > 0; });
  }
  static bool has_errors(const Measurement& measurement) { return measurement.errors > 0; }

  Node node = test::start_node();
  ConsoleOptions options{.timeout = 30s, .interval = 10ms};
};

TEST_F(SelftestConsole, RunsEachKindFromLocalAndRemoteClients) {
  Config threaded = test::make_test_config(test::allocate_nid());
  threaded.workers = 2;
  const TestNode client;
  const TestNode server({}, threaded);
  for (const Kind kind : {Kind::ping, Kind::read, Kind::write}) {
    for (const std::size_t size : {8U, 1U << 20U}) {
      const Measurement result =
          run_until({.kind = kind, .size_bytes = size, .check = Check::full},
                    {{console_node, {server.nid}}, {client.nid, {server.nid}}}, are_all_active);
      EXPECT_THAT(result.nodes, ElementsAre(has_no_errors(), has_no_errors(), has_no_errors()));
      EXPECT_GT(result.latency.count(), 0);
      EXPECT_GT(result.rate.rpcs_per_second, result.nodes[0].rate.rpcs_per_second);
      const double mib = kind == Kind::ping ? 0 : static_cast<double>(size) / (1U << 20U);
      EXPECT_DOUBLE_EQ(result.rate.mib_per_second, result.rate.rpcs_per_second * mib);
    }
  }
}

TEST_F(SelftestConsole, MeasuresLatencyOfRpcsCompletedInOneLoopIteration) {
  const Service local_service(node);
  const Measurement result = run_until({.kind = Kind::ping, .concurrency = 1},
                                       {{console_node, {node.nids().front()}}}, are_all_active);
  EXPECT_GT(result.latency.quantile(0.5), 100ns);
}

TEST_F(SelftestConsole, QueuesCheckedWritesAtMemoryLimit) {
  const TestNode server({.memory_bytes = 3U << 20U});
  const Measurement result =
      run_until({.kind = Kind::write, .concurrency = 16, .check = Check::full},
                {{console_node, {server.nid}}}, are_all_active);
  EXPECT_THAT(result.nodes, Each(has_no_errors()));
}

TEST_F(SelftestConsole, CompletesCheckedWritesWhenBudgetIsExhausted) {
  const TestNode server({.memory_bytes = 8192});
  const Measurement result =
      run_until({.kind = Kind::write, .check = Check::full}, {{console_node, {server.nid}}},
                [](const Measurement& measurement) {
                  return are_all_active(measurement) || has_errors(measurement);
                });
  EXPECT_THAT(result.nodes, Each(has_no_errors()));
}

TEST_F(SelftestConsole, ReportsClientWithInsufficientMemory) {
  const TestNode client({.memory_bytes = 3U << 20U});
  const TestNode server;
  const Measurement result = run_until({.kind = Kind::read, .check = Check::full},
                                       {{client.nid, {server.nid}}}, has_errors);
  EXPECT_THAT(result.nodes, ElementsAre(has_failed(client.nid, "memory"), has_no_errors()));
}

TEST_F(SelftestConsole, ReportsUnreachableAndFailedNodesAndMeasuresOthers) {
  const TestNode server;
  const TestNode surviving_client;
  std::optional<TestNode> failing_client(std::in_place);
  const Nid failing_nid = failing_client->nid;
  const Nid absent = test::allocate_nid();
  options.timeout = 5s;
  const auto stop_client_and_wait = [&](const Measurement& measurement) {
    if (measurement.nodes[0].rate.rpcs_per_second > 0 &&
        measurement.nodes[1].rate.rpcs_per_second > 0) {
      failing_client.reset();
    }
    return measurement.nodes[1].errors > 0;
  };
  const Measurement result =
      run_until({}, {{surviving_client.nid, {server.nid, absent}}, {failing_nid, {server.nid}}},
                stop_client_and_wait);
  EXPECT_THAT(result.nodes,
              ElementsAre(has_no_errors(), has_failed(failing_nid, ""),
                          Field(&NodeResult::nid, server.nid), has_failed(absent, "")));
  EXPECT_GT(result.nodes[0].rate.rpcs_per_second, 0);
}

TEST_F(SelftestConsole, RejectsSecondNidOfSameNode) {
  Config config = test::make_test_config(test::allocate_nid());
  config.nids.push_back(test::allocate_nid());
  const TestNode server({}, config);
  EXPECT_THAT(run_until({}, {{console_node, config.nids}}, has_errors).nodes,
              ElementsAre(has_no_errors(), has_no_errors(),
                          has_failed(config.nids[1], "the same node as")));
}

TEST_F(SelftestConsole, ReportsMissingSelftestService) {
  const Node node_without_service = test::start_node();
  const Nid nid = node_without_service.nids().front();
  require_value(node.worker().ping(nid).wait());
  options.timeout = 1s;
  EXPECT_THAT(run_until({}, {{console_node, {nid}}}, has_errors).nodes,
              ElementsAre(has_no_errors(), has_failed(nid, "serve --selftest")));
}

TEST_F(SelftestConsole, RequiresForceToReplaceAnotherSession) {
  const TestNode server;
  const Node other_console = test::start_node();
  const selftest::Test short_test{.assignments = {{console_node, {server.nid}}}, .duration = 10ms};
  bool has_run_other_console = false;
  const auto run_other_console = [&](const Measurement& measurement) {
    if (std::exchange(has_run_other_console, true)) return has_errors(measurement);
    EXPECT_THAT(require_value(Console(other_console).measure(short_test)).nodes[1],
                has_failed(server.nid, "busy with"));
    EXPECT_THAT(require_value(Console(node).measure(short_test)).nodes[1],
                has_failed(server.nid, "busy with"));
    EXPECT_EQ(require_value(Console(other_console, {.force = true}).measure(short_test))
                  .nodes[1]
                  .problem.find("busy"),
              std::string::npos);
    return false;
  };
  options.timeout = 1s;
  EXPECT_THAT(run_until({}, short_test.assignments, run_other_console).nodes[1],
              has_failed(server.nid, "lost the session"));
}

TEST(SelftestLease, OnlyAnEndedLeaseOfThisHostIsAbandoned) {
  const Node node = test::start_node();
  const Nid local_nid = test::allocate_nid();
  const Nid remote_nid = test::parse_nid("203.0.113.1@tcp");
  const HostAddresses host;
  std::optional<SessionLease> lease(std::in_place, node);
  const SessionId id = lease->get_id();
  EXPECT_FALSE(is_abandoned(id, local_nid, host));
  lease.reset();
  EXPECT_TRUE(is_abandoned(id, local_nid, host));
  EXPECT_FALSE(is_abandoned(id, remote_nid, host));
  EXPECT_FALSE(is_abandoned({.console = PackedNid::from_nid(remote_nid), .stamp = id.stamp},
                            local_nid, host));
  // The stamp of a kernel console.
  EXPECT_FALSE(is_abandoned({.console = id.console, .stamp = 123456}, local_nid, host));
}

TEST_F(SelftestConsole, MatrixReportsOnlyDeadNodeAsSuspect) {
  const std::array<TestNode, 2> live_nodes;
  const std::vector<Nid> nids{live_nodes[0].nid, test::allocate_nid(), live_nodes[1].nid};
  Console console(node, options);
  const Matrix matrix = require_value(measure_matrix(
      console, {.clients = nids, .servers = nids, .duration = 300ms, .slow_below = 0}));
  ASSERT_EQ(matrix.pairs.size(), 6);
  for (const PairResult& pair : matrix.pairs) {
    const bool is_dead = pair.client == nids[1] || pair.server == nids[1];
    EXPECT_EQ(pair.verdict, is_dead ? Verdict::dead : Verdict::good) << pair.problem;
    EXPECT_EQ(pair.problem.starts_with(to_string(nids[1])), is_dead);
  }
  EXPECT_THAT(matrix.suspects, ElementsAre(Suspect{nids[1], true, true}));
}

TEST_F(SelftestConsole, MatrixLeavesANodeWithoutTheServiceUntested) {
  const TestNode client;
  const Node node_without_service = test::start_node();
  const Nid nid = node_without_service.nids().front();
  for (const Nid& peer : {client.nid, nid}) require_value(node.worker().ping(peer).wait());
  Console console(node, {.timeout = 1s});
  const Matrix matrix =
      require_value(measure_matrix(console, {.clients = {client.nid}, .servers = {nid}}));
  EXPECT_THAT(matrix.pairs,
              ElementsAre(AllOf(Field(&PairResult::verdict, Verdict::untested),
                                Field(&PairResult::problem, HasSubstr("serve --selftest")))));
  EXPECT_TRUE(matrix.has_faults());

  // The same console tests the node once it is repaired.
  const Service service(node_without_service);
  const selftest::Test test{.assignments = {{console_node, {nid}}}, .duration = 50ms};
  EXPECT_TRUE(test::wait_until([&] { return require_value(console.measure(test)).errors == 0; }));
}

/// A TCP proxy to a server on `server_port` that flips one bit in the middle of one bulk transfer.
class CorruptingProxy {
 public:
  static constexpr std::uint16_t server_port = test::test_port + 1;

  CorruptingProxy(const Nid& client, const Nid& server) : client_(client), server_(server) {
    const int enabled = 1;
    setsockopt(listener_.get(), SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled);
    wire::SocketAddress address(server, test::test_port);
    EXPECT_EQ(bind(listener_.get(), address.get(), address.size()), 0);
    EXPECT_EQ(listen(listener_.get(), 8), 0);
    acceptor_ = std::jthread([this] { run_accept_loop(); });
  }
  ~CorruptingProxy() { shutdown(listener_.get(), SHUT_RDWR); }

  [[nodiscard]] bool has_corrupted() const { return has_corrupted_; }

 private:
  static runtime::Descriptor open_socket() {
    return runtime::Descriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  }

  void run_accept_loop() {
    std::deque<runtime::Descriptor> sockets;
    std::vector<std::jthread> relays;
    for (int client_socket = 0;
         (client_socket = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      sockets.emplace_back(client_socket);
      const int server_socket = sockets.emplace_back(open_socket()).get();
      wire::SocketAddress from(client_, 0);
      wire::SocketAddress to(server_, server_port);
      EXPECT_EQ(bind(server_socket, from.get(), from.size()), 0);
      EXPECT_EQ(connect(server_socket, to.get(), to.size()), 0);
      relays.emplace_back([=, this] { relay(client_socket, server_socket); });
      relays.emplace_back([=, this] { relay(server_socket, client_socket); });
    }
    for (const runtime::Descriptor& descriptor : sockets) shutdown(descriptor.get(), SHUT_RDWR);
  }

  void relay(int from, int to) {
    std::vector<std::byte> chunk(65536);
    for (ssize_t size = 0; (size = recv(from, chunk.data(), chunk.size(), 0)) > 0;) {
      const auto bytes = std::span(chunk).first(static_cast<std::size_t>(size));
      const auto data = std::ranges::search(bytes, get_pattern(64));
      if (!data.empty() && !has_corrupted_.exchange(true)) data[32] ^= std::byte{1};
      if (send(to, bytes.data(), bytes.size(), MSG_NOSIGNAL) != size) break;
    }
  }

  Nid client_;
  Nid server_;
  std::atomic<bool> has_corrupted_ = false;
  runtime::Descriptor listener_ = open_socket();
  std::jthread acceptor_;
};

TEST_F(SelftestConsole, FullCheckDetectsOneCorruptedByte) {
  for (const Kind kind : {Kind::read, Kind::write}) {
    for (const Check check : {Check::none, Check::full}) {
      Config config = test::make_test_config(test::allocate_nid());
      config.tcp.port = CorruptingProxy::server_port;
      const TestNode server({}, config);
      const CorruptingProxy proxy(node.nids().front(), server.nid);
      const Measurement result = run_until(
          {.kind = kind, .size_bytes = 4096, .check = check}, {{console_node, {server.nid}}},
          [&](const Measurement&) { return proxy.has_corrupted(); });
      EXPECT_EQ(result.errors, check == Check::full ? 1 : 0);
      if (check == Check::full) {
        EXPECT_THAT(result.nodes[0].problem, HasSubstr("check"));
      }
    }
  }
}

}  // namespace
}  // namespace ulnet::selftest
