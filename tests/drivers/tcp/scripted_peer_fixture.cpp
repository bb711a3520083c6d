#include "drivers/tcp/scripted_peer_fixture.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include <filesystem>
#include <memory>
#include <vector>

namespace ulnet::test {
namespace {

Completion<Transferred> make_completion(TransferFuture& future) {
  auto promise = std::make_shared<std::promise<Result<Transferred>>>();
  future = promise->get_future();
  return [promise](Result<Transferred> result) { promise->set_value(std::move(result)); };
}

}  // namespace

bool run_command(std::vector<std::string> command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](std::string& argument) { return argument.data(); });
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    waitpid(child, &status, 0);
  }
  return status == 0;
}

ReceivedHello read_hello(const Socket& socket) {
  const Bytes bytes = socket.read(56);
  return {.version = read_integer(bytes, 4, 4),
          .incarnation = read_integer(bytes, 32, 8),
          .type = read_integer(bytes, 48, 4)};
}

const Node& ScriptedPeerFixture::get_node() {
  if (!node_) {
    config.nids = {node_nid};
    config.log = [this](LogLevel /*level*/, std::string_view line) {
      const std::lock_guard lock(log_mutex_);
      log_.append(line) += '\n';
    };
    node_.emplace(start_node(config));
  }
  return *node_;
}

const Socket& ScriptedPeerFixture::get_listener() {
  if (!listener_) listener_ = Socket::listen(peer_nid, config.tcp.port);
  return *listener_;
}

void ScriptedPeerFixture::expose(Bytes& bytes, Exposure exposure) {
  exposure.portal = 1;
  exposure.allow = Access::put | Access::get;
  require_value(get_worker().expose(std::as_writable_bytes(std::span(bytes)), exposure)).detach();
}

TransferFuture ScriptedPeerFixture::start_put(const Bytes& data, const PutOptions& options) {
  get_listener();
  TransferFuture future;
  get_worker().put({.peer = peer_nid, .portal = 1}, std::as_bytes(std::span(data)), options,
                   make_completion(future));
  return future;
}

TransferFuture ScriptedPeerFixture::start_get(Bytes& buffer, const Limits& limits) {
  get_listener();
  TransferFuture future;
  get_worker().get({.peer = peer_nid, .portal = 1}, std::as_writable_bytes(std::span(buffer)),
                   limits, make_completion(future));
  return future;
}

Socket ScriptedPeerFixture::connect() {
  get_node();
  return Socket::connect(peer_nid, node_nid, config.tcp.port);
}

Socket ScriptedPeerFixture::connect(HelloFields fields) {
  if (fields.from.is_any()) fields.from = peer_nid;
  if (fields.to.is_any()) fields.to = node_nid;
  Socket socket = connect();
  socket.try_send(encode_request(fields.to, fields.format.big_endian) + encode_hello(fields));
  return socket;
}

Socket ScriptedPeerFixture::establish_connection(const HelloFields& fields) {
  Socket socket = connect(fields);
  if (read_hello(socket).type == refusal) {
    throw std::runtime_error("the node refused the connection");
  }
  return socket;
}

Socket ScriptedPeerFixture::accept_hello(std::uint32_t type) {
  Socket socket = get_listener().accept();
  EXPECT_EQ(socket.read(16), encode_request(peer_nid));
  EXPECT_EQ(read_hello(socket).type, type);
  return socket;
}

void ScriptedPeerFixture::send_hello_reply(const Socket& socket, HelloFields fields) const {
  if (fields.from.is_any()) fields.from = peer_nid;
  fields.to = node_nid;
  socket.send(encode_hello(fields));
}

Socket ScriptedPeerFixture::accept_connection(std::uint32_t type) {
  Socket socket = accept_hello(type);
  send_hello_reply(socket, {.type = type == control ? control : bulk_in + bulk_out - type});
  return socket;
}

Message ScriptedPeerFixture::make_ping() {
  return {.type = lnet_get,
          .handle = make_payload(16),
          .portal = 0,
          .match_bits = 0x8000000000000000,
          .length = 272};
}

void ScriptedPeerFixture::expect_ping_reply(const Socket& socket, WireFormat format) const {
  socket.send(encode_from_peer(make_ping(), format));
  const Frame reply = socket.read_frame(format.version);
  ASSERT_EQ(reply.get_type(), lnet_reply);
  EXPECT_EQ(reply.get_handle(), make_ping().handle);
  EXPECT_THAT(reply.get_payload(), testing::StartsWith("gnip"));
}

void ScriptedPeerFixture::expect_other_peers_served() {
  EXPECT_EQ(require_value(start_node().worker().ping(node_nid).wait()).primary, node_nid);
}

testing::AssertionResult ScriptedPeerFixture::wait_for_log(std::string_view text) {
  const auto get_log = [this] {
    const std::lock_guard lock(log_mutex_);
    return log_;
  };
  if (wait_until([&] { return get_log().contains(text); })) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the log is:\n" << get_log();
}

void run_in_network_namespace(const std::function<void()>& body) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment.
  if (std::getenv("ULNET_TEST_IN_NAMESPACE") != nullptr) return body();
  if (!run_command({"unshare", "-Urn", "true"})) {
    GTEST_SKIP() << "cannot create user and network namespaces: `unshare -Urn true` fails";
  }
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const char* const setup_script = R"(
    PATH=$PATH:/usr/sbin:/sbin
    ip link set lo up
    ip route add 203.0.113.0/24 dev lo
    for host in 11 12 13; do ip address add 192.0.2.$host dev lo; done
    for host in 11 12; do ip address add 2001:db8::$host dev lo nodad; done
    ULNET_TEST_IN_NAMESPACE=1 exec "$0" --gtest_brief=1 --gtest_filter="$1")";
  EXPECT_TRUE(run_command({"unshare", "-Urn", "sh", "-ec", setup_script,
                           std::filesystem::canonical("/proc/self/exe"),
                           std::string(test.test_suite_name()) + "." + test.name()}));
}

}  // namespace ulnet::test
