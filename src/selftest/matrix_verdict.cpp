#include "selftest/matrix_verdict.hpp"

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

namespace ulnet::selftest {
namespace {

constexpr std::array both_roles{Role::client, Role::server};

bool is_faulty(Verdict verdict) { return verdict == Verdict::slow || verdict == Verdict::dead; }

/// Computes the typical rate of comparable measurements.
class RateSample {
 public:
  void add(const Rate& rate, std::initializer_list<Nid> nids) {
    rates_.push_back(rate);
    for (const Nid& nid : nids) raise_rate(best_rates_[nid], rate);
  }

  /// A few slow NIDs can be in more than three quarters of the pairs, so pairs far below the best
  /// rates of the NIDs are excluded.
  [[nodiscard]] Rate get_typical(double slow_below) const {
    const Rate best = get_upper_quartile({std::from_range, best_rates_ | std::views::values});
    std::vector<Rate> rates = rates_;
    std::erase_if(rates, [&](const Rate& rate) {
      return rate.rpcs_per_second < slow_below * best.rpcs_per_second;
    });
    return get_upper_quartile(std::move(rates));
  }

 private:
  static Rate get_upper_quartile(std::vector<Rate> rates) {
    if (rates.empty()) return {};
    std::ranges::sort(rates, {}, &Rate::rpcs_per_second);
    return rates[rates.size() * 3 / 4];
  }

  std::vector<Rate> rates_;
  std::map<Nid, Rate> best_rates_;
};

/// Sets `typical` in each of `results` from the live results with the same `get_class(result)`.
template <class T, class GetClass, class AddToSample>
void set_typical_by_class(std::vector<T>& results, double slow_below, GetClass get_class,
                          AddToSample add_to_sample) {
  using Class = std::invoke_result_t<GetClass, const T&>;
  std::map<Class, RateSample> samples;
  for (const T& result : results) {
    if (result.verdict == Verdict::good) add_to_sample(samples[get_class(result)], result);
  }
  std::map<Class, Rate> typical_rates;
  for (const auto& [key, sample] : samples) typical_rates[key] = sample.get_typical(slow_below);
  for (T& result : results) result.typical = typical_rates[get_class(result)];
}

/// One end of a pair: a NID, or all NIDs that the client balanced over.
struct Endpoint {
  Endpoint(const PairResult& pair, Role pair_role)
      : nids(pair_role == Role::client ? pair.client_rails : pair.server_rails), role(pair_role) {
    if (nids.empty()) nids = {role == Role::client ? pair.client : pair.server};
  }
  Endpoint(const Nid& nid, Role nid_role) : nids{nid}, role(nid_role) {}
  friend auto operator<=>(const Endpoint&, const Endpoint&) = default;

  std::vector<Nid> nids;
  Role role;
};

/// The evidence that an endpoint is healthy.
enum class Evidence : std::uint8_t { none, weak, strong };

class Classifier {
 public:
  Classifier(Matrix& matrix, double slow_below) : matrix_(matrix), slow_below_(slow_below) {}

  void run() {
    for (const PairResult& pair : matrix_.pairs) {
      paired_endpoints_.insert({{pair.client, Role::client}, {pair.server, Role::server}});
      if (pair.verdict != Verdict::good) continue;
      for (const Role role : both_roles) record_pair_rate(pair, role);
    }
    for (RailProbe& probe : matrix_.probes) classify_probe(probe);
    for (PairResult& pair : matrix_.pairs) classify_pair(pair);
    for (const PairResult& pair : matrix_.pairs) blame_endpoint(pair);
    // A suspect rail explains the pairs that balance over it.
    for (const Endpoint& endpoint : std::set(suspects_)) {
      if (endpoint.nids.size() > 1 && !find_suspect_rail(endpoint).is_any()) {
        suspects_.erase(endpoint);
      }
    }
    for (PairResult& pair : matrix_.pairs) set_suspect(pair);
    list_suspects();
  }

 private:
  [[nodiscard]] bool is_slow(const Rate& rate, const Rate& reference) const {
    return rate.rpcs_per_second < slow_below_ * reference.rpcs_per_second;
  }

  void record_pair_rate(const PairResult& pair, Role role) {
    const Endpoint endpoint(pair, role);
    live_endpoints_.insert(endpoint);
    raise_rate(best_rates_[endpoint], pair.rate);
    for (const Nid& nid : endpoint.nids) raise_rate(best_pair_rates_[{nid, role}], pair.rate);
  }

  /// Returns false if the pairs of the NID are much slower than `probe`, and so have another limit.
  /// The factor allows for a slow rail that completes only one or two RPCs in a test.
  [[nodiscard]] bool is_bottleneck(const RailProbe& probe) const {
    constexpr double max_factor = 2.5;
    const auto best = best_pair_rates_.find({probe.nid, probe.role});
    return best == best_pair_rates_.end() ||
           probe.rate.rpcs_per_second < max_factor * best->second.rpcs_per_second;
  }

  /// If the NID's own pairs contradict a bad probe, the fault is on the console's side. A probe in
  /// a role that the NID has in no pair is only a reference for the others.
  void classify_probe(RailProbe& probe) {
    const Endpoint endpoint(probe.nid, probe.role);
    const bool is_paired = paired_endpoints_.contains(endpoint);
    if (probe.verdict == Verdict::good) {
      raise_rate(best_rates_[endpoint], probe.rate);
      if (is_paired && is_slow(best_rates_[endpoint], probe.typical) && is_bottleneck(probe)) {
        probe.verdict = Verdict::slow;
        slow_probe_typicals_[endpoint] = probe.typical;
      }
    } else if (probe.verdict == Verdict::dead && (!is_paired || best_rates_.contains(endpoint))) {
      probe.verdict = Verdict::untested;
      probe.problem.clear();
    }
    if (is_faulty(probe.verdict) && probe.typical.rpcs_per_second > 0) suspects_.insert(endpoint);
    if (!probe.problem.empty()) ++matrix_.errors;
  }

  void classify_pair(PairResult& pair) {
    matrix_.errors += pair.errors;
    if (pair.verdict != Verdict::good) return;
    for (const Role role : both_roles) {
      for (const Nid& nid : Endpoint(pair, role).nids) {
        const auto entry = slow_probe_typicals_.find({nid, role});
        if (entry != slow_probe_typicals_.end()) raise_rate(pair.typical, entry->second);
      }
    }
    if (is_slow(pair.rate, pair.typical)) {
      pair.verdict = Verdict::slow;
    } else {
      for (const Role role : both_roles) good_endpoints_.emplace(pair, role);
    }
  }

  /// Returns how well the end of `pair` in `role` has done elsewhere. For a dead pair, another pair
  /// outweighs a probe, because the console's path may differ, for example in its MTU.
  [[nodiscard]] Evidence get_evidence(const PairResult& pair, Role role) const {
    const Endpoint endpoint(pair, role);
    const auto best = best_rates_.find(endpoint);
    if (best == best_rates_.end()) return Evidence::none;
    if (pair.verdict == Verdict::dead) {
      return live_endpoints_.contains(endpoint) ? Evidence::strong : Evidence::weak;
    }
    return good_endpoints_.contains(endpoint) || is_slow(pair.rate, best->second) ? Evidence::strong
                                                                                  : Evidence::none;
  }

  void blame_endpoint(const PairResult& pair) {
    if (!is_faulty(pair.verdict)) return;
    const auto order = get_evidence(pair, Role::client) <=> get_evidence(pair, Role::server);
    if (std::is_neq(order)) {
      suspects_.emplace(pair, std::is_lt(order) ? Role::client : Role::server);
    }
  }

  /// Returns the wildcard if no NID of `endpoint` is a suspect by itself.
  [[nodiscard]] Nid find_suspect_rail(const Endpoint& endpoint) const {
    const auto rail = std::ranges::find_if(
        endpoint.nids, [&](const Nid& nid) { return suspects_.contains({nid, endpoint.role}); });
    return rail != endpoint.nids.end() ? *rail : Nid{};
  }

  void set_suspect(PairResult& pair) const {
    for (const Role role : both_roles) {
      if (!is_faulty(pair.verdict) || !pair.suspect.is_any()) return;
      const Endpoint endpoint(pair, role);
      pair.suspect =
          suspects_.contains(endpoint) ? endpoint.nids.front() : find_suspect_rail(endpoint);
    }
  }

  void list_suspects() {
    for (const auto& [nids, role] : suspects_) {
      const std::vector<Nid> rails = nids.size() > 1 ? nids : std::vector<Nid>();
      std::vector<Suspect>& list = matrix_.suspects;
      if (list.empty() || list.back().nid != nids.front() || list.back().rails != rails) {
        list.push_back({.nid = nids.front(), .rails = rails});
      }
      (role == Role::client ? list.back().as_client : list.back().as_server) = true;
    }
  }

  Matrix& matrix_;
  double slow_below_;
  /// Of the pairs and probes that have exactly this endpoint.
  std::map<Endpoint, Rate> best_rates_;
  /// Of the pairs that may have used this one NID.
  std::map<Endpoint, Rate> best_pair_rates_;
  std::map<Endpoint, Rate> slow_probe_typicals_;
  std::set<Endpoint> paired_endpoints_;
  std::set<Endpoint> live_endpoints_;
  std::set<Endpoint> good_endpoints_;
  std::set<Endpoint> suspects_;
};

}  // namespace

void set_typical_rates(Matrix& matrix, double slow_below) {
  const auto add_pair = [](RateSample& sample, const PairResult& pair) {
    sample.add(pair.rate, {pair.client, pair.server});
  };
  RateSample all_pairs;
  for (const PairResult& pair : matrix.pairs) {
    if (pair.verdict == Verdict::good) add_pair(all_pairs, pair);
  }
  matrix.typical = all_pairs.get_typical(slow_below);

  const auto get_pair_class = [](const PairResult& pair) {
    const std::size_t rail_count = std::min(pair.client_rails.size(), pair.server_rails.size());
    return std::tuple(pair.client.net().type, pair.server.net().type, rail_count);
  };
  set_typical_by_class(matrix.pairs, slow_below, get_pair_class, add_pair);
  set_typical_by_class(
      matrix.probes, slow_below,
      [](const RailProbe& probe) { return std::tuple(probe.source, probe.nid.net(), probe.role); },
      [](RateSample& sample, const RailProbe& probe) { sample.add(probe.rate, {probe.nid}); });
}

Matrix classify_matrix(Matrix matrix, double slow_below) {
  Classifier(matrix, slow_below).run();
  return matrix;
}

bool Matrix::has_faults() const {
  return errors > 0 || std::ranges::contains(pairs, Verdict::slow, &PairResult::verdict) ||
         std::ranges::contains(probes, Verdict::slow, &RailProbe::verdict);
}

}  // namespace ulnet::selftest
