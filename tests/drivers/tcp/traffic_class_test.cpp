// Tests that small messages do not wait behind bulk data.
#include "drivers/tcp/scripted_peer_fixture.hpp"

namespace ulnet::test {
namespace {

class BulkBacklog : public ScriptedPeerFixture {
 protected:
  static constexpr std::size_t backlog_count = 64;

  /// Queues far more bulk PUTs than the credits and the socket buffers hold, and then a small one.
  void queue_messages() {
    memory = make_payload(mebibyte);
    for (std::size_t index = 0; index < backlog_count; ++index) start_put(memory);
    get_worker().put({.peer = peer_nid, .portal = 1}, std::as_bytes(std::span(memory).first(4095)),
                     {}, {});
    get_worker().call([] {});
  }
};

TEST_F(BulkBacklog, DoesNotDelayTheControlConnection) {
  const Socket control_socket = establish_connection();
  const Socket unread_socket = establish_connection({.type = bulk_in});
  expect_ping_reply(control_socket);
  queue_messages();
  EXPECT_EQ(control_socket.read_frame().get_payload().size(), 4095U);
}

TEST_F(BulkBacklog, IsOvertakenOnASharedConnection) {
  config.peer_credits = backlog_count;
  const Socket socket = establish_connection();
  expect_ping_reply(socket);
  queue_messages();
  std::size_t bulk_count = 0;
  while (socket.read_frame().get_payload().size() == mebibyte) ++bulk_count;
  // Only the frames in the socket buffers precede the small one.
  EXPECT_LT(bulk_count, backlog_count / 2);
}

}  // namespace
}  // namespace ulnet::test
