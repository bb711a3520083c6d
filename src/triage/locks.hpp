// Groups waiters by lock, and infers their order, the holder and the queue's progress.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "triage/dump.hpp"

namespace ulnet::triage {

enum class LockProgress : std::uint8_t { unknown, moving, stalled };
std::string_view get_name(LockProgress progress);

struct LockHolder {
  TaskId task_id;
  /// Null if the input has no stack for the holder.
  const Sample* sample = nullptr;
  /// True if the lock records its owner; false if the holder is inferred.
  bool is_recorded = false;
};

struct Lock {
  LockType type = LockType::spin;
  /// If absent, the waiters have only the acquiring function in common.
  std::optional<std::uint64_t> address;
  /// The last sample of each waiting task, in ticket order if `is_ordered`.
  std::vector<const Sample*> waiters;
  bool is_ordered = false;
  /// The number of tickets before the last waiter's that belong to no task in the input.
  std::optional<unsigned> missing_waiter_count;
  LockProgress progress = LockProgress::unknown;
  unsigned handover_count = 0;
  std::optional<LockHolder> holder;
  bool in_cycle = false;
  std::string order_evidence;
  std::string progress_evidence;
  std::string holder_evidence;
};

/// Returns the locks by descending waiter count.
std::vector<Lock> find_locks(const Dump& dump);

/// Returns a label such as `CPU 3` for a running task or `pid 17` for a sleeping one.
std::string format_task_label(const Sample& sample);

}  // namespace ulnet::triage
