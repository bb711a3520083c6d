// Runs the real `ulnet fs` and `ulnet doctor` against the in-memory servers.
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>
#include <print>
#include <ulnet/format.hpp>

#include "lustre/wire/statfs.hpp"
#include "lustre/wire/target.hpp"
#include "memfs/cluster.hpp"
#include "support/nodes.hpp"

namespace ulnet::lustre {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::json;
using test::require_value;
using testing::ElementsAre;
using testing::HasSubstr;

using memfs::Fault;

/// A node with in-memory servers. Its OSTs share 1000 free blocks.
struct Server {
  explicit Server(std::uint32_t mdt_count = 0,
                  const Config& config = test::make_test_config(test::allocate_nid()))
      : node(test::start_node(config)),
        cluster(require_value(memfs::Cluster::start(node, {.name = "demo",
                                                           .mdt_count = mdt_count,
                                                           .ost_count = 0,
                                                           .capacity_bytes = capacity_bytes}))) {}

  [[nodiscard]] Nid get_nid() const { return node.nids().front(); }
  memfs::Report get_report() { return require_value(cluster.get_report().wait()); }
  std::uint64_t get_ost_connect_count() {
    return get_report().get_rpc_count(ost::protocol.connect_opcode);
  }
  void inject_fault(Fault::Kind kind, std::uint32_t opcode, std::string target,
                    int error_number = 0) {
    require_value(cluster
                      .inject_fault({.kind = kind,
                                     .opcode = opcode,
                                     .target = std::move(target),
                                     .count = Fault::unlimited,
                                     .error_number = error_number})
                      .wait());
  }

  static constexpr std::uint64_t capacity_bytes = 4096000;
  Node node;
  memfs::Cluster cluster;
};

class Program : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_TRUE(test::wait_until(
        [this] { return mgs.get_report().client_count + oss.get_report().client_count == 0; }));
  }

  /// Lists an OST on `mgs`, and serves it on `server`. Returns its name.
  std::string add_ost(memfs::OstOptions options, Server& server) {
    options.is_served = false;
    const std::uint32_t index = require_value(mgs.cluster.add_ost(std::move(options)).wait());
    require_value(server.cluster.add_ost({.index = index}).wait());
    return std::format("OST{:04x}", index);
  }
  std::string add_ost(std::vector<Host> hosts) { return add_ost({.hosts = std::move(hosts)}, oss); }

  [[nodiscard]] std::string get_demo_address() const {
    return std::format("{}:/demo", mgs.get_nid());
  }

  static std::string run_ulnet(const std::string& arguments, int expected_status = 0) {
    const std::string command =
        std::format("'" ULNET_PROGRAM_DIRECTORY "/ulnet' {} --port {}", arguments, test::test_port);
    FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
    std::string output;
    for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
    EXPECT_EQ(pclose(pipe), expected_status << 8) << command << '\n' << output;
    return output;
  }

  static std::vector<std::string> get_column(const Json& rows, const char* key) {
    std::vector<std::string> values;
    for (const Json& row : rows) values.push_back(row.at(key));
    return values;
  }

  /// Returns the failed steps of `ulnet doctor`, each as "name: detail".
  static std::vector<std::string> get_failed_steps(const std::string& arguments) {
    std::vector<std::string> failed_steps;
    const Json report = Json::parse(run_ulnet("doctor --json " + arguments, 1));
    for (const Json& step : report.at("steps")) {
      if (step.at("verdict") != "fail") continue;
      EXPECT_NE(step.value("remedy", ""), "") << step;
      failed_steps.push_back(step.value("step", "") + ": " + step.value("detail", ""));
    }
    return failed_steps;
  }

  Server mgs{1};
  Server oss;
};

TEST_F(Program, ListsTargetsWithoutConnectingToThem) {
  const Nid other = test::parse_nid("192.0.2.1@o2ib");
  add_ost({{oss.get_nid(), other}, {mgs.get_nid()}});
  require_value(mgs.cluster.add_ost({.is_served = false, .is_active = false}).wait());
  EXPECT_EQ(run_ulnet("fs targets " + get_demo_address()),
            std::format("UUID                   Type Index  NIDs\n"
                        "demo-MDT0000_UUID      MDT      0  {0}\n"
                        "demo-OST0000_UUID      OST      0  {1},{2}:{0}\n"
                        "demo-OST0001_UUID      OST      1  {0} (inactive)\n",
                        mgs.get_nid(), oss.get_nid(), other));
  EXPECT_EQ(oss.get_ost_connect_count(), 0U);
  EXPECT_EQ(run_ulnet("fs check " + get_demo_address()),
            "MGS active.\ndemo-MDT0000 active.\ndemo-OST0000 active.\ndemo-OST0001 inactive.\n");
  EXPECT_THAT(run_ulnet("fs df -h " + get_demo_address()),
              HasSubstr("3.9M           0        3.9M   0% /demo\n"));
}

TEST_F(Program, PrintsSameOutputWhenHostedByDaemon) {
  add_ost({{oss.get_nid()}});
  const Nid daemon_nid = test::allocate_nid();
  const std::string serve_command = std::format(
      "echo $$; exec setpriv --pdeathsig KILL '" ULNET_PROGRAM_DIRECTORY
      "/ulnet' serve --nid {0} --control @{0} --port {1} --accept all --log-level warning",
      daemon_nid, test::test_port);
  FILE* const daemon = popen(serve_command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  std::array<char, 100> line{};
  ASSERT_TRUE(std::fgets(line.data(), line.size(), daemon));
  const pid_t daemon_pid = std::stoi(line.data());
  EXPECT_THAT(std::fgets(line.data(), line.size(), daemon), HasSubstr("ready"));
  for (const std::string command : {"fs df -h ", "fs check ", "fs targets "}) {
    EXPECT_EQ(run_ulnet(std::format("{0}{1} --source {2} --control @{2}", command,
                                    get_demo_address(), daemon_nid)),
              run_ulnet(command + get_demo_address()));
  }
  kill(daemon_pid, SIGTERM);
  EXPECT_EQ(pclose(daemon), 0);
}

TEST_F(Program, DistinguishesTargetFailureTypes) {
  for (const int error_number : {EBUSY, ENODEV, EACCES}) {
    oss.inject_fault(Fault::Kind::fail, ost::protocol.connect_opcode, add_ost({{oss.get_nid()}}),
                     error_number);
  }
  add_ost({{test::allocate_nid()}});
  add_ost({{test::allocate_nid()}, {oss.get_nid()}});
  const Json report = Json::parse(run_ulnet("fs df --json " + get_demo_address(), 1));
  EXPECT_THAT(get_column(report.at("targets"), "status"),
              ElementsAre("active", "recovering", "down", "refusing", "down", "active"));
  EXPECT_EQ(report.at("summary").at("bytes").at("total"), Server::capacity_bytes / 5);
  EXPECT_THAT(get_failed_steps(get_demo_address()),
              ElementsAre(HasSubstr("is in recovery"), HasSubstr("is not running on this server"),
                          HasSubstr("Permission denied"), HasSubstr("nothing listens")));
}

TEST_F(Program, ReportsRecoveryThroughLightweightConnections) {
  oss.inject_fault(Fault::Kind::fail, ost::statfs.opcode, add_ost({{oss.get_nid()}}), EAGAIN);
  for (const std::string command : {"fs check --json ", "fs df --json "}) {
    const Json report = Json::parse(run_ulnet(command + get_demo_address(), 1));
    EXPECT_EQ(report.at("targets").back().at("status"), "recovering");
  }
  EXPECT_THAT(get_failed_steps(get_demo_address()), ElementsAre(HasSubstr("is in recovery")));
  EXPECT_EQ(mgs.get_report().recoverable_connect_count + oss.get_report().recoverable_connect_count,
            0U);
}

TEST_F(Program, SkipsTargetsThatAPersistentParameterDeactivates) {
  for (int count = 0; count < 3; ++count) add_ost({{oss.get_nid()}});
  for (const char* parameter : {"osc.demo-OST000[01]*.active=0", "osc.demo-OST0000-osc-*.active=1",
                                "osc.demo-OST0002-osc-MDT0000.active=0", "osc.*.checksums=0"}) {
    require_value(mgs.cluster.set_parameter(parameter).wait());
  }
  EXPECT_THAT(run_ulnet("fs check " + get_demo_address()),
              HasSubstr("OST0000 active.\ndemo-OST0001 inactive.\ndemo-OST0002 active."));
}

TEST_F(Program, ReportsUnresponsiveTargetWithoutDelayingOthers) {
  oss.inject_fault(Fault::Kind::hold_request, ost::statfs.opcode, add_ost({{oss.get_nid()}}));
  add_ost({{oss.get_nid()}});
  const Json report = Json::parse(run_ulnet("fs df --json --timeout 3 " + get_demo_address(), 1));
  EXPECT_THAT(get_column(report.at("targets"), "status"), ElementsAre("active", "down", "active"));
}

TEST_F(Program, ConnectsToCurrentHostFirst) {
  Server standby;
  add_ost({.hosts = {{standby.get_nid()}, {oss.get_nid()}}, .current_host = {oss.get_nid()}}, oss);
  run_ulnet("fs check " + get_demo_address());
  EXPECT_EQ(standby.get_ost_connect_count(), 0U);
  EXPECT_THAT(run_ulnet("fs targets " + get_demo_address()),
              HasSubstr(std::format("(last on {})", oss.get_nid())));
}

TEST_F(Program, DfOfAThousandTargets) {
  std::deque<Server> servers(25);
  for (std::uint32_t index = 0; index < 1000; ++index) {
    Server& primary = servers[index % 25];
    const std::vector<Host> hosts{{primary.get_nid()}, {servers[(index + 1) % 25].get_nid()}};
    mgs.cluster.add_ost({.index = index, .hosts = hosts, .is_served = false}).start({});
    primary.cluster.add_ost({.index = index}).start({});
  }
  // A worker runs the calls in order, so these wait for the others.
  mgs.get_report();
  for (Server& server : servers) server.get_report();
  const Instant start = std::chrono::steady_clock::now();
  const std::string table = run_ulnet("fs df --timeout 100 " + get_demo_address());
  std::println("fs df took {} ms", (std::chrono::steady_clock::now() - start) / 1ms);
  EXPECT_EQ(std::ranges::count(table, '['), 1001);
  EXPECT_THAT(table, HasSubstr("filesystem_summary:       100000           0      100000   0%"));
  for (Server& server : servers) EXPECT_EQ(server.get_report().client_count, 0U);
}

TEST_F(Program, DoctorPassesEachStepOfAHealthyFileSystem) {
  add_ost({{oss.get_nid()}});
  const Json report = Json::parse(run_ulnet("doctor --json " + get_demo_address()));
  EXPECT_THAT(get_column(report.at("steps"), "step"),
              ElementsAre("local interface", "route", "port", "source port", "handshake", "ping",
                          "large send", "large receive", "advertised NID", "MGS", "file system",
                          "target", "target", "large send", "large receive"));
  EXPECT_THAT(get_column(report.at("steps"), "verdict"), testing::Each("pass"));
  EXPECT_THAT(run_ulnet("doctor " + to_string(mgs.get_nid())), HasSubstr("pass  handshake "));
}

TEST_F(Program, DoctorNamesTheStepThatFails) {
  const auto has_only_failure = [](const char* text) { return ElementsAre(HasSubstr(text)); };
  EXPECT_THAT(get_failed_steps(to_string(test::allocate_nid())),
              has_only_failure("port: nothing listens"));
  EXPECT_THAT(get_failed_steps("--source 127.0.0.1@tcp1 " + get_demo_address()),
              has_only_failure("route: no route"));
  EXPECT_THAT(get_failed_steps("--source 198.51.100.1@tcp " + get_demo_address()),
              has_only_failure("local interface: "));
  EXPECT_THAT(get_failed_steps(std::format("{}:/other", mgs.get_nid())),
              has_only_failure("file system: the MGS has no"));
  EXPECT_THAT(get_failed_steps(get_demo_address()),
              has_only_failure("file system: MDTs: 1, OSTs: 0"));
  require_value(mgs.cluster.stop_target("MGS").wait());
  EXPECT_THAT(get_failed_steps(get_demo_address()),
              has_only_failure("MGS: MGS is not running on this server"));

  std::mutex lock;
  {
    const std::lock_guard guard(lock);
    oss.node.worker().post([&lock] { const std::lock_guard blocked(lock); });
    EXPECT_THAT(get_failed_steps(std::format("--timeout 1 {}", oss.get_nid())),
                has_only_failure("handshake: no answer"));
  }
  oss.node.worker().call([] {});
}

TEST_F(Program, DoctorChecksGatewayThenRemotePeer) {
  const Nid gateway_nid = test::allocate_nid();
  const Nid gateway_remote_nid = test::allocate_nid(1);
  Config config = test::make_test_config(gateway_nid);
  config.nids.push_back(gateway_remote_nid);
  config.routing = true;
  const Node router = test::start_node(config);
  config = test::make_test_config(test::allocate_nid(1));
  config.routes = {{.net = gateway_nid.net(), .gateway = gateway_remote_nid}};
  const Nid remote_nid = config.nids.front();
  Server remote_server(1, config);
  require_value(remote_server.cluster.add_ost().wait());
  const auto make_routed_arguments = [](const Nid& gateway, const Nid& nid) {
    return std::format("--timeout 4 --route tcp1={} {}", gateway, nid);
  };

  const Json report =
      Json::parse(run_ulnet("doctor --json " + make_routed_arguments(gateway_nid, remote_nid)));
  EXPECT_THAT(get_column(report.at("steps"), "step"),
              ElementsAre("local interface", "route", "port", "source port", "handshake", "ping",
                          "large send", "large receive", "route", "ping", "large send",
                          "large receive", "advertised NID"));
  // Beyond a gateway, large payloads need a service.
  EXPECT_EQ(std::ranges::count(get_column(report.at("steps"), "verdict"), "skip"), 2);
  const Json fs_report = Json::parse(
      run_ulnet("doctor --json " + make_routed_arguments(gateway_nid, remote_nid) + ":/demo"));
  EXPECT_THAT(get_column(fs_report.at("steps"), "verdict"), testing::Each("pass"));
  EXPECT_THAT(run_ulnet("doctor " + make_routed_arguments(gateway_nid, test::allocate_nid(1)), 1),
              HasSubstr("a route back to net tcp"));
  EXPECT_THAT(get_failed_steps(make_routed_arguments(test::allocate_nid(), remote_nid)),
              ElementsAre(HasSubstr("port: nothing listens")));
  EXPECT_THAT(get_failed_steps(make_routed_arguments(oss.get_nid(), remote_nid)),
              ElementsAre(HasSubstr("the gateway reports that routing is disabled")));
}

TEST_F(Program, BadArgumentsAreUsageErrors) {
  EXPECT_THAT(run_ulnet("2>&1 fs df 127.0.0.1@tcp:/waytoolong", 2), HasSubstr("1 to 8 letters"));
  EXPECT_THAT(run_ulnet("2>&1 fs df --help"), HasSubstr("--human-readable"));
  EXPECT_THAT(run_ulnet(std::format("2>&1 fs df {}:/other", mgs.get_nid()), 1),
              HasSubstr("no file system named"));
}

}  // namespace
}  // namespace ulnet::lustre
