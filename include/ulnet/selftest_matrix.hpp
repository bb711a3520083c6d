// Pairwise selftest between nodes, for locating a faulty cable or port.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <ulnet/selftest.hpp>
#include <vector>

namespace ulnet::selftest {

inline constexpr std::size_t max_pairs = 65536;

/// Tests each client NID against each server NID of another node. A node may be in both lists. If a
/// list has only one NID of a node, the node's other NIDs on the nets of both lists are added.
struct MatrixTest {
  Workload workload;
  std::vector<Nid> clients;
  std::vector<Nid> servers;
  /// The duration of each round. A node is in at most one pair per round.
  Duration duration = std::chrono::seconds(10);
  /// The maximum number of pairs per round. With 1, pairs never compete for a switch.
  std::size_t parallel = max_pairs;
  /// A pair is slow if its rate is below this fraction of `PairResult::typical`.
  double slow_below = 0.7;
};

Result<void> validate(const MatrixTest& test);

enum class Verdict : std::uint8_t { untested, good, slow, dead };

struct PairResult {
  Nid client;
  Nid server;
  Verdict verdict = Verdict::untested;
  Rate rate{};
  std::uint64_t errors = 0;
  /// The reason for Verdict::dead, or for Verdict::untested unless the test was interrupted. It is
  /// prefixed with the NID of the node that failed.
  std::string problem{};
  /// The rate of a healthy pair with the same net types and number of rails.
  Rate typical{};
  /// A kernel client cannot be pinned to a rail. Where an end of its pair has several NIDs, these
  /// are the NIDs that the traffic may have used. Otherwise they are empty.
  std::vector<Nid> client_rails{};
  std::vector<Nid> server_rails{};
  /// The `Suspect::nid` that explains a slow or dead verdict, or the wildcard.
  Nid suspect{};

  [[nodiscard]] bool is_balanced() const { return !client_rails.empty() || !server_rails.empty(); }
};

/// A test of one NID from the console's node. It covers NIDs that a kernel client balances over,
/// and those of a matrix with too few nodes for a comparison.
struct RailProbe {
  Nid nid;
  /// Data flows in the same direction as in the pairs in which `nid` has this role.
  Role role = Role::server;
  /// The console's NID.
  Nid source{};
  Verdict verdict = Verdict::untested;
  Rate rate{};
  /// The rate of a healthy NID with the same `source` and `role`.
  Rate typical{};
  /// As in PairResult.
  std::string problem{};
};

/// A NID that is slow or dead in all of its pairs, although one of its peers performs better
/// elsewhere.
struct Suspect {
  Nid nid;
  bool as_client = false;
  bool as_server = false;
  /// If not empty, the fault is in one of these NIDs of one node, and `nid` is the first of them.
  std::vector<Nid> rails{};
  friend bool operator==(const Suspect&, const Suspect&) = default;
};

struct Matrix {
  /// Ordered by client, then by server, in input order. Omits pairs that no rail connects.
  std::vector<PairResult> pairs;
  /// The upper quartile of the rates of the live pairs, excluding those far below the best. The
  /// median is unsuitable: with three nodes, one faulty node is in most pairs.
  Rate typical{};
  std::uint64_t errors = 0;
  std::vector<Suspect> suspects{};
  std::vector<RailProbe> probes{};

  /// Returns true if a pair or probe is slow, is dead, or could not be tested.
  [[nodiscard]] bool has_faults() const;
};

/// Called at the start of each round. `round` starts at 1. Probes and retests increase `rounds`.
using MatrixProgress = std::function<void(std::size_t round, std::size_t rounds)>;

/// Like Console::measure(). A stop request leaves the remaining pairs untested.
Result<Matrix> measure_matrix(Console& console, const MatrixTest& test,
                              const std::stop_token& stop = {},
                              const MatrixProgress& progress = {});

}  // namespace ulnet::selftest
