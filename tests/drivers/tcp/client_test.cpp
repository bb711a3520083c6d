// What a kernel peer sees of a client, and what a node accepts from one.
#include "drivers/tcp/scripted_peer_fixture.hpp"
#include "drivers/tcp/sharing.hpp"
#include "runtime/unix_socket.hpp"

namespace ulnet::test {
namespace {

constexpr std::uint64_t user_pid_flag = 0x80000000;
constexpr std::size_t hello_pid_offset = 24;
constexpr std::size_t frame_source_pid_offset = 44;

class ClientPid : public ScriptedPeerFixture {
 protected:
  /// Accepts a connection and reads its hello. Returns the socket and the hello's source PID.
  std::pair<Socket, std::uint64_t> accept_with_pid() {
    Socket socket = get_listener().accept();
    const std::uint64_t pid = read_integer(socket.read(16 + 56), 16 + hello_pid_offset, 4);
    return {std::move(socket), pid};
  }

  /// Like accept_with_pid(), but skips the client's own bulk connections.
  Socket accept_responder() {
    for (;;) {
      auto [socket, pid] = accept_with_pid();
      if (pid == lustre_pid) return std::move(socket);
    }
  }
};

TEST_F(ClientPid, HasTheUserFlagAndWaitsForTheResponder) {
  config.role = NodeRole::client;
  const Bytes data;
  start_put(data);
  const auto [socket, pid] = accept_with_pid();
  EXPECT_EQ(pid & 0xf0000000, user_pid_flag);
  send_hello_reply(socket);

  const Socket responder = accept_responder();
  EXPECT_TRUE(socket.is_idle_for());
  send_hello_reply(responder);
  EXPECT_EQ(read_integer(socket.read_frame().bytes, frame_source_pid_offset, 4), pid);

  responder.send(encode_from_peer(make_ping()));
  while (socket.read_frame().get_type() != lnet_reply) {
  }
}

TEST_F(ClientPid, AnswersDiscoveryAlthoughItsElectionNameIsTaken) {
  const runtime::Descriptor name = runtime::open_unix_socket(
      bind, SOCK_STREAM, tcp::make_responder_name(node_nid, test_port, peer_nid, 0));
  ASSERT_TRUE(name);
  config.role = NodeRole::client;
  const Bytes data;
  start_put(data);
  const Socket socket = accept_connection();
  send_hello_reply(accept_responder());
}

TEST_F(ClientPid, MustBeTheSourceOfItsMessages) {
  const Bytes pid = encode_integer(user_pid_flag | 7U, 4);
  const Socket socket = connect();
  socket.send(encode_request(node_nid) +
              encode_hello({.from = peer_nid, .to = node_nid}).replace(hello_pid_offset, 4, pid));
  ASSERT_EQ(read_hello(socket).type, control);

  socket.send(encode_from_peer(make_ping()));
  socket.send(encode_from_peer(make_ping()).replace(frame_source_pid_offset, 4, pid));
  EXPECT_EQ(socket.read_frame().get_type(), lnet_reply);
  EXPECT_EQ(get_node().counters().dropped, 1U);
}

}  // namespace
}  // namespace ulnet::test
