// The LNet selftest console: generates load between nodes and measures their throughput.
//
// A test node is a kernel with `lnet_selftest` loaded, or a node with a selftest::Service.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <ulnet/buffers.hpp>
#include <ulnet/error.hpp>
#include <ulnet/histogram.hpp>
#include <ulnet/node.hpp>
#include <vector>

namespace ulnet::selftest {

/// Data flows to the client in a read, and from it in a write.
enum class Kind : std::uint8_t { ping, read, write };

/// How much of each transfer the receiver verifies: nothing, a few words, or every word.
enum class Check : std::uint8_t { none = 1, simple = 2, full = 3 };

inline constexpr std::size_t max_concurrency = 1024;
/// The maximum number of servers per client. It does not apply to the console's own node.
inline constexpr std::size_t max_span = 341;
/// The maximum bytes in flight per client. A kernel client allocates them all up front.
inline constexpr std::size_t max_client_bytes = std::size_t{4} << 30U;
/// The maximum `ConsoleOptions::timeout`. A node expires a session after 100 s without a request.
inline constexpr Duration max_timeout = std::chrono::seconds(30);

struct Workload {
  Kind kind = Kind::ping;
  /// Must be a multiple of 8. Kind::ping ignores `size_bytes` and `check`.
  std::size_t size_bytes = max_payload_bytes;
  /// The number of RPCs that a client keeps in flight to each server.
  std::size_t concurrency = 8;
  Check check = Check::none;
};

/// Returns the memory that a ulnet client needs for each RPC in flight.
std::size_t get_client_bytes_per_rpc(const Workload& workload);

/// One client and the servers that it sends to.
struct Assignment {
  /// The wildcard selects the console's own node, which needs no Service.
  Nid client;
  std::vector<Nid> servers;
  friend bool operator==(const Assignment&, const Assignment&) = default;
};

/// Each group of `clients` clients shares the next `servers` servers, as in `lst --distribute`.
struct Distribution {
  std::size_t clients = 1;
  std::size_t servers = 1;
};

/// Assigns `servers` to `clients`. Without `distribution`, each client gets the minimum number of
/// servers that leaves no server unused. No client is assigned to itself: the list of servers is
/// rotated to avoid that, and where no rotation does, the client skips itself.
Result<std::vector<Assignment>> distribute(std::span<const Nid> clients,
                                           std::span<const Nid> servers,
                                           std::optional<Distribution> distribution = {});

struct Test {
  Workload workload;
  std::vector<Assignment> assignments;
  /// The length of the measurement.
  Duration duration = std::chrono::seconds(10);
  /// How long the load runs before the measurement starts. Capped at a fifth of `duration`.
  Duration warm_up = std::chrono::seconds(1);
};

/// Rejects values that the protocol cannot encode, and tests that are known to harm a kernel node.
Result<void> validate(const Test& test);

struct Rate {
  double rpcs_per_second = 0;
  double mib_per_second = 0;
};

enum class Role : std::uint8_t { client, server };

/// The result of one node in one role. A node that is both client and server has two.
struct NodeResult {
  Nid nid;
  Role role = Role::client;
  /// Computed from the node's own counters and clock, up to its last reply.
  Rate rate{};
  /// The number of failed RPCs and failed checks. At least 1 if `problem` is not empty.
  std::uint64_t errors = 0;
  /// A description of the failure, or empty.
  std::string problem{};
};

struct Measurement {
  Duration elapsed{};
  /// The sum over all clients.
  Rate rate{};
  std::uint64_t errors = 0;
  /// The clients, then the servers, each in the order of the assignments.
  std::vector<NodeResult> nodes{};
  /// The round-trip times of the console's own node, if it was a client.
  Histogram latency{};
};

struct ConsoleOptions {
  /// The timeout of each request to a node.
  Duration timeout = std::chrono::seconds(10);
  /// Whether to take over nodes that are in another console's session, ending that session on them.
  /// A session that a console on this host has abandoned is always ended.
  bool force = false;
  /// The interval between samples of the nodes' counters.
  Duration interval = std::chrono::seconds(1);
};

Result<void> validate(const ConsoleOptions& options);

struct ConsoleContext;

/// Runs tests one at a time, each in a new session. The node must outlive the console.
class Console {
 public:
  /// Called with the rates since the previous sample, on the thread that called measure().
  using Progress = std::function<void(const Measurement&)>;

  explicit Console(const Node& node, const ConsoleOptions& options = {})
      : node_(&node), options_(options) {}

  /// Runs `test`. Blocks, so it must not be called on a worker. Returns an error only before
  /// anything is sent: a node's failure is recorded in the Measurement, and the other nodes
  /// continue. A stop request on `stop` ends the test early. The session is always ended.
  Result<Measurement> measure(const Test& test, const std::stop_token& stop = {},
                              const Progress& progress = {});

 private:
  friend class MatrixRun;
  ConsoleContext get_context();

  const Node* node_;
  ConsoleOptions options_;
  std::set<Nid> timed_out_nids_;
};

}  // namespace ulnet::selftest
