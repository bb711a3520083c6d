// Fuzz targets for the services, on simulated networks.
//
// Most service messages are valid only if they contain an ID that the other side has just
// generated. Therefore a real client talks to a real server, and the input describes mutations of
// the messages in transit.
#include <sys/socket.h>

#include <format>
#include <thread>
#include <ulnet/rpc.hpp>

#include "cli/callers/control_server.hpp"
#include "cli/commands/commands.hpp"
#include "daemon/frame.hpp"
#include "fuzz/target.hpp"
#include "lustre/log_writer.hpp"
#include "lustre/status/target_query.hpp"
#include "node/node_impl.hpp"
#include "selftest/call.hpp"
#include "selftest/framework.hpp"
#include "selftest/test_server.hpp"
#include "simulation/host.hpp"
#include "support/results.hpp"

namespace ulnet::fuzz {
namespace {

using namespace std::chrono_literals;
using simulation::Packet;
using simulation::run_on_worker;
using test::parse_nid;
using test::require_value;

void check_log(LogLevel /*level*/, std::string_view line) { expect_one_line(line); }

Config make_host_config(std::string_view local_nid) {
  return {.nids = {parse_nid(local_nid)}, .log = check_log};
}

/// A mutation of one message, decoded from 16 input bytes.
struct Mutation {
  enum class Kind : std::uint8_t { set, set_small, add, header, resize, copies, replay, count };

  explicit Mutation(Input input)
      : message_index(input.read_byte() % 80U),
        kind(static_cast<Kind>(input.read_byte() % static_cast<unsigned>(Kind::count))),
        position(input.read_u16()),
        value(input.read_bytes(1 + (input.read_byte() % 11U))) {}

  void apply(std::span<std::byte> bytes) const {
    if (bytes.empty() || value.empty()) return;
    // Fields are aligned, and most of the significant ones are in the first 512 bytes.
    const std::size_t max_offset =
        position % 4 < 3 ? std::min<std::size_t>(bytes.size(), 512) : bytes.size();
    const auto field = bytes.subspan((position & ~std::size_t{3}) % max_offset);
    if (kind == Kind::add) {
      field[0] = static_cast<std::byte>(std::to_integer<int>(field[0]) + (value[0] % 8));
    } else {
      const std::string bits =
          kind == Kind::set_small ? std::string{value[0], 0, 0, 0} : std::string(value);
      std::memcpy(field.data(), bits.data(), std::min(bits.size(), field.size()));
    }
  }

  /// An index into the sequence of all messages that the two nodes send.
  std::size_t message_index;
  Kind kind;
  std::size_t position;
  std::string_view value;
};

/// A client and a server node. The first input byte selects the schedule and the faults, and the
/// rest encode mutations.
class NodePair {
 public:
  explicit NodePair(Input input) : random(Input(input).read_byte()) {
    const std::uint8_t fault_selector = input.read_byte();
    while (!input.get_remaining().empty()) mutations_.emplace_back(Input(input.read_bytes(16)));
    network.set_faults(
        {.max_delay = fault_selector % 4 == 3 ? 3s : 0s,
         .disconnect_odds = fault_selector % 8 > 5 ? 20U : 0U,
         .mutate_packet = [this](Packet& packet) { return apply_mutations(packet); }});
    client.start();
    server.start();
  }

  ~NodePair() {
    network.set_faults({});
    const auto is_idle = [this] {
      return client.find_busy_resource() == nullptr && server.find_busy_resource() == nullptr;
    };
    EXPECT_TRUE(scheduler.run_until(is_idle, 1000s))
        << client.find_busy_resource() << ", " << server.find_busy_resource();
  }

  /// Runs `task` on the client. The task must complete under any mutation.
  template <class T>
  T run(Task<T> task) {
    std::optional<T> result;
    run_on_worker(client.pick_worker(), [&] {
      detail::start(std::move(task), [&result](T value) { result = std::move(value); });
    });
    scheduler.run_until([&result] { return result.has_value(); }, 1000s);
    return std::move(result).value();
  }

  test::Random random;
  simulation::Scheduler scheduler{random};
  simulation::Network network{scheduler};
  simulation::Host client{scheduler, network, make_host_config("192.0.2.1@tcp")};
  simulation::Host server{scheduler, network, make_host_config("192.0.2.2@tcp")};
  /// Called for each message after the mutations.
  std::function<void(Packet&)> filter_packet = [](Packet&) {};

 private:
  std::size_t apply_mutations(Packet& packet) {
    std::size_t copies = 1;
    previous_payloads_.push_back(packet.payload);
    const bool can_have_payload = packet.header.type == wire::MessageType::put ||
                                  packet.header.type == wire::MessageType::reply;
    for (const Mutation& mutation : mutations_) {
      if (mutation.message_index + 1 != previous_payloads_.size()) continue;
      if (mutation.kind == Mutation::Kind::header) {
        mutate_header(packet.header, mutation);
      } else if (mutation.kind == Mutation::Kind::copies) {
        copies = mutation.position % 4;
      } else if (mutation.kind == Mutation::Kind::resize && can_have_payload) {
        packet.payload.resize(mutation.position % ((2 * packet.payload.size()) + 64));
      } else if (mutation.kind == Mutation::Kind::replay && can_have_payload) {
        packet.payload = previous_payloads_[mutation.position % previous_payloads_.size()];
      } else {
        mutation.apply(packet.payload);
      }
    }
    filter_packet(packet);
    packet.header.payload_bytes = static_cast<std::uint32_t>(packet.payload.size());
    // This network has no delay, so an endless exchange would stop the simulated clock.
    return previous_payloads_.size() < 1000 ? copies : 0;
  }

  /// Mutates only the handle and later fields. The tcp target covers addresses, types and lengths.
  static void mutate_header(wire::Header& header, const Mutation& mutation) {
    std::array<std::byte, wire::get_header_size(wire::NidForm::narrow)> bytes{};
    wire::Writer writer(bytes.data());
    wire::encode(header, wire::NidForm::narrow, writer);
    mutation.apply(std::span(bytes).last(40));
    header = wire::decode_header(bytes.data(), wire::NidForm::narrow);
  }

  std::vector<Mutation> mutations_;
  std::vector<Bytes> previous_payloads_;
};

/// Returns seeds with mutations of each kind, which apply to a message index that is never reached.
Seeds make_mutation_seeds() {
  Seeds seeds{std::string(1, '\0')};
  for (char kind = 0; kind < static_cast<char>(Mutation::Kind::count); ++kind) {
    seeds.push_back(seeds.back() + std::string{79, kind}.append(14, '\1'));
  }
  return seeds;
}

// PtlRPC

struct TestRequest {
  std::uint8_t seconds = 0;
  std::string text;
  std::vector<std::uint16_t> reply_sizes{10};
  auto buffers() { return std::tie(seconds, text, reply_sizes); }
};

using Method = rpc::Method<TestRequest, std::string>;
constexpr Method synchronous_method{.opcode = 1};
constexpr std::array coroutine_methods{
    Method{.opcode = 2}, Method{.opcode = 3, .bulk = rpc::Bulk::to_client, .repeatable = true},
    Method{.opcode = 4, .bulk = rpc::Bulk::to_server}};

Result<std::string> handle_request(rpc::Call<TestRequest> call) {
  expect_one_line(call.caller().target + call.caller().uuid);
  if (call.request().reply_sizes.empty()) return rpc::refuse(ENOENT, "reply_sizes is empty");
  return std::string(call.request().reply_sizes.front(), '.');
}

Task<Result<std::string>> handle_request_async(rpc::Bulk bulk, rpc::Call<TestRequest> call) {
  std::ignore = co_await call.worker().sleep(call.request().seconds * 1s, &call.stop_token());
  Bytes data(100);
  Result<Transferred> transfer_result;
  if (bulk == rpc::Bulk::to_client) transfer_result = co_await call.push(data);
  if (bulk == rpc::Bulk::to_server) transfer_result = co_await call.pull(data);
  if (!transfer_result) co_return fail(transfer_result.error());
  co_return handle_request(call);
}

Task<> make_call(rpc::Client& client, Method method, TestRequest request,
                 std::size_t& failure_count) {
  Bytes memory(100);
  rpc::CallOptions options;
  if (method.bulk == rpc::Bulk::to_client) options.bulk_in = memory;
  if (method.bulk == rpc::Bulk::to_server) options.bulk_out = memory;
  const auto reply = co_await client.call(method, request, options);
  if (!check_result(reply)) ++failure_count;
}

Task<bool> make_calls(Worker& worker, rpc::ClientOptions options) {
  rpc::Client client(worker, std::move(options));
  std::size_t failure_count = 0;
  std::vector<Task<>> calls;
  calls.reserve(coroutine_methods.size());
  for (const Method& method : coroutine_methods) {
    calls.push_back(make_call(client, method, {}, failure_count));
  }
  co_await when_all(std::move(calls));
  // A refused call, a call whose reply is truncated, and a call that needs early replies.
  const std::array requests{TestRequest{.reply_sizes = {}}, TestRequest{.reply_sizes = {3000}},
                            TestRequest{.seconds = 30}};
  for (const TestRequest& request : requests) {
    Task<> call = make_call(client, request.seconds > 0 ? coroutine_methods[0] : synchronous_method,
                            request, failure_count);
    co_await call;
  }
  const auto disconnect_result = co_await client.disconnect();
  co_return check_result(disconnect_result) && failure_count == 1;
}

bool run_rpc(std::string_view input) {
  NodePair pair{Input(input)};
  std::optional<rpc::Service> service(std::in_place, *pair.server.get_node(),
                                      rpc::ServiceOptions{.max_running = 3});
  service.value().handle(synchronous_method, handle_request);
  for (const Method& method : coroutine_methods) {
    service.value().handle(method, std::bind_front(handle_request_async, method.bulk));
  }
  require_value(service.value().start());
  const bool valid =
      pair.run(make_calls(pair.client.pick_worker(), {.nids = pair.server.config.nids}));
  run_on_worker(pair.server.pick_worker(), [&] { service.reset(); });
  return valid;
}

// The target queries of `ulnet fs df`.

Task<Result<lustre::mgs::NidTableReply>> handle_read_nid_table(
    rpc::Call<lustre::mgs::NidTableRequest> call) {
  const Bytes table = lustre::make_nid_table_entry(7, parse_nid("192.0.2.2@tcp"));
  std::ignore = co_await call.push(table);
  co_return lustre::mgs::NidTableReply{};
}

bool run_fs(std::string_view input) {
  namespace mgs = lustre::mgs;
  NodePair pair{Input(input)};
  const lustre::Host& host = pair.server.config.nids;
  lustre::LogWriter log;
  log.add_target(lustre::TargetKind::mdt, 0, {host});
  log.add_target(lustre::TargetKind::ost, 7, {{parse_nid("192.0.2.3@tcp")}, host});

  std::vector<rpc::Service> services;
  for (const rpc::Protocol& protocol :
       {mgs::protocol, lustre::mdt::protocol, lustre::ost::protocol}) {
    services.emplace_back(*pair.server.get_node(), rpc::ServiceOptions{.protocol = protocol});
  }
  services[0].handle(mgs::open_log, [](rpc::Call<mgs::OpenLog>) { return mgs::LogCursor{}; });
  services[0].handle(mgs::read_log_header, [&](rpc::Call<mgs::LogCursor>) { return log.header; });
  services[0].handle(mgs::read_log_block, [&](rpc::Call<mgs::LogCursor>) {
    return mgs::LogBlock{{.saved_index = log.header.last_index}, log.blocks.front()};
  });
  services[0].handle(mgs::read_nid_table, handle_read_nid_table);
  const auto statfs = [](rpc::Call<rpc::Nothing>) { return lustre::Statfs{9, 5, 4, 9, 5, 4096}; };
  services[1].handle(lustre::mdt::statfs, statfs);
  services[2].handle(lustre::ost::statfs, statfs);
  for (rpc::Service& service : services) require_value(service.start());

  const auto reports = pair.run(
      lustre::query_targets(pair.client.pick_worker(), {.mgs_nids = host, .fs_name = "demo"},
                            lustre::QueryType::usage, {.time = pair.scheduler.now() + 60s}));
  run_on_worker(pair.server.pick_worker(), [&] { services.clear(); });
  if (!check_result(reports)) return false;
  for (const lustre::TargetReport& report : *reports) {
    if (report.error) expect_one_line(report.error->message);
  }
  const lustre::Space space = lustre::get_total_capacity(*reports).bytes;
  EXPECT_LE(space.get_percent_used(), 100U);
  return space.total > 0;
}

// Selftest

namespace st = selftest;

/// The components of a selftest::Service, whose destructor cannot be used because it waits in real
/// time.
class TestNode {
 public:
  TestNode(NodePair& pair, const simulation::Host& host)
      : pair_(pair), worker_(host.pick_worker()) {
    const runtime::Loop::Scope scope(node::get_context(worker_).loop);
    resources_ = std::make_shared<st::Resources>(
        *host.get_node(), st::ServiceOptions{.memory_bytes = 4U << 20U, .log = check_log});
    test_server_ = std::make_unique<st::TestServer>(*resources_, worker_);
    framework_ = std::make_unique<st::Framework>(resources_, [this] { test_server_->abort(); });
  }

  ~TestNode() {
    run_on_worker(worker_, [this] {
      framework_->close();
      test_server_->close();
    });
    const auto is_idle = [this] {
      const runtime::Loop::Scope scope(node::get_context(worker_).loop);
      return framework_->is_idle() && test_server_->is_idle();
    };
    EXPECT_TRUE(pair_.scheduler.run_until(is_idle, 1000s));
    run_on_worker(worker_, [this] {
      framework_.reset();
      test_server_.reset();
    });
  }

 private:
  NodePair& pair_;
  Worker& worker_;
  std::shared_ptr<st::Resources> resources_;
  std::unique_ptr<st::TestServer> test_server_;
  std::unique_ptr<st::Framework> framework_;
};

/// Returns the reply, or nullopt if the call fails or the status is not `ok`.
template <class Request>
Task<std::optional<typename Request::Reply>> send_selftest_request(const NodePair& pair,
                                                                   Request request, st::Bulk bulk) {
  request.session = {.console = st::PackedNid::from_nid(pair.client.config.nids[0]), .stamp = 1};
  st::Call call(pair.client.pick_worker(), 10s);
  const auto reply =
      co_await call.send(pair.server.config.nids[0], request, st::known_features, bulk);
  if (!check_result(reply) || reply->body.status != st::Status::ok) co_return std::nullopt;
  co_return reply->body;
}

/// An unbounded loop count would stop the simulated clock.
void limit_loop_count(Packet& packet) {
  auto request = st::decode<st::AddTest>(packet.payload, st::AddTest::type);
  if (!request) return;
  request->body.loops &= 3;
  pack(pack(packet.payload.data(), request->header, request->order), request->body, request->order);
}

/// The client acts as the console, and makes the server run a test of each kind against it.
bool run_selftest(std::string_view input) {
  NodePair pair{Input(input)};
  pair.filter_packet = limit_loop_count;
  const TestNode client(pair, pair.client);
  const TestNode server(pair, pair.server);
  Bytes list(st::Destination::bytes);
  pack(list.data(), st::Destination{st::PackedNid::from_nid(pair.client.config.nids[0])});

  bool valid = true;
  const auto run_request = [&](auto request, const st::Bulk& bulk = {}) {
    const auto reply = pair.run(send_selftest_request(pair, request, bulk));
    valid = valid && reply;
    return reply;
  };
  run_request(st::MakeSession{.name = {"fuzz"}});
  st::AddTest test{.batch = 1, .test = st::ServiceId::ping, .loops = 2, .concurrency = 1};
  run_request(test);
  test.is_client = 1;
  test.destination_count = 1;
  run_request(test, {.source = list});
  test.test = st::ServiceId::brw;
  for (const std::uint16_t direction : {st::brw_read, st::brw_write}) {
    test.brw = {.direction = direction, .check = 3, .length = 64};
    run_request(test, {.source = list});
  }
  run_request(st::Batch{.batch = 1, .opcode = st::Batch::Opcode::run});
  run_request(st::Batch{.batch = 1, .opcode = st::Batch::Opcode::query, .test_index = 1});
  pair.scheduler.run_for(1s);
  run_request(st::Debug{});
  const auto counters = run_request(st::Stat{});
  run_request(st::Batch{.batch = 1, .opcode = st::Batch::Opcode::stop});
  run_request(st::RemoveSession{});
  return valid && counters && counters->rpcs.sent == 6 && counters->tests.brw_errors == 0;
}

// The control socket. Commands are executed on the only node of a simulated network.

/// `input` is either raw frames, or `$` and a command line followed by lines of standard input.
void send_request(const daemon::Socket& socket, std::string_view input) {
  using Kind = daemon::Frame::Kind;
  if (!input.starts_with('$')) {
    std::ignore = socket.write(input, daemon::no_deadline);
    return;
  }
  const std::size_t end = std::min(input.find('\n'), input.size());
  std::istringstream words{std::string(input.substr(1, end - 1))};
  for (std::string word; std::getline(words, word, ' ');) {
    send_frame(socket, Kind::argument, word, daemon::no_deadline);
  }
  send_frame(socket, Kind::file_path, "-", daemon::no_deadline);
  send_frame(socket, Kind::file_bytes, input.substr(end), daemon::no_deadline);
  send_frame(socket, Kind::run, "", daemon::no_deadline);
}

/// End of stream completes a truncated request and cancels a long-running command. It would also
/// cancel a query.
bool needs_end_of_stream(std::string_view input) {
  constexpr std::array long_commands{"ping", "discover", "selftest", "fs", "doctor"};
  return !input.starts_with('$') ||
         std::ranges::any_of(long_commands, [&](const char* name) { return input.contains(name); });
}

bool run_control(std::string_view input) {
  test::Random random(1);
  simulation::Scheduler unused(random);
  simulation::Network network(unused);
  network.set_faults({.max_delay = {}});
  Config config = make_host_config("192.0.2.1@tcp");
  config.routes = {require_value(Route::parse("tcp1=192.0.2.3@tcp"))};
  config.peers = {{parse_nid("192.0.2.4@tcp"), parse_nid("192.0.2.5@tcp")}};
  const auto make_driver = [&network](NetType) { return network.make_driver(); };
  const Node node =
      require_value(Node::Impl::create(config, {.clock = std::make_shared<runtime::Clock>(),
                                                .make_driver = make_driver,
                                                .uses_host = false}));
  runtime::Loop& loop = node::get_context(node.worker()).loop;
  const std::jthread worker([&loop](const std::stop_token& stop) {
    const std::stop_callback on_stop(stop, [&loop] { loop.post([&loop] { loop.stop(); }); });
    loop.run();
  });

  static const Watchdog watchdog;
  daemon::Daemon host(node, config, watchdog, {}, {}, std::size_t{1} << 30U);
  const std::string name = std::format("@ulnet-fuzz-{}", getpid());
  const cli::ControlServer server(require_value(daemon::Socket::listen_unix(name)), host,
                                  cli::add_daemon_commands);
  const daemon::Socket socket = require_value(daemon::Socket::connect_unix(name));
  send_request(socket, input);
  if (needs_end_of_stream(input)) shutdown(socket.get_fd(), SHUT_WR);
  daemon::Frame last;
  while (auto frame = receive_frame(socket, 1U << 30U, daemon::no_deadline)) {
    last = std::move(*frame);
  }
  EXPECT_EQ(last.kind, daemon::Frame::Kind::exit);
  return last.bytes == "0";
}

Seeds make_control_seeds() {
  using namespace std::string_literals;
  return {"i\0\0\0\0"s,
          "t\0\0\0\0w\x09\0\0\0list_nidsr\0\0\0\0"s,
          "$net show --verbose 2 --net tcp",
          "$net add --nid 192.0.2.9@tcp2",
          "$peer add --prim_nid 192.0.2.6@tcp --nid 192.0.2.[7-8]@tcp",
          "$peer del --prim_nid 192.0.2.4@tcp --nid 192.0.2.5@tcp",
          "$route add --net o2ib --gateway 192.0.2.4@tcp --hop 2 --priority 1",
          "$route del --net tcp1 --gateway 192.0.2.3@tcp",
          "$set transaction_timeout 20",
          "$stats show --json",
          "$export --backup",
          "w\x09\0\0\0list_nidsh\x03\0\0\0mgsa\x09\0\0\0"
          "192.0.2.8r\0\0\0\0"s,
          "$import --add\nroute:\n  - net: tcp3\n    gateway: 192.0.2.4@tcp\n"};
}

}  // namespace

std::vector<Target> get_service_targets() {
  return {{"rpc", run_rpc, make_mutation_seeds},
          {"fs", run_fs, make_mutation_seeds},
          {"selftest", run_selftest, make_mutation_seeds},
          {"control", run_control, make_control_seeds}};
}

}  // namespace ulnet::fuzz
