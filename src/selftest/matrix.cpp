#include "selftest/matrix.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>
#include <set>
#include <ulnet/format.hpp>
#include <utility>

namespace ulnet::selftest {
namespace {

/// Three nodes are the fewest among which one can stand out.
constexpr std::size_t reference_node_count = 3;

std::vector<Nid> add_unlisted_rails(const std::vector<Nid>& nids, const std::set<Net>& nets,
                                    const ResolvedNodes& nodes) {
  std::map<Nid, std::size_t> nid_counts;
  for (const Nid& nid : nids) ++nid_counts[get_primary_nid(nodes, nid)];
  std::set<Nid> distinct_nids(std::from_range, nids);
  std::vector<Nid> result;
  for (const Nid& nid : nids) {
    result.push_back(nid);
    const PeerInfo* const info = find_peer_info(nodes, nid);
    if (info == nullptr || nid_counts[info->primary] > 1) continue;
    for (const auto& [rail, is_up] : info->interfaces) {
      if (!rail.is_large() && nets.contains(rail.net()) && distinct_nids.insert(rail).second) {
        result.push_back(rail);
      }
    }
  }
  return result;
}

}  // namespace

MatrixTest add_unlisted_rails(const MatrixTest& test, const ResolvedNodes& nodes) {
  std::set<Net> nets(std::from_range, test.clients | std::views::transform(&Nid::net));
  nets.insert_range(test.servers | std::views::transform(&Nid::net));
  MatrixTest result = test;
  result.clients = add_unlisted_rails(test.clients, nets, nodes);
  result.servers = add_unlisted_rails(test.servers, nets, nodes);
  return result;
}

std::vector<PairResult> list_pairs(const MatrixTest& test, const ResolvedNodes& nodes) {
  std::vector<PairResult> pairs;
  for (const Nid& client : test.clients) {
    const Nid client_node = get_primary_nid(nodes, client);
    for (const Nid& server : test.servers) {
      if (client_node != get_primary_nid(nodes, server)) {
        pairs.push_back({.client = client, .server = server});
      }
    }
  }
  return pairs;
}

/// Round-robin schedule: nodes i and j are paired in slot (i + j) mod `slot_count`, and
/// `slot_count` slots later with their roles swapped. A slot has one step per pair of their NIDs.
std::vector<Round> schedule_rounds(const std::vector<PairResult>& pairs, std::size_t parallel,
                                   const ResolvedNodes& nodes) {
  std::map<Nid, std::size_t> node_indices;
  const auto get_node_index = [&](const Nid& nid) {
    return node_indices.try_emplace(get_primary_nid(nodes, nid), node_indices.size()).first->second;
  };
  for (const PairResult& pair : pairs) get_node_index(pair.client);
  const std::size_t client_count = node_indices.size();
  std::set<std::size_t> servers;
  for (const PairResult& pair : pairs) servers.insert(get_node_index(pair.server));
  const bool are_roles_disjoint = node_indices.size() == client_count + servers.size();
  const std::size_t slot_count =
      are_roles_disjoint ? std::max(client_count, servers.size()) : node_indices.size();

  using IndexPair = std::pair<std::size_t, std::size_t>;
  std::map<IndexPair, std::size_t> step_counts;
  std::map<IndexPair, Round> steps;
  for (std::size_t index = 0; index < pairs.size(); ++index) {
    const std::size_t i = get_node_index(pairs[index].client);
    const std::size_t j = get_node_index(pairs[index].server);
    const std::size_t slot = ((i + j) % slot_count) + (i < j ? 0 : slot_count);
    steps[{slot, step_counts[{i, j}]++}].push_back(index);
  }

  std::vector<Round> rounds;
  for (const Round& step : steps | std::views::values) {
    for (std::size_t position = 0; position < step.size(); ++position) {
      if (position % parallel == 0) rounds.emplace_back();
      rounds.back().push_back(step[position]);
    }
  }
  return rounds;
}

Test make_round_test(const MatrixTest& matrix, const std::vector<PairResult>& pairs,
                     const Round& round) {
  Test test{.workload = matrix.workload, .duration = matrix.duration};
  for (const std::size_t index : round) {
    test.assignments.push_back({.client = pairs[index].client, .servers = {pairs[index].server}});
  }
  return test;
}

std::vector<Nid> list_balanced_rails(const ResolvedNodes& nodes, const Nid& nid, const Nid& peer) {
  const PeerInfo* const info = find_peer_info(nodes, nid);
  const PeerInfo* const peer_info = find_peer_info(nodes, peer);
  if (info == nullptr || peer_info == nullptr) return {};
  const auto all_rails = info->interfaces | std::views::transform(&PeerInfo::Interface::nid);
  const auto is_direct = [&](const Nid& rail) {
    return std::ranges::any_of(peer_info->interfaces, [&](const PeerInfo::Interface& interface) {
      return rail.is_neighbour_of(interface.nid);
    });
  };
  std::set<Nid> rails(std::from_range, all_rails | std::views::filter(is_direct));
  if (rails.empty()) rails.insert_range(all_rails);
  rails.insert(nid);
  return rails.size() > 1 ? std::vector(std::from_range, rails) : std::vector<Nid>();
}

std::set<Nid> select_probe_targets(const std::vector<PairResult>& pairs,
                                   const ResolvedNodes& nodes) {
  std::set<Nid> targets;
  std::map<Nid, std::size_t> pair_counts;
  std::size_t total_count = 0;
  auto tested_pairs = pairs | std::views::filter([&](const PairResult& pair) {
                        return pair.verdict != Verdict::untested &&
                               find_peer_info(nodes, pair.client) != nullptr &&
                               find_peer_info(nodes, pair.server) != nullptr;
                      });
  for (const PairResult& pair : tested_pairs) {
    if (!pair.client_rails.empty()) targets.insert(pair.client);
    if (!pair.server_rails.empty()) targets.insert(pair.server);
    ++pair_counts[get_primary_nid(nodes, pair.client)];
    ++pair_counts[get_primary_nid(nodes, pair.server)];
    ++total_count;
  }

  // If a node is in every pair, or two of three nodes are slow, all pairs have the same rate.
  std::vector<Nid> busiest_nodes(std::from_range, pair_counts | std::views::keys);
  std::ranges::stable_sort(busiest_nodes, std::greater(),
                           [&](const Nid& nid) { return pair_counts[nid]; });
  if (busiest_nodes.size() > reference_node_count) {
    if (pair_counts[busiest_nodes.front()] < total_count) return targets;
    busiest_nodes.resize(reference_node_count);
  }
  for (const PairResult& pair : tested_pairs) {
    for (const Nid& nid : {pair.client, pair.server}) {
      if (std::ranges::contains(busiest_nodes, get_primary_nid(nodes, nid))) targets.insert(nid);
    }
  }
  return targets;
}

Result<void> validate(const MatrixTest& test) {
  if (test.clients.size() * test.servers.size() > max_pairs) {
    return fail(Errc::invalid_argument,
                std::format("a matrix may have at most {} pairs, got {} clients by {} servers",
                            max_pairs, test.clients.size(), test.servers.size()));
  }
  for (const auto* nids : {&test.clients, &test.servers}) {
    std::set<Nid> distinct_nids;
    for (const Nid& nid : *nids) {
      if (distinct_nids.insert(nid).second) continue;
      return fail(Errc::invalid_argument,
                  std::format("matrix {} list contains {} twice",
                              nids == &test.clients ? "client" : "server", nid));
    }
  }
  const std::vector<PairResult> pairs = list_pairs(test);
  if (pairs.empty()) {
    return fail(Errc::invalid_argument, "a matrix requires at least one pair of different nodes");
  }
  if (test.parallel == 0) return fail(Errc::invalid_argument, "parallel must be positive, got 0");
  for (const Round& round : schedule_rounds(pairs, test.parallel)) {
    if (auto valid = validate(make_round_test(test, pairs, round)); !valid) return valid;
  }
  return {};
}

}  // namespace ulnet::selftest
