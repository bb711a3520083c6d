// Decides which pairs of a matrix are slow, and which NIDs are at fault. No I/O.
#pragma once

#include <ulnet/selftest_matrix.hpp>

namespace ulnet::selftest {

inline void raise_rate(Rate& rate, const Rate& minimum) {
  if (rate.rpcs_per_second < minimum.rpcs_per_second) rate = minimum;
}

// In the argument of both functions, every pair and probe that has a rate has Verdict::good.

/// Sets the `typical` rate of `matrix`, and of each of its pairs and probes.
void set_typical_rates(Matrix& matrix, double slow_below);

/// Marks pairs and probes below `slow_below` times their typical rate as slow, and finds the
/// suspects.
Matrix classify_matrix(Matrix matrix, double slow_below);

}  // namespace ulnet::selftest
