// Tests the scheduling and the verdicts of matrix tests, without I/O.
#include "selftest/matrix.hpp"

#include <set>

#include "selftest/fixtures.hpp"
#include "selftest/matrix_verdict.hpp"
#include "support/seeds.hpp"

namespace ulnet::selftest {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(SelftestMatrix, SchedulesEachPairOnceAndNoNodeTwiceInARound) {
  test::for_each_seed(100, [](test::Random& random) {
    const auto count = [&] { return static_cast<std::uint32_t>(1 + random.next_below(12)); };
    const auto pairs = list_pairs(
        {.clients = make_nids(count(), count()), .servers = make_nids(count(), count())});
    const std::size_t parallel = count();
    std::multiset<std::size_t> scheduled;
    for (const Round& round : schedule_rounds(pairs, parallel)) {
      std::set<Nid> round_nodes;
      for (const std::size_t index : round) {
        round_nodes.insert({pairs[index].client, pairs[index].server});
      }
      ASSERT_TRUE(round_nodes.size() == 2 * round.size() && round.size() <= parallel);
      scheduled.insert(round.begin(), round.end());
    }
    ASSERT_TRUE(scheduled.size() == pairs.size());
    ASSERT_TRUE(std::set(scheduled.begin(), scheduled.end()).size() == pairs.size());
  });
}

TEST(SelftestMatrix, RoundCountIsLinearInNodeCount) {
  const auto nids = make_nids(1, 100);
  EXPECT_EQ(schedule_rounds(list_pairs({.clients = nids, .servers = nids}), max_pairs).size(), 200);
  EXPECT_EQ(schedule_rounds(list_pairs({.clients = nids, .servers = make_nids(200, 8)}), max_pairs)
                .size(),
            100);
}

Matrix classify(Matrix matrix) {
  set_typical_rates(matrix, 0.7);
  return classify_matrix(std::move(matrix), 0.7);
}

/// Classifies a square matrix in which the `is_slow` pairs have a tenth of the others' rate.
Matrix classify_square_matrix(const std::vector<Nid>& nids, const auto& is_slow) {
  auto pairs = list_pairs({.clients = nids, .servers = nids});
  for (PairResult& pair : pairs) {
    pair.verdict = Verdict::good;
    pair.rate.rpcs_per_second = is_slow(pair) ? 100 : 1000;
  }
  return classify({.pairs = pairs});
}

TEST(SelftestMatrix, IdentifiesSlowNodeAmongThree) {
  const auto n = make_nids(1, 3);
  const Matrix slow_link_matrix = classify_square_matrix(
      n, [&](auto& pair) { return pair.client == n[1] || pair.server == n[1]; });
  EXPECT_EQ(slow_link_matrix.typical.rpcs_per_second, 1000);
  EXPECT_EQ(std::ranges::count(slow_link_matrix.pairs, Verdict::slow, &PairResult::verdict), 4);
  EXPECT_THAT(slow_link_matrix.suspects, ElementsAre(Suspect{n[1], true, true}));

  EXPECT_THAT(classify_square_matrix(n, [&](auto& pair) { return pair.client == n[2]; }).suspects,
              ElementsAre(Suspect{n[2], true, false}));
  const auto is_slow_pair = [&](auto& pair) { return pair.client == n[0] && pair.server == n[1]; };
  EXPECT_THAT(classify_square_matrix(n, is_slow_pair).suspects, ElementsAre());
}

TEST(SelftestMatrix, IdentifiesSlowNodesThatAreInMostPairs) {
  const auto n = make_nids(1, 4);
  const auto is_slow = [&](auto& pair) { return pair.client < n[2] || pair.server < n[2]; };
  EXPECT_THAT(classify_square_matrix(n, is_slow).suspects,
              ElementsAre(Suspect{n[0], true, true}, Suspect{n[1], true, true}));
}

/// A matrix of nodes with two rails each, in which every NID limits the rate of its pairs.
class SelftestRails : public testing::Test {
 protected:
  static constexpr double full_rate = 1000;

  SelftestRails() {
    for (const auto* rails : {&a, &b, &c}) {
      const PeerInfo info{.primary = rails->front(),
                          .interfaces = {{rails->front()}, {rails->back()}}};
      for (const Nid& nid : *rails) {
        nodes.emplace(nid, ResolvedNode{.control_nid = nid, .info = info});
      }
    }
  }

  [[nodiscard]] std::vector<PairResult> list_rail_pairs(std::vector<Nid> clients,
                                                        std::vector<Nid> servers) const {
    return list_pairs(
        add_unlisted_rails({.clients = std::move(clients), .servers = std::move(servers)}, nodes),
        nodes);
  }

  /// Sets the rate to the lowest limit of `nids`. A rate of 0 is dead.
  void set_rate(auto& result, const std::vector<Nid>& nids, double max_rate = full_rate) const {
    double& rate = result.rate.rpcs_per_second = max_rate;
    for (const auto& [nid, limit] : limits) {
      if (std::ranges::contains(nids, nid)) rate = std::min(rate, limit);
    }
    result.verdict = rate > 0 ? Verdict::good : Verdict::dead;
  }

  [[nodiscard]] Matrix simulate(std::vector<PairResult> pairs) const {
    Matrix matrix{.pairs = std::move(pairs)};
    for (PairResult& pair : matrix.pairs) {
      if (has_kernel_clients) {
        pair.client_rails = list_balanced_rails(nodes, pair.client, pair.server);
        pair.server_rails = list_balanced_rails(nodes, pair.server, pair.client);
      }
      std::vector<Nid> nids{pair.client, pair.server};
      nids.append_range(pair.client_rails);
      nids.append_range(pair.server_rails);
      set_rate(pair, nids);
    }
    for (const Nid& nid : select_probe_targets(matrix.pairs, nodes)) {
      for (const Role role : {Role::client, Role::server}) {
        set_rate(matrix.probes.emplace_back(RailProbe{.nid = nid, .role = role}), {nid},
                 console_rate);
      }
    }
    return classify(std::move(matrix));
  }

  const std::vector<Nid> a = make_nids(11, 2);
  const std::vector<Nid> b = make_nids(21, 2);
  const std::vector<Nid> c = make_nids(31, 2);
  ResolvedNodes nodes;
  std::map<Nid, double> limits;
  double console_rate = full_rate;
  bool has_kernel_clients = false;
};

TEST_F(SelftestRails, PairsEveryRailButNeverANodeWithItself) {
  const std::vector<Nid> primaries{a[0], b[0], c[0]};
  const auto pairs = list_rail_pairs(primaries, primaries);
  EXPECT_EQ(pairs.size(), 24);
  for (const Round& round : schedule_rounds(pairs, max_pairs, nodes)) EXPECT_EQ(round.size(), 1);
}

TEST_F(SelftestRails, NamesEachSlowOrDeadRail) {
  EXPECT_FALSE(simulate(list_rail_pairs(a, b)).has_faults());
  for (const bool is_kernel : {false, true}) {
    has_kernel_clients = is_kernel;
    for (const double rate : {0, 20}) {
      limits = {{b[1], rate}};
      EXPECT_THAT(simulate(list_rail_pairs(a, b)).suspects,
                  ElementsAre(Suspect{b[1], false, true}));
      limits = {{a[0], rate}};
      EXPECT_THAT(simulate(list_rail_pairs(a, b)).suspects,
                  ElementsAre(Suspect{a[0], true, false}));
      limits = {{a[0], is_kernel ? 30 : 100}, {b[1], rate}};
      EXPECT_THAT(simulate(list_rail_pairs(a, b)).suspects,
                  ElementsAre(Suspect{a[0], true, false}, Suspect{b[1], false, true}));
    }
  }
}

TEST_F(SelftestRails, NamesTheSlowNodeOfTwo) {
  limits = {{b[0], 20}, {b[1], 20}};
  const Matrix matrix = simulate(list_rail_pairs(a, b));
  EXPECT_THAT(matrix.suspects, ElementsAre(Suspect{b[0], false, true}, Suspect{b[1], false, true}));
  EXPECT_THAT(matrix.pairs, testing::Each(testing::Field(&PairResult::verdict, Verdict::slow)));
}

TEST_F(SelftestRails, BlamesNeitherEndIfTheConsoleIsTooSlowToTell) {
  limits = {{b[1], 100}};
  console_rate = 50;
  const Matrix matrix =
      simulate({{.client = a[0], .server = b[0]}, {.client = a[1], .server = b[1]}});
  EXPECT_THAT(matrix.suspects, IsEmpty());
  EXPECT_EQ(matrix.pairs[1].verdict, Verdict::slow);
}

TEST_F(SelftestRails, BlamesAKernelNodeAsAWholeIfTheConsoleIsTooSlowToTell) {
  has_kernel_clients = true;
  limits = {{c[1], 100}};
  console_rate = 50;
  EXPECT_THAT(simulate(list_rail_pairs(a, {b[0], c[0]})).suspects,
              ElementsAre(Suspect{c[0], false, true, c}));
}

TEST_F(SelftestRails, NamesARailThatIsDeadForAllButTheConsole) {
  const Matrix matrix{
      .pairs = {{.client = a[0], .server = b[0], .verdict = Verdict::good, .rate = {1000}},
                {.client = a[0], .server = b[1], .verdict = Verdict::dead}},
      .probes = {{.nid = b[1], .verdict = Verdict::good, .rate = {1000}}}};
  EXPECT_THAT(classify(matrix).suspects, ElementsAre(Suspect{b[1], false, true}));
}

TEST_F(SelftestRails, IgnoresAFaultOnThePathOfTheConsole) {
  Matrix matrix{
      .pairs = {{.client = a[0], .server = b[0], .verdict = Verdict::good, .rate = {1000}}},
      .probes = {{.nid = a[0], .verdict = Verdict::good, .rate = {1000}},
                 {.nid = b[0], .verdict = Verdict::good, .rate = {20}}}};
  EXPECT_FALSE(classify(matrix).has_faults());
  // This probe is slower than the other, but too fast to limit the pair.
  matrix.probes[0].rate = {9000};
  matrix.probes[1].rate = {3000};
  EXPECT_FALSE(classify(matrix).has_faults());
  matrix.probes[1] = {.nid = b[0], .verdict = Verdict::dead, .problem = "timed out"};
  EXPECT_FALSE(classify(matrix).has_faults());
}

TEST_F(SelftestRails, ComparesOnlyPairsWithTheSameNetTypeAndRailCount) {
  const Nid rdma_client = test::parse_nid("127.0.0.1@o2ib");
  const Nid rdma_server = test::parse_nid("127.0.0.2@o2ib");
  const Matrix matrix{
      .pairs = {
          {.client = a[0], .server = b[0], .verdict = Verdict::good, .rate = {1000}},
          {.client = rdma_client, .server = rdma_server, .verdict = Verdict::good, .rate = {9000}},
          {.client = c[0],
           .server = b[0],
           .verdict = Verdict::good,
           .rate = {2000},
           .client_rails = c,
           .server_rails = b}}};
  EXPECT_FALSE(classify(matrix).has_faults());
}

}  // namespace
}  // namespace ulnet::selftest
