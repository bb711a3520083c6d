// The results of analyzing one input.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <ulnet/nid.hpp>
#include <vector>

#include "triage/dump.hpp"
#include "triage/known_bugs.hpp"
#include "triage/locks.hpp"

namespace ulnet::triage {

/// Tasks whose stacks have the same sequence of functions, with one sample per task.
struct StackGroup {
  std::vector<const Sample*> samples;
  /// The number of distinct sequences of call sites among `samples`.
  std::size_t call_path_count = 1;
  /// True if a task in the group has a header, waits for a lock or holds one.
  bool is_involved = false;
};

/// Points into the Dump and the KnownBug list passed to analyze_dump(), which must outlive it.
struct Findings {
  /// The first header or, if there is none, one synthesized for the first stack.
  ReportHeader first_report;
  /// Empty if neither a reliable frame nor the header names the function.
  std::string function;
  std::string kernel;
  std::vector<Lock> locks;
  /// Groups with `is_involved` first, then by descending size.
  std::vector<StackGroup> groups;
  std::map<Nid, std::vector<const Sample*>> nids;
  std::vector<BugMatch> bugs;
  std::vector<std::string> next_steps;
};

inline bool has_report(const Dump& dump) { return !dump.headers.empty() || !dump.samples.empty(); }
/// Requires has_report(dump).
Findings analyze_dump(const Dump& dump, std::span<const KnownBug> bugs);

/// Formats the text report. Unless `show_all`, long lists are truncated so that the conclusions fit
/// on the first screen.
std::string format_summary(const Dump& dump, const Findings& findings, bool show_all);

}  // namespace ulnet::triage
