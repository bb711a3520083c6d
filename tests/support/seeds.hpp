// Support for tests that derive their input from a seed, so that a failure can be replayed.
//
//   ULNET_SEEDS=100000 test-simulation                    runs more seeds
//   ULNET_SEEDS=1 ULNET_FIRST_SEED=4711 test-simulation   replays one seed
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <random>
#include <string>

namespace ulnet::test {

/// Avoids the <random> distributions, whose output differs between standard libraries.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t next_bits() { return engine_(); }
  std::uint64_t next_below(std::uint64_t limit) { return engine_() % limit; }
  /// Returns true with probability 1/`odds`, and false if `odds` is 0.
  bool is_one_in(std::uint64_t odds) { return odds != 0 && next_below(odds) == 0; }

  template <class T>
  T pick_value(std::initializer_list<T> choices) {
    return choices.begin()[next_below(choices.size())];
  }
  auto& pick_element(auto& range) { return range[next_below(std::size(range))]; }

 private:
  std::mt19937_64 engine_;
};

inline std::uint64_t get_environment_number(const char* name, std::uint64_t default_value) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no setenv().
  return text != nullptr ? std::stoull(text) : default_value;
}

/// Calls `run_trial(Random&)` for each seed, and stops at the first failure.
void for_each_seed(std::uint64_t default_count, auto run_trial) {
  const std::uint64_t first = get_environment_number("ULNET_FIRST_SEED", 1);
  const std::uint64_t count = get_environment_number("ULNET_SEEDS", default_count);
  for (std::uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("replay with ULNET_SEEDS=1 ULNET_FIRST_SEED=" + std::to_string(seed));
    Random random(seed);
    run_trial(random);
  }
}

}  // namespace ulnet::test
