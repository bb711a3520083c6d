// A node's settings and their defaults.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <ulnet/nid.hpp>
#include <ulnet/operations.hpp>
#include <ulnet/route.hpp>
#include <ulnet/time.hpp>
#include <vector>

namespace ulnet {

enum class Accept : std::uint8_t {
  secure,  ///< Only from source ports below 1024, as the kernel does.
  all,     ///< Also from other ports, if the peer's NID matches its source address.
};

struct TcpConfig {
  /// The port on which this node listens and to which it connects on every peer.
  std::uint16_t port = 988;
  Accept accept = Accept::secure;
  /// The number of bulk connections to open to each peer, in each direction.
  std::size_t connections_per_peer = 1;
  /// A peer is disconnected if a handshake or a frame stalls for this long, or if its host
  /// acknowledges no data for this long.
  Duration timeout = std::chrono::seconds(50);
  /// Replaces `timeout` for unacknowledged data when the peer has another path. The connect timeout
  /// is then three quarters of this value, and keepalives start after one quarter.
  Duration failover_timeout = std::chrono::seconds(4);
  /// How long a live peer may apply back-pressure, by not reading, before it is disconnected.
  Duration back_pressure_timeout = std::chrono::minutes(10);
  /// The idle time after which a keepalive is sent.
  Duration keepalive = std::chrono::seconds(30);
};

struct O2ibConfig {
  /// The RDMA CM port on which this node listens and to which it connects on every peer.
  std::uint16_t port = 987;
  Accept accept = Accept::secure;
  /// The number of unread messages allowed per side on an outgoing connection. A kernel peer with a
  /// lower `peer_credits` logs an error, and this node reconnects with the peer's value.
  std::size_t queue_depth = 8;
  /// The maximum queue depth of an incoming connection. Each unit locks 8 KiB of memory per
  /// connection.
  std::size_t max_queue_depth = 128;
  std::size_t connections_per_peer = 1;
  /// If false, or if the device has no memory windows, a destination buffer is registered per
  /// transfer.
  bool memory_windows = true;
  /// A peer is disconnected if connection setup, credit return or a transfer stalls for this long.
  Duration timeout = std::chrono::seconds(50);
  /// The time without a send after which a connection sends a NOOP.
  Duration keepalive = std::chrono::seconds(100);
};

/// Router buffer pools grow on demand up to these limits, which are divided equally among the
/// workers.
struct RouterConfig {
  std::size_t tiny_buffers = 2048;    ///< For messages with no payload.
  std::size_t small_buffers = 16384;  ///< For up to 4 KiB.
  std::size_t large_buffers = 1024;   ///< For up to 1 MiB.
  /// The number of large buffers that messages from one directly connected peer may hold. The limit
  /// for tiny and small buffers is 16 times this value.
  std::size_t sender_credits = 64;
  /// The same limit for the messages that one worker queues for one next hop.
  std::size_t next_hop_limit = 16;
  /// The longest interval between the router checks of this router's peers. A drain waits this long
  /// for peers that ignore pushes, and a net that is silent for 50 s more is reported as down.
  Duration peers_check_interval = std::chrono::seconds(60);
};

/// The credits of one net. An unset field takes the value of the field of Config with that name.
struct NetCredits {
  std::optional<std::size_t> peer_credits{};
  std::optional<std::size_t> interface_credits{};
};

/// Whether a node owns its NIDs. The owner of a NID listens and has PID 12345, so peers can connect
/// to it. Any number of clients can share a tcp NID with the owner and with each other. A client
/// has a PID of its own, does not listen and is not Multi-Rail. An o2ib NID is never shared.
enum class NodeRole : std::uint8_t {
  automatic,  ///< The owner if all NIDs are free, and otherwise a client.
  owner,      ///< Node::start() fails with Errc::nid_in_use if a NID has an owner already.
  client,     ///< Leaves the NIDs free for an owner, which may start or exit at any time.
};

enum class LogLevel : std::uint8_t { info, warning };

/// Called on any worker, with one line of printable text. It must not block.
using LogHandler = std::function<void(LogLevel, std::string_view)>;

struct Config {
  /// The node's interfaces, primary first. `0@lo` is always added.
  std::vector<Nid> nids;
  std::size_t workers = 1;

  /// For a short-lived program: implies NodeRole::client, and the node does not monitor link state.
  bool one_shot = false;

  /// Whether to start although an interface's address is missing, and use the interface when the
  /// address appears. An interface that fails to start is also down and retried, unless all fail.
  bool wait_for_interfaces = false;

  /// Whether to discover the NIDs of peers, and to push the local NIDs to them.
  bool discovery = true;
  /// Statically configured Multi-Rail peers: the NIDs of each, primary first.
  std::vector<std::vector<Nid>> peers{};
  std::vector<Route> routes{};
  /// The ping interval for a gateway that is up. For one that is down it is at most 2 s.
  Duration check_interval = std::chrono::seconds(30);
  /// The timeout of a health check of a gateway or a rail.
  Duration check_timeout = std::chrono::seconds(10);
  /// Whether a route is down while its gateway's interfaces on the remote net are down.
  bool avoid_asym_router_failure = true;
  /// Whether to drop messages that arrive through a router that is not a gateway to their source
  /// net.
  bool drop_asym_route = false;

  /// Whether to forward other nodes' messages between the local nets.
  bool routing = false;
  RouterConfig router{};

  /// The default timeout of operations, and the timeout of messages queued in a router.
  Duration timeout = std::chrono::seconds(50);
  /// The maximum number of messages in a driver at a time, per peer and per interface. Payloads
  /// below 4 KiB and larger ones each have `peer_credits` of their own.
  std::size_t peer_credits = 8;
  std::size_t interface_credits = 256;
  /// Portals on which an unmatched PUT is delayed until a matching region is exposed, for up to
  /// `timeout`.
  std::vector<Portal> lazy_portals{};
  /// How long an idle worker polls before it sleeps.
  Duration spin = std::chrono::microseconds(100);

  TcpConfig tcp{};
  O2ibConfig o2ib{};
  LogHandler log{};

  /// Overrides `peer_credits` and `interface_credits` for the interfaces on each net, including
  /// those added later. `0@lo` has fixed credits.
  std::map<Net, NetCredits> net_credits{};

  /// `routing` implies NodeRole::owner.
  NodeRole role = NodeRole::automatic;
};

/// The fields of Config that can be changed on a running node; see <ulnet/control.hpp>.
struct Tunables {
  bool routing = false;
  RouterConfig router{};
  bool drop_asym_route = false;
  bool discovery = true;
  Duration timeout = std::chrono::seconds(50);
};

/// Copies the tunable fields out of `config`.
Tunables get_tunables(const Config& config);
/// Overwrites the tunable fields of `config` with `values`.
void apply_tunables(Config& config, const Tunables& values);

inline constexpr std::size_t max_workers = 256;
/// The maximum number of NIDs per node, local or peer, that discovery supports. Equal to the
/// kernel's limit.
inline constexpr std::size_t max_node_nids = 199;

}  // namespace ulnet
