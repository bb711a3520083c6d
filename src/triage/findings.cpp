#include "triage/findings.hpp"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <format>
#include <unordered_map>
#include <unordered_set>

#include "triage/registers.hpp"

namespace ulnet::triage {
namespace {

ReportHeader get_first_report(const Dump& dump) {
  if (!dump.headers.empty()) return dump.headers.front();
  const Sample& first = *std::ranges::min_element(dump.samples, {}, &Sample::offset);
  return {.task_id = first.task_id, .host = first.host, .sample = &first};
}

/// Returns one sample per task, preferring one with a header, then one with a lock wait.
std::vector<const Sample*> select_representative_samples(const Dump& dump) {
  const auto get_rank = [](const Sample* sample) {
    return std::pair(sample->has_header, sample->wait.has_value());
  };
  std::vector<const Sample*> best(dump.task_count);
  for (const Sample& sample : dump.samples) {
    const Sample*& selected = best[sample.task_index];
    if (selected == nullptr || get_rank(&sample) > get_rank(selected)) selected = &sample;
  }
  return best;
}

std::vector<StackGroup> group_stacks(const Dump& dump, const Findings& findings) {
  std::unordered_set<std::size_t> referenced_tasks;
  if (findings.first_report.sample != nullptr) {
    referenced_tasks.insert(findings.first_report.sample->task_index);
  }
  for (const Lock& lock : findings.locks) {
    if (lock.holder && lock.holder->sample != nullptr) {
      referenced_tasks.insert(lock.holder->sample->task_index);
    }
  }

  using Key = std::pair<int, std::vector<const Function*>>;
  std::unordered_map<Key, std::size_t, boost::hash<Key>> group_indexes;
  std::unordered_set<const Stack*> distinct_stacks;
  std::vector<StackGroup> groups;
  Key key;
  for (const Sample* const sample : select_representative_samples(dump)) {
    key.first = sample->wait ? static_cast<int>(sample->wait->type) : -1;
    key.second.clear();
    for (const Frame& frame : *sample->stack) key.second.push_back(frame.function);
    const auto [entry, is_new] = group_indexes.try_emplace(key, groups.size());
    StackGroup& group = is_new ? groups.emplace_back() : groups[entry->second];
    group.samples.push_back(sample);
    group.is_involved |=
        sample->has_header || sample->wait || referenced_tasks.contains(sample->task_index);
    if (distinct_stacks.insert(sample->stack).second && !is_new) ++group.call_path_count;
  }
  std::ranges::sort(groups, {}, [](const StackGroup& group) {
    return std::tuple(!group.is_involved, -std::ssize(group.samples), group.samples[0]->task_index);
  });
  return groups;
}

std::map<Nid, std::vector<const Sample*>> find_nids(const Dump& dump) {
  std::map<Nid, std::vector<const Sample*>> nids;
  for (const Sample& sample : dump.samples) {
    for (const std::uint64_t value : sample.registers) {
      const auto nid = decode_nid(value);
      if (!nid) continue;
      auto& samples = nids[*nid];
      if (samples.empty() || samples.back()->task_index != sample.task_index) {
        samples.push_back(&sample);
      }
    }
  }
  return nids;
}

std::string get_advice(const Lock& lock, bool is_crash_dump) {
  const std::string symbol_hint =
      lock.address ? std::format("`sym {:x}` names the lock, and ", *lock.address) : "";
  if (lock.holder && lock.holder->sample == nullptr) {
    return std::format("Collect the stack of pid {}, which holds the lock.",
                       lock.holder->task_id.pid.value_or(0));
  }
  if (lock.holder) {
    const Sample& holder = *lock.holder->sample;
    if (is_crash_dump) {
      return std::format("In crash, {}`bt -f {}` shows the holder's stack data.", symbol_hint,
                         holder.task_id.pid.value_or(0));
    }
    return std::format("Collect the stack of {} again in a few seconds, to check for progress.",
                       format_task_label(holder));
  }
  if (!is_spin_lock(lock.type)) {
    return is_crash_dump
               ? "In crash, find the lock with `bt -f`, and read its `owner` field."
               : "Collect every task's stack to find the holder: `echo t > /proc/sysrq-trigger`.";
  }
  if (is_crash_dump) {
    return std::format("In crash, {}`bt -a` shows every CPU that could be the holder.",
                       symbol_hint);
  }
  return "Collect every CPU's stack twice, seconds apart: `echo l > /proc/sysrq-trigger`. "
         "That shows the holder, and whether the queue advances.";
}

std::string_view get_advice(ReportKind kind) {
  switch (kind) {
    case ReportKind::soft_lockup:
      return "To capture a recurrence, set kernel.softlockup_all_cpu_backtrace=1, or enable kdump "
             "with kernel.softlockup_panic=1.";
    case ReportKind::hard_lockup:
      return "To capture a recurrence, set kernel.hardlockup_all_cpu_backtrace=1, or enable kdump "
             "with kernel.hardlockup_panic=1.";
    case ReportKind::rcu_stall:
      return "Collect the stalled CPU's stack several times to find the loop: "
             "`echo l > /proc/sysrq-trigger`.";
    case ReportKind::hung_task:
      return "Collect all blocked tasks' stacks twice, a minute apart: "
             "`echo w > /proc/sysrq-trigger`.";
    case ReportKind::lbug:
      return "Collect the log lines before the LBUG, and the vmcore or /tmp/lustre-log.*.";
    case ReportKind::oops:
      return "Collect the vmcore and the debug symbols of the kernel and its modules.";
    case ReportKind::service_watchdog:
      return "Collect the debug log (`lctl dk`) and every task's stack "
             "(`echo t > /proc/sysrq-trigger`).";
    case ReportKind::ulnet_stall:
      return "Run `ulnet stacks` in a few seconds to check the thread for progress.";
    case ReportKind::backtraces:
      break;
  }
  return "Collect the kernel log from before these stacks: `dmesg`, or `log` in crash.";
}

std::vector<std::string> list_next_steps(const Dump& dump, const Findings& findings) {
  std::vector<std::string> steps;
  const Sample* const sample = findings.first_report.sample;
  const ReportSource source = sample != nullptr ? sample->source : ReportSource::kernel_log;
  if (sample == nullptr) {
    steps.emplace_back("Include the lines after the header: the stack is missing.");
  }
  if (!findings.locks.empty() && source != ReportSource::ulnet) {
    const Lock& lock = findings.locks[0];
    steps.push_back(get_advice(lock, lock.waiters[0]->source == ReportSource::crash));
  }
  steps.emplace_back(get_advice(source == ReportSource::ulnet ? ReportKind::ulnet_stall
                                                              : findings.first_report.kind));
  if (!findings.bugs.empty() && dump.lustre_version.empty()) {
    steps.emplace_back(
        "Compare the Lustre version with the fixed version: `lctl get_param version`.");
  }
  return steps;
}

}  // namespace

Findings analyze_dump(const Dump& dump, std::span<const KnownBug> bugs) {
  Findings findings{.first_report = get_first_report(dump), .locks = find_locks(dump)};
  const ReportHeader& report = findings.first_report;
  const Function* const function =
      report.sample != nullptr ? report.sample->get_top_function() : nullptr;
  findings.function = function != nullptr ? function->name : report.function;
  findings.kernel = report.kernel.empty() ? dump.kernel : report.kernel;
  findings.groups = group_stacks(dump, findings);
  findings.nids = find_nids(dump);
  findings.bugs = match_known_bugs(dump, bugs);
  findings.next_steps = list_next_steps(dump, findings);
  return findings;
}

}  // namespace ulnet::triage
