// Signatures of known bugs: parsing signature files, and matching them against a Dump.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <vector>

#include "triage/dump.hpp"

namespace ulnet::triage {

struct KnownBug {
  /// Matches any one of the names. An empty list matches everything.
  using Alternatives = std::vector<std::string>;

  std::string ticket;
  std::string summary;
  std::string fixed;
  std::string backport;
  std::string commit;

  Alternatives kind;
  Alternatives function;
  Alternatives lock;
  /// Innermost first. Other frames may appear between the entries.
  std::vector<Alternatives> stack;
  std::string comm;
  std::string assertion;
  std::size_t min_task_count = 1;
};

struct BugMatch {
  const KnownBug* bug;
  std::string evidence;
};

/// Returns the contents of known_bugs.ini.
std::string_view get_built_in_known_bugs();
/// Error messages include `file` and the line number.
Result<std::vector<KnownBug>> parse_known_bugs(std::string_view file, std::string_view bytes);
/// Returns at most one match per ticket.
std::vector<BugMatch> match_known_bugs(const Dump& dump, std::span<const KnownBug> bugs);

}  // namespace ulnet::triage
