// Runs a matrix test: the pairs, then the console's probes, then a retest of slow results.
#include <algorithm>
#include <ranges>
#include <set>
#include <ulnet/format.hpp>
#include <ulnet/selftest_matrix.hpp>
#include <utility>

#include "selftest/matrix.hpp"
#include "selftest/matrix_verdict.hpp"
#include "selftest/rail_probe.hpp"
#include "selftest/test_run.hpp"

namespace ulnet::selftest {

class MatrixRun {
 public:
  MatrixRun(Console& console, const MatrixTest& test, const std::stop_token& stop,
            const MatrixProgress& progress)
      : context_(console.get_context()), test_(test), stop_(stop), progress_(progress) {
    listed_nids_.insert_range(test.clients);
    listed_nids_.insert_range(test.servers);
  }

  Result<Matrix> run() {
    if (auto valid = validate(test_); !valid) return fail(std::move(valid.error()));
    if (auto valid = validate(context_.options); !valid) return fail(std::move(valid.error()));
    nodes_ = resolve_nodes(context_, listed_nids_);
    const MatrixTest expanded_test = add_unlisted_rails(test_, nodes_);
    if (auto valid = validate(expanded_test); !valid) return fail(std::move(valid.error()));
    matrix_.pairs = list_pairs(expanded_test, nodes_);
    if (matrix_.pairs.empty()) {
      return fail(Errc::invalid_argument,
                  std::format("a matrix requires two nodes, but all NIDs belong to {}",
                              get_primary_nid(nodes_, test_.clients.front())));
    }
    measure_pairs();
    if (!stop_.stop_requested()) measure_probes();
    set_typical_rates(matrix_, test_.slow_below);
    // The limit keeps a congested fabric from multiplying the duration.
    for (std::size_t remaining = round_count_; remaining > 0 && retest_one(); --remaining) {
    }
    return classify_matrix(std::move(matrix_), test_.slow_below);
  }

 private:
  static Verdict to_verdict(Failure failure) {
    if (failure == Failure::none) return Verdict::good;
    return failure == Failure::network ? Verdict::dead : Verdict::untested;
  }

  /// Returns no results if the round was interrupted.
  std::vector<RailResult> run_round(const Test& test, const Nid& local_source = {}) {
    if (stop_.stop_requested()) return {};
    round_count_ = std::max(round_count_, ++round_number_);
    if (progress_) progress_(round_number_, round_count_);
    std::vector<RailResult> results = run_rail_test(context_, nodes_, test, stop_, local_source);
    if (stop_.stop_requested()) results.clear();
    return results;
  }

  void measure_pairs() {
    std::vector<PairResult>& pairs = matrix_.pairs;
    const std::vector<Round> rounds = schedule_rounds(pairs, test_.parallel, nodes_);
    round_count_ = rounds.size();
    std::set<std::size_t> unconnected_pairs;
    for (const Round& round : rounds) {
      const std::vector<RailResult> results = run_round(make_round_test(test_, pairs, round));
      for (const auto& [index, result] : std::views::zip(round, results)) {
        record_result(pairs[index], result);
        if (result.failure == Failure::no_rail) unconnected_pairs.insert(index);
      }
    }
    remove_unconnected_pairs(unconnected_pairs);
  }

  void record_result(PairResult& pair, const RailResult& result) const {
    pair.verdict = to_verdict(result.failure);
    pair.rate = result.rate;
    pair.errors = result.errors;
    pair.problem = result.problem;
    if (result.is_pinned || pair.verdict == Verdict::untested) return;
    pair.client_rails = list_balanced_rails(nodes_, pair.client, pair.server);
    pair.server_rails = list_balanced_rails(nodes_, pair.server, pair.client);
  }

  /// Keeps the pairs of a listed NID that has no other, so that it does not pass untested.
  void remove_unconnected_pairs(const std::set<std::size_t>& indices) {
    std::vector<PairResult> pairs = std::exchange(matrix_.pairs, {});
    std::set<Nid> untested_nids = listed_nids_;
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      if (indices.contains(index)) continue;
      untested_nids.erase(pairs[index].client);
      untested_nids.erase(pairs[index].server);
    }
    for (std::size_t index = 0; index < pairs.size(); ++index) {
      PairResult& pair = pairs[index];
      if (indices.contains(index)) {
        if (!untested_nids.contains(pair.client) && !untested_nids.contains(pair.server)) continue;
        pair.problem = std::format("{}: no rail to {}; the node reaches it from another NID",
                                   pair.client, pair.server);
      }
      matrix_.pairs.push_back(std::move(pair));
    }
  }

  void measure_probes() {
    matrix_.probes = plan_probes(context_, nodes_, matrix_.pairs, listed_nids_);
    const auto is_runnable = [](const RailProbe& probe) { return probe.problem.empty(); };
    round_count_ += static_cast<std::size_t>(std::ranges::count_if(matrix_.probes, is_runnable));
    for (RailProbe& probe : matrix_.probes) {
      if (!is_runnable(probe)) continue;
      for (const RailResult& result : run_round(make_probe_test(test_, probe), probe.source)) {
        probe.verdict = to_verdict(result.failure);
        probe.rate = result.rate;
        probe.problem = result.problem;
      }
    }
  }

  /// Runs one slow probe or pair again, alone, because the cause may have been other traffic. One
  /// pair is enough to confirm a suspect. Returns false if there is nothing left to confirm.
  bool retest_one() {
    if (stop_.stop_requested()) return false;
    const Matrix classified = classify_matrix(matrix_, test_.slow_below);
    for (auto [probe, result] : std::views::zip(matrix_.probes, classified.probes)) {
      if (result.verdict != Verdict::slow || !retested_rates_.insert(&probe.rate).second) continue;
      retest(probe.rate, make_probe_test(test_, probe), probe.source);
      return true;
    }
    std::set<Nid> confirmed_suspects;
    for (auto [pair, result] : std::views::zip(matrix_.pairs, classified.pairs)) {
      if (retested_rates_.contains(&pair.rate)) confirmed_suspects.insert(result.suspect);
    }
    confirmed_suspects.erase(Nid{});
    for (std::size_t index = 0; index < classified.pairs.size(); ++index) {
      const PairResult& result = classified.pairs[index];
      Rate& rate = matrix_.pairs[index].rate;
      if (result.verdict == Verdict::slow && !confirmed_suspects.contains(result.suspect) &&
          retested_rates_.insert(&rate).second) {
        retest(rate, make_round_test(test_, matrix_.pairs, {index}));
        return true;
      }
    }
    return false;
  }

  void retest(Rate& rate, const Test& test, const Nid& local_source = {}) {
    for (const RailResult& result : run_round(test, local_source)) {
      raise_rate(rate, result.rate);
    }
  }

  const ConsoleContext context_;
  const MatrixTest& test_;
  const std::stop_token& stop_;
  const MatrixProgress& progress_;
  std::set<Nid> listed_nids_;
  ResolvedNodes nodes_;
  /// The measurements, not yet classified.
  Matrix matrix_;
  std::set<const Rate*> retested_rates_;
  std::size_t round_number_ = 0;
  std::size_t round_count_ = 0;
};

Result<Matrix> measure_matrix(Console& console, const MatrixTest& test, const std::stop_token& stop,
                              const MatrixProgress& progress) {
  return MatrixRun(console, test, stop, progress).run();
}

}  // namespace ulnet::selftest
