// Replays one side of a capture between two kernels, and expects the other side's bytes from a live
// node.
#include <algorithm>
#include <map>

#include "drivers/tcp/scripted_peer_fixture.hpp"

namespace ulnet::test {
namespace {

struct Capture {
  const char* file;
  const char* initiator;
  const char* listener;
};

class Replay : public testing::TestWithParam<Capture> {
 protected:
  /// Replays the capture in order. The node is the initiator if `node_initiates`, else the
  /// listener.
  void replay_capture(bool node_initiates) {
    const auto messages = read_capture(GetParam().file, type_offset_);
    ASSERT_GE(messages.size(), 16U);
    for (const CapturedMessage& captured : messages) {
      if (!sockets_.contains(captured.initiator_port)) {
        sockets_.emplace(captured.initiator_port,
                         node_initiates ? listener_socket.value().accept()
                                        : Socket::connect(initiator, listener, lnet_port,
                                                          captured.initiator_port));
      }
      const Socket& socket = sockets_.at(captured.initiator_port);
      if (captured.from_initiator != node_initiates) {
        socket.send(translate_handle(captured));
      } else if (captured.kind == CapturedMessage::Kind::frame) {
        expect_frame(socket, {.bytes = captured.bytes, .type_offset = type_offset_});
      } else {
        expect_handshake(socket, captured);
      }
    }
    EXPECT_TRUE(reordered_frames_.empty());
  }

  Nid initiator = parse_nid(GetParam().initiator);
  Nid listener = parse_nid(GetParam().listener);
  std::optional<Socket> listener_socket;

 private:
  static void copy_field(Bytes& actual, const Bytes& expected, std::size_t offset,
                         std::size_t size) {
    actual.replace(offset, size, expected, offset, size);
  }

  [[nodiscard]] Bytes translate_handle(const CapturedMessage& captured) const {
    Bytes bytes = captured.bytes;
    if (captured.kind != CapturedMessage::Kind::frame) return bytes;
    const auto mapping = handles_.find(bytes.substr(type_offset_ + 8, 16));
    return mapping == handles_.end() ? bytes : bytes.replace(type_offset_ + 8, 16, mapping->second);
  }

  static void expect_handshake(const Socket& socket, const CapturedMessage& expected) {
    Bytes actual = socket.read(expected.bytes.size());
    if (expected.kind == CapturedMessage::Kind::hello) {
      copy_field(actual, expected.bytes, actual.size() - 24, 8);  // The incarnation.
    }
    EXPECT_EQ(actual, expected.bytes);
    EXPECT_LT(socket.get_remote_port(), 1024);
  }

  /// The node's push and its ACK of the peer's push may arrive in either order.
  Frame read_frame_of_type(const Socket& socket, std::uint64_t type) {
    while (!reordered_frames_.contains(type)) {
      const Frame received_frame = socket.read_frame(initiator.is_large() ? 4 : 3);
      if (!reordered_frames_.emplace(received_frame.get_type(), received_frame).second) {
        throw std::runtime_error("received a second unexpected frame of one type");
      }
    }
    return reordered_frames_.extract(type).mapped();
  }

  void expect_frame(const Socket& socket, const Frame& expected) {
    Frame actual = read_frame_of_type(socket, expected.get_type());
    if (actual.get_type() == lnet_put || actual.get_type() == lnet_get) {
      handles_[expected.get_handle()] = actual.get_handle();
      copy_field(actual.bytes, expected.bytes, type_offset_ + 8, 16);
    }
    if (actual.get_type() == lnet_get) {
      copy_field(actual.bytes, expected.bytes, type_offset_ + 40, 4);  // sink_length
    }
    // The captured kernels had rebuilt their ping buffers once, which incremented the sequence
    // number.
    if (initiator.is_large() && !actual.get_payload().empty()) {
      copy_field(actual.bytes, expected.bytes, type_offset_ + 48 + 24, 4);
    }
    EXPECT_EQ(actual.bytes, expected.bytes);
  }

  std::size_t type_offset_ = initiator.is_large() ? 72 : 48;
  std::map<std::uint16_t, Socket> sockets_;
  std::map<Bytes, Bytes> handles_;
  std::map<std::uint64_t, Frame> reordered_frames_;
};

TEST_P(Replay, AsListener) {
  run_in_network_namespace([this] {
    const Node node = start_node({.nids = {listener}});
    replay_capture(false);
    EXPECT_THAT(node.peers(), testing::ElementsAre(testing::Field(&PeerInfo::primary, initiator)));
  });
}

TEST_P(Replay, AsInitiator) {
  run_in_network_namespace([this] {
    listener_socket = Socket::listen(listener, lnet_port);
    const Node node = start_node({.nids = {initiator}, .timeout = std::chrono::seconds(20)});
    auto discovery = std::async(std::launch::async, [&] {
      require_value(node.worker().ping(listener).wait());
      return require_value(node.worker().discover(listener).wait());
    });
    replay_capture(true);
    const PeerInfo peer = discovery.get();
    EXPECT_EQ(peer.interfaces, std::vector<PeerInfo::Interface>{{listener}});
    EXPECT_TRUE(peer.multi_rail && peer.discovery && !peer.routing);
  });
}

INSTANTIATE_TEST_SUITE_P(
    Captures, Replay,
    testing::Values(Capture{"tcp-ping-discover.pcap", "192.0.2.12@tcp", "192.0.2.11@tcp"},
                    Capture{"tcp-2.15-ping-discover.pcap", "192.0.2.13@tcp", "192.0.2.11@tcp"},
                    Capture{"tcp-ipv6.pcap", "2001:db8::12@tcp", "2001:db8::11@tcp"}));

}  // namespace
}  // namespace ulnet::test
