#include "triage/trace.hpp"

#include <algorithm>
#include <span>

#include "triage/registers.hpp"

namespace ulnet::triage {
namespace {

using Frames = std::span<const Frame* const>;

FunctionRole get_role(const Frame* frame) { return frame->function->role; }
bool is_lock_function(const Frame* frame) { return get_role(frame) >= FunctionRole::spin; }

LockType to_lock_type(FunctionRole role) {
  switch (role) {
    case FunctionRole::queued:
      return LockType::queued;
    case FunctionRole::rwlock:
      return LockType::rwlock;
    case FunctionRole::mutex:
      return LockType::mutex;
    case FunctionRole::rwsem:
      return LockType::rwsem;
    case FunctionRole::semaphore:
      return LockType::semaphore;
    default:
      return LockType::spin;
  }
}

/// Returns the number of top frames that belong to an interrupt whose only purpose is the report.
std::size_t count_reporting_frames(Frames frames) {
  if (get_role(frames[0]) != FunctionRole::stack_dump &&
      get_role(frames[0]) != FunctionRole::reporter) {
    return 0;
  }
  bool has_reporter = get_role(frames[0]) == FunctionRole::reporter;
  for (std::size_t index = 1; index < frames.size(); ++index) {
    if (frames[index]->interrupted || get_role(frames[index]) == FunctionRole::entry) {
      return has_reporter ? index : 0;
    }
    has_reporter |= get_role(frames[index]) == FunctionRole::reporter;
  }
  return 0;
}

bool is_infrastructure(Frames frames) {
  if (get_role(frames[0]) == FunctionRole::delay) {
    return std::ranges::any_of(frames.first(std::min<std::size_t>(frames.size(), 4)),
                               is_lock_function);
  }
  return get_role(frames[0]) != FunctionRole::regular &&
         get_role(frames[0]) != FunctionRole::bottom;
}

/// The state inferred from the infrastructure frames at the top of a stack.
struct StackTop {
  /// The frames below the infrastructure frames.
  Frames remaining;
  const Frame* interrupted = nullptr;
  const Frame* lock = nullptr;
  bool is_sleeping = false;
  bool is_self_reported = false;
  ReportKind inferred_kind = ReportKind::backtraces;
};

StackTop analyze_stack_top(Frames frames) {
  StackTop top;
  while (!frames.empty()) {
    const Frame* const frame = frames[0];
    if (frame->interrupted && top.lock == nullptr) top.interrupted = frame;
    if (!is_infrastructure(frames)) break;
    const std::string& name = frame->function->name;
    const FunctionRole role = frame->function->role;
    top.is_sleeping |= role == FunctionRole::scheduler;
    top.is_self_reported |= role == FunctionRole::stack_dump || role == FunctionRole::reporter;
    const bool is_fault = name.ends_with("page_fault") || name.ends_with("general_protection") ||
                          name.ends_with("_da");
    if (role == FunctionRole::entry && is_fault && top.is_self_reported) {
      top.inferred_kind = ReportKind::oops;
    }
    if (role == FunctionRole::stack_dump && name == "lbug_with_loc") {
      top.inferred_kind = ReportKind::lbug;
    }
    if (is_lock_function(frame) && top.lock == nullptr) top.lock = frame;
    frames = frames.subspan(std::max<std::size_t>(count_reporting_frames(frames), 1));
  }
  top.remaining = frames;
  return top;
}

std::optional<LockWait> find_lock_wait(const StackTop& top, const Trace& trace) {
  // A fault in a lock function is not a lock wait.
  if (top.inferred_kind == ReportKind::oops) return std::nullopt;
  std::optional<LockWait> wait;
  if (top.lock != nullptr) wait = LockWait{.type = to_lock_type(get_role(top.lock))};
  for (const RegisterSet& registers : trace.registers) {
    if (registers.x86 && registers.frame && &trace.frames[*registers.frame] == top.interrupted) {
      return read_x86_wait(registers, *top.interrupted->function, trace.kernel, wait);
    }
  }
  return wait;
}

/// Returns the reliable frames below the infrastructure frames or, if there are none, the
/// unreliable regular frames.
Stack extract_stack(const StackTop& top, const Trace& trace) {
  Stack stack;
  stack.reserve(top.remaining.size());
  for (const Frame* const frame : top.remaining) {
    if (get_role(frame) != FunctionRole::infrastructure) stack.push_back(*frame);
  }
  if (!stack.empty() && stack[0].function->role != FunctionRole::bottom) return stack;
  stack.clear();
  for (const Frame& frame : trace.frames) {
    if (!frame.reliable && frame.function->role == FunctionRole::regular) stack.push_back(frame);
  }
  return stack;
}

}  // namespace

TraceAnalysis analyze_trace(const Trace& trace) {
  std::vector<const Frame*> reliable;
  reliable.reserve(trace.frames.size());
  for (const Frame& frame : trace.frames) {
    if (frame.reliable) reliable.push_back(&frame);
  }
  const StackTop top = analyze_stack_top(reliable);
  TraceAnalysis analysis{
      .stack = extract_stack(top, trace),
      .inferred_kind = top.inferred_kind,
      .running = !top.is_sleeping && (top.interrupted != nullptr || top.is_self_reported),
      .wait = find_lock_wait(top, trace)};
  for (const RegisterSet& registers : trace.registers) {
    // A register set with no kernel frame belongs to user space.
    if (!registers.frame) continue;
    for (const auto& value : registers.values) {
      if (value && (is_kernel_address(*value) || decode_nid(*value))) {
        analysis.registers.push_back(*value);
      }
    }
  }
  return analysis;
}

}  // namespace ulnet::triage
