// Selection and scheduling of the pairs of a matrix test. No I/O.
#pragma once

#include <cstddef>
#include <set>
#include <ulnet/selftest_matrix.hpp>
#include <vector>

#include "selftest/node_resolver.hpp"

namespace ulnet::selftest {

/// Adds the NIDs that MatrixTest describes.
MatrixTest add_unlisted_rails(const MatrixTest& test, const ResolvedNodes& nodes);

/// A NID that is not in `nodes` is a node of its own.
std::vector<PairResult> list_pairs(const MatrixTest& test, const ResolvedNodes& nodes = {});

/// Indices of pairs that have no node in common.
using Round = std::vector<std::size_t>;
std::vector<Round> schedule_rounds(const std::vector<PairResult>& pairs, std::size_t parallel,
                                   const ResolvedNodes& nodes = {});

Test make_round_test(const MatrixTest& matrix, const std::vector<PairResult>& pairs,
                     const Round& round);

/// Returns the NIDs of the node of `nid` that Multi-Rail may use to reach the node of `peer`, in
/// ascending order. The result is empty if that is only `nid`.
std::vector<Nid> list_balanced_rails(const ResolvedNodes& nodes, const Nid& nid, const Nid& peer);

/// Returns the NIDs whose health `pairs` cannot establish.
std::set<Nid> select_probe_targets(const std::vector<PairResult>& pairs,
                                   const ResolvedNodes& nodes);

}  // namespace ulnet::selftest
