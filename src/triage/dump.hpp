// The parsed input: report headers and task samples. Nothing here is inferred from more than one
// task.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "triage/function_table.hpp"

namespace ulnet::triage {

enum class ReportKind : std::uint8_t {
  backtraces,
  soft_lockup,
  hard_lockup,
  rcu_stall,
  hung_task,
  lbug,
  oops,
  service_watchdog,
  ulnet_stall,
};
inline constexpr std::array<std::string_view, 9> report_kind_names{
    "backtraces", "soft-lockup", "hard-lockup",      "rcu-stall",  "hung-task",
    "lbug",       "oops",        "service-watchdog", "ulnet-stall"};
inline std::string_view get_name(ReportKind kind) {
  return report_kind_names[std::to_underlying(kind)];
}

/// `spin` is a spin lock whose implementation the input does not show.
enum class LockType : std::uint8_t { ticket, queued, spin, rwlock, mutex, rwsem, semaphore };
inline constexpr std::array<std::string_view, 7> lock_type_names{
    "ticket", "queued", "spin", "rwlock", "mutex", "rwsem", "semaphore"};
inline std::string_view get_name(LockType type) {
  return lock_type_names[std::to_underlying(type)];
}
inline bool is_spin_lock(LockType type) { return type <= LockType::rwlock; }

/// The identifiers of a task that the input provides. Any of them may be absent.
struct TaskId {
  std::optional<unsigned> cpu;
  std::optional<unsigned> pid;
  std::string comm;

  [[nodiscard]] bool is_known() const { return cpu || pid; }
  [[nodiscard]] bool is_compatible_with(const TaskId& other) const {
    return (!cpu || !other.cpu || cpu == other.cpu) && (!pid || !other.pid || pid == other.pid);
  }
  void merge_from(const TaskId& other) {
    if (!cpu) cpu = other.cpu;
    if (!pid) pid = other.pid;
    if (comm.empty()) comm = other.comm;
  }
};

struct Frame {
  const Function* function = nullptr;
  /// The offset in `function` or, if `absolute`, the low 32 bits of the address.
  std::uint32_t position = 0;
  bool absolute = false;
  bool reliable = true;
  /// True for the instruction at which an interrupt or fault occurred; false for a return address.
  bool interrupted = false;

  friend bool operator==(const Frame&, const Frame&) = default;
};
/// Innermost frame first.
using Stack = std::vector<Frame>;

struct Ticket {
  std::uint16_t drawn = 0;
  std::optional<std::uint16_t> served;
  std::uint16_t step = 1;
};

struct LockWait {
  LockType type = LockType::spin;
  std::optional<std::uint64_t> address;
  std::optional<Ticket> ticket;
  /// The owner's PID, if the lock records it.
  std::optional<unsigned> owner;
  /// Describes the source of `address`.
  std::string_view evidence;
};

/// A log line's timestamps, in seconds.
struct Timestamp {
  std::optional<double> uptime;
  std::optional<double> time_of_day;
};

/// Returns 0 if `a` and `b` have no clock in common.
inline double get_seconds_apart(const Timestamp& a, const Timestamp& b) {
  if (a.uptime && b.uptime) return std::abs(*a.uptime - *b.uptime);
  if (!a.time_of_day || !b.time_of_day) return 0;
  return std::abs(std::remainder(*a.time_of_day - *b.time_of_day, 24 * 60 * 60));
}

enum class ReportSource : std::uint8_t { kernel_log, crash, ulnet };

/// One task's stack and registers at one time.
struct Sample {
  TaskId task_id;
  /// Equal for all samples of one task.
  std::size_t task_index = 0;
  /// Byte offset of the sample in the input.
  std::uint64_t offset = 0;
  std::string host;
  ReportSource source = ReportSource::kernel_log;
  Timestamp timestamp;
  /// From the header that precedes the sample.
  std::optional<unsigned> stuck_seconds;
  /// Inferred from the infrastructure frames, regardless of the header: `lbug`, `oops` or
  /// `backtraces`.
  ReportKind inferred_kind = ReportKind::backtraces;
  bool has_header = false;
  bool running = false;
  /// Excludes the infrastructure frames at the top. Holds unreliable frames only if there is no
  /// reliable one.
  const Stack* stack = nullptr;
  std::optional<LockWait> wait;
  /// The register values that may be a lock address or a NID.
  std::vector<std::uint64_t> registers;

  /// Returns null if the stack has no reliable frame.
  [[nodiscard]] const Function* get_top_function() const {
    return !stack->empty() && stack->front().reliable ? stack->front().function : nullptr;
  }
};

/// The header of a report. Repeated headers for one task are merged.
struct ReportHeader {
  ReportKind kind = ReportKind::backtraces;
  TaskId task_id;
  std::string host;
  std::string kernel;
  Timestamp timestamp;
  std::optional<unsigned> seconds;
  /// The failed assertion, the fault, or a ulnet thread's activity.
  std::string detail;
  /// The function that an LBUG message names. The stack omits it if it was inlined.
  std::string function;
  std::size_t repeat_count = 1;
  std::optional<unsigned> recovery_seconds;
  const Sample* sample = nullptr;
};

/// Movable but not copyable, because the members point to each other.
struct Dump {
  FunctionTable functions;
  std::deque<Stack> stacks;
  std::deque<Sample> samples;
  std::deque<ReportHeader> headers;
  std::size_t task_count = 0;
  std::string kernel;
  std::string lustre_version;
  /// The number of stacks and headers dropped after the memory limit was reached.
  std::size_t omitted_count = 0;
};

}  // namespace ulnet::triage
