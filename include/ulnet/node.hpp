// An LNet node: interfaces, and the worker threads that serve them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <ulnet/config.hpp>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/operations.hpp>
#include <ulnet/status.hpp>
#include <ulnet/worker.hpp>
#include <vector>

namespace ulnet {

/// Message and payload byte counts since the node started, as defined by `lnetctl stats show`.
struct Counters {
  std::uint64_t sent = 0;
  std::uint64_t sent_bytes = 0;
  std::uint64_t received = 0;
  std::uint64_t received_bytes = 0;
  /// Received, but matched no region, did not fit, or could not be forwarded.
  std::uint64_t dropped = 0;
  std::uint64_t dropped_bytes = 0;
  /// Failed to send, or interrupted while being received.
  std::uint64_t errors = 0;
  /// Forwarded for other nodes. Not included in the other counters.
  std::uint64_t routed = 0;
  std::uint64_t routed_bytes = 0;
  /// Resent on another path after a failure.
  std::uint64_t resent = 0;

  /// RDMA device operations: calls that posted sends, calls that posted receives, sends that
  /// requested a completion, and memory registrations.
  std::uint64_t send_posts = 0;
  std::uint64_t receive_posts = 0;
  std::uint64_t signalled_sends = 0;
  std::uint64_t registrations = 0;
};

/// All methods are thread-safe.
class Node {
 public:
  /// Takes the NIDs of `config` as their owner or as a client (see NodeRole), and starts the
  /// workers. If `config` has routes, waits up to 1 s for their gateways to reply.
  static Result<Node> start(Config config);

  Node(Node&&) noexcept;
  Node& operator=(Node&&) noexcept;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  /// Fails pending operations with Errc::stopped, and waits up to 1 s for completed sends to be
  /// transmitted. Must not run on a worker.
  ~Node();

  [[nodiscard]] std::size_t worker_count() const;
  [[nodiscard]] Worker& worker(std::size_t index = 0) const;
  /// Returns the worker that owns the connections to `peer`. Operations started on that worker need
  /// no cross-thread handoff.
  [[nodiscard]] Worker& worker_for(const Nid& peer) const;

  /// Sets whether `portal` is lazy; see `Config::lazy_portals`. Passing false drops its delayed
  /// messages.
  [[nodiscard]] Result<void> set_lazy(Portal portal, bool lazy) const;

  /// Returns the local NIDs, primary first, excluding `0@lo`.
  [[nodiscard]] std::vector<Nid> nids() const;
  /// Returns the PID of this node on `local_nid`. It is `lustre_pid`, except on a client's tcp
  /// NIDs.
  [[nodiscard]] Pid get_pid(const Nid& local_nid) const;
  /// Fails with Errc::nid_in_use if NodeRole::automatic made this node a client, so that peers
  /// cannot connect to it. For servers; rpc::Service::start() calls it.
  [[nodiscard]] Result<void> check_role() const;
  /// Returns the peers known through discovery, whichever side initiated it.
  [[nodiscard]] std::vector<PeerInfo> peers() const;
  [[nodiscard]] Counters counters() const;
  /// Returns the counters of `interface`, or all zeros if it is not a local NID.
  [[nodiscard]] Counters counters(const Nid& interface) const;
  [[nodiscard]] std::vector<InterfaceStatus> interfaces() const;
  [[nodiscard]] std::vector<RailStatus> rails() const;
  [[nodiscard]] std::vector<RouteStatus> routes() const;
  /// Queries every worker, so it must not be called on a worker.
  [[nodiscard]] RouterStatus router() const;

  /// Notifies peers that this router has stopped routing, and keeps forwarding until all of them
  /// have acknowledged, each kernel peer that ignores pushes has made a router check (up to 65 s by
  /// default), and there has been no traffic for 1 s. Blocks, so it must not be called on a worker.
  [[nodiscard]] Result<void> drain(Duration timeout) const;

  class Impl;
  explicit Node(std::unique_ptr<Impl> impl);

 private:
  std::unique_ptr<Impl> impl_;
};

/// Returns a NID with which a client can reach `peer`: on the net of `peer`, with the source
/// address from the IP routing table. For a peer on this host, the address is a loopback
/// address. If one of `routes` leads to the net of `peer`, returns a NID that reaches the gateway
/// instead.
Result<Nid> choose_source(const Nid& peer, std::span<const Route> routes = {});

}  // namespace ulnet
