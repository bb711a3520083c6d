// The tests of `ulnet fs find`, and the flags that declare them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "cli/files/session.hpp"
#include "tree/walker.hpp"

namespace ulnet::cli {

/// What is known about an entry.
struct FindCandidate {
  const tree::Entry& entry;
  fs::DirectoryLayout directory_layout{};
  fs::Layout layout{};
};

struct FindTest {
  /// What the test reads, in ascending order of cost.
  enum class Input : std::uint8_t {
    entry,
    basic_attributes,
    link_count,
    directory_layout,
    layout,
    attributes
  };
  /// Returns nullopt to reject a file that the test does not apply to, even if it is negated.
  using Function = std::function<std::optional<bool>(const FindCandidate&)>;

  [[nodiscard]] bool accepts(const FindCandidate& candidate) const {
    return function(candidate) == !is_negated;
  }

  Input input = Input::entry;
  Function function;
  bool is_negated = false;
};

/// `-newerXY` with a file in a Lustre file system, which becomes a test after it is connected.
struct FindReference {
  using Time = fs::Timestamp fs::Attributes::*;

  [[nodiscard]] FindTest make_test(fs::Timestamp reference_time) const;

  RemotePath path;
  Time candidate_field;
  Time reference_field;
  bool is_negated = false;
};

struct FindExpression {
  /// A file matches if all of them accept it.
  std::vector<FindTest> tests;
  std::vector<FindReference> references;
  /// A `!` has been parsed, and its test has not.
  bool is_negation_pending = false;
};

void add_find_test_flags(Flags flags, FindExpression& expression, Caller& caller);

}  // namespace ulnet::cli
