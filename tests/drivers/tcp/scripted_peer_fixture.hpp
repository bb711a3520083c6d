// A test fixture with a live node and a scripted peer.
#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <optional>

#include "drivers/tcp/scripted_peer.hpp"
#include "support/nodes.hpp"

namespace ulnet::test {

inline constexpr std::size_t mebibyte = 1U << 20U;

/// The fields of a received version 3 hello.
struct ReceivedHello {
  std::uint64_t version;
  std::uint64_t incarnation;
  std::uint64_t type;
};
ReceivedHello read_hello(const Socket& socket);

using TransferFuture = std::future<Result<Transferred>>;

class ScriptedPeerFixture : public testing::Test {
 public:
  /// Starts the node with `config` on first use.
  const Node& get_node();
  Worker& get_worker() { return get_node().worker(); }
  /// Exposes `bytes` on portal 1 for PUT and GET from any peer.
  void expose(Bytes& bytes, Exposure exposure = {});
  TransferFuture start_put(const Bytes& data, const PutOptions& options = {});
  TransferFuture start_get(Bytes& buffer, const Limits& limits = {});

  /// Connects to the node and sends nothing.
  Socket connect();
  /// Connects to the node and sends the connection request and the hello.
  Socket connect(HelloFields fields);
  /// Like connect(), and also reads the node's hello. Throws if the node refuses.
  Socket establish_connection(const HelloFields& fields = {});
  /// Accepts a connection from the node, checks its request, and expects a hello of `type`.
  Socket accept_hello(std::uint32_t type = control);
  void send_hello_reply(const Socket& socket, HelloFields fields = {}) const;
  /// Like accept_hello(), and also sends the reply.
  Socket accept_connection(std::uint32_t type = control);

  [[nodiscard]] Bytes encode_from_peer(const Message& message, WireFormat format = {}) const {
    return encode_frame(peer_nid, node_nid, message, format);
  }
  [[nodiscard]] Bytes encode_from_node(const Message& message, WireFormat format = {}) const {
    return encode_frame(node_nid, peer_nid, message, format);
  }
  static Message make_ping();
  /// Pings the node. The reply also proves that all earlier frames on `socket` were processed.
  void expect_ping_reply(const Socket& socket, WireFormat format = {}) const;
  void expect_other_peers_served();
  /// Waits for the node to log a line that contains `text`.
  testing::AssertionResult wait_for_log(std::string_view text);

  Nid node_nid = allocate_nid();
  Nid peer_nid = allocate_nid();
  Config config = make_test_config(node_nid);
  /// A buffer for regions and operations. It outlives the node.
  Bytes memory;

 private:
  std::optional<Socket> listener_;
  std::mutex log_mutex_;
  std::string log_;
  std::optional<Node> node_;

 protected:
  const Socket& get_listener();
  void stop_node() { node_.reset(); }
};

/// Runs `command`. Returns true if its exit status is 0.
bool run_command(std::vector<std::string> command);

/// Re-executes the current test in new user and network namespaces, and runs `body` there with all
/// capabilities. The local addresses are 192.0.2.11 to .13 and 2001:db8::11 to ::12. Packets to
/// 203.0.113.0/24 are discarded, and no other address has a route.
void run_in_network_namespace(const std::function<void()>& body);

}  // namespace ulnet::test
