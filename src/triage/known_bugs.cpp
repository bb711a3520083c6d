#include "triage/known_bugs.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <format>
#include <set>

#include "base/text.hpp"

namespace ulnet::triage {
namespace {

/// A task to match against signatures. Either `header` or `sample` may be null.
struct Candidate {
  const ReportHeader* header;
  const Sample* sample;

  [[nodiscard]] const LockWait* get_lock_wait() const {
    return sample != nullptr && sample->wait ? &*sample->wait : nullptr;
  }
  [[nodiscard]] const TaskId& get_task_id() const {
    return header != nullptr ? header->task_id : sample->task_id;
  }
};

/// Removes spaces, and restores `NULL` where the preprocessor expanded it.
std::string normalize_assertion(std::string assertion) {
  std::erase(assertion, ' ');
  return boost::replace_all_copy(assertion, "((void*)0)", "NULL");
}

/// crash output has no header, so only the infrastructure frames identify an LBUG or a fault.
ReportKind get_report_kind(const Candidate& candidate) {
  return candidate.header != nullptr ? candidate.header->kind : candidate.sample->inferred_kind;
}

const std::string* match_function(const KnownBug& bug, const Candidate& candidate) {
  if (candidate.header != nullptr &&
      std::ranges::contains(bug.function, candidate.header->function)) {
    return &candidate.header->function;
  }
  const Function* const function =
      candidate.sample != nullptr ? candidate.sample->get_top_function() : nullptr;
  return function != nullptr && std::ranges::contains(bug.function, function->name)
             ? &function->name
             : nullptr;
}

std::optional<std::string> match_frames(const KnownBug& bug, const Sample* sample) {
  if (sample == nullptr) return std::nullopt;
  std::vector<std::string_view> matched_names;
  for (const Frame& frame : *sample->stack) {
    if (!std::ranges::contains(bug.stack[matched_names.size()], frame.function->name)) continue;
    matched_names.emplace_back(frame.function->name);
    if (matched_names.size() == bug.stack.size()) {
      return std::format("in {}{}", base::join(matched_names, " under "),
                         frame.reliable ? "" : " (unreliable frames)");
    }
  }
  return std::nullopt;
}

/// Returns the evidence if `candidate` meets every condition of `bug`.
std::optional<std::string> match_signature(const KnownBug& bug, const Candidate& candidate) {
  const LockWait* const wait = candidate.get_lock_wait();
  const std::string* const function = match_function(bug, candidate);
  if ((!bug.kind.empty() &&
       !std::ranges::contains(bug.kind, get_name(get_report_kind(candidate)))) ||
      (!bug.lock.empty() &&
       (wait == nullptr || !std::ranges::contains(bug.lock, get_name(wait->type)))) ||
      (!bug.function.empty() && function == nullptr) ||
      (!bug.comm.empty() &&
       fnmatch(bug.comm.c_str(), candidate.get_task_id().comm.c_str(), 0) != 0)) {
    return std::nullopt;
  }
  std::vector<std::string> evidence;
  if (!bug.stack.empty()) {
    auto frames = match_frames(bug, candidate.sample);
    if (!frames) return std::nullopt;
    evidence.push_back(std::move(*frames));
  }
  if (function != nullptr) evidence.push_back("in " + *function);
  if (!bug.lock.empty()) {
    evidence.push_back(std::format("waiting for a lock ({})", get_name(wait->type)));
  }
  if (!bug.assertion.empty()) {
    const std::string reported_assertion =
        candidate.header != nullptr ? candidate.header->detail : "";
    if (get_report_kind(candidate) != ReportKind::lbug ||
        (reported_assertion.empty() && evidence.empty())) {
      return std::nullopt;
    }
    if (!reported_assertion.empty() &&
        !normalize_assertion(reported_assertion).starts_with(normalize_assertion(bug.assertion))) {
      return std::nullopt;
    }
    evidence.emplace_back(reported_assertion.empty() ? "but the assertion is not in the input"
                                                     : "with the same assertion");
  }
  return base::join(evidence, ", ");
}

}  // namespace

std::vector<BugMatch> match_known_bugs(const Dump& dump, std::span<const KnownBug> bugs) {
  std::vector<Candidate> candidates;
  candidates.reserve(dump.headers.size() + dump.samples.size());
  for (const ReportHeader& header : dump.headers) candidates.push_back({&header, header.sample});
  for (const Sample& sample : dump.samples) {
    if (!sample.has_header) candidates.push_back({nullptr, &sample});
  }

  std::vector<BugMatch> matches;
  std::set<std::string_view> tickets;
  for (const KnownBug& bug : bugs) {
    std::string first_evidence;
    std::set<std::size_t> tasks;
    for (const Candidate& candidate : candidates) {
      const auto evidence = match_signature(bug, candidate);
      if (!evidence) continue;
      if (tasks.empty()) first_evidence = *evidence;
      tasks.insert(candidate.sample != nullptr ? candidate.sample->task_index : dump.task_count);
    }
    if (tasks.size() < bug.min_task_count || !tickets.insert(bug.ticket).second) continue;
    matches.push_back({&bug, tasks.size() == 1 ? first_evidence
                                               : std::format("{} tasks, the first {}", tasks.size(),
                                                             first_evidence)});
  }
  return matches;
}

}  // namespace ulnet::triage
