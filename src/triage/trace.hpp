// One task's frames and registers as printed, and the task state inferred from them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "triage/dump.hpp"

namespace ulnet::triage {

/// x86-64 registers, numbered as in instruction encodings.
enum X86Register : std::uint8_t { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi };  // NOLINT(*-enum-class)

/// The registers at one interrupted instruction.
struct RegisterSet {
  /// The instruction's index in Trace::frames, and its offset in its function.
  std::optional<std::size_t> frame;
  std::uint32_t offset = 0;
  bool x86 = false;
  std::array<std::optional<std::uint64_t>, 32> values{};
  /// The `Code:` line.
  std::string code;
};

struct Trace {
  Stack frames;
  std::vector<RegisterSet> registers;
  std::string kernel;
};

struct TraceAnalysis {
  /// See Sample::stack.
  Stack stack;
  ReportKind inferred_kind = ReportKind::backtraces;
  bool running = false;
  std::optional<LockWait> wait;
  std::vector<std::uint64_t> registers;
};

TraceAnalysis analyze_trace(const Trace& trace);

}  // namespace ulnet::triage
