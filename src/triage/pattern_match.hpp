// Patterns for the lines of a report, other than plain frames and registers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "triage/dump.hpp"

namespace ulnet::triage {

enum class MatchType : std::uint8_t {
  /// Matched only so that it is not mistaken for a frame or a header.
  ignored,
  header,
  header_without_stack,
  recovery,
  /// Starts the sample of a task.
  task,
  crash_task,
  ulnet_task,

  /// Adds identifiers or a kernel version to the current sample.
  task_detail,
  cpu_label,
  trace_start,
  report_end,
  interrupted_instruction,
  link_register,
  ulnet_frame,
  code,
  owner,
  lustre_version,
};

/// Fields that the pattern does not capture are empty.
struct PatternMatch {
  MatchType type = MatchType::ignored;
  ReportKind kind = ReportKind::backtraces;
  std::string_view matched_text, cpu, pid, comm, seconds, kernel, function, offset, module, address,
      text;
  /// `COMM:PID`, captured instead of `comm` and `pid`.
  std::string_view comm_and_pid;
};

/// Matches the rules for `keyword`, which starts at `position` in `text`.
std::optional<PatternMatch> find_match(std::string_view keyword, std::string_view text,
                                       std::size_t position);
/// The maximum extent of a match before or after its keyword, in bytes.
inline constexpr std::size_t max_match_distance = 512;

}  // namespace ulnet::triage
