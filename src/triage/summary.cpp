#include <algorithm>
#include <array>
#include <format>
#include <span>
#include <utility>

#include "triage/findings.hpp"

namespace ulnet::triage {
namespace {

constexpr std::size_t line_width = 100;
constexpr std::size_t heading_width = 10;

constexpr std::array<std::string_view, report_kind_names.size()> report_kind_titles{
    "Stacks", "Soft lockup", "Hard lockup",      "RCU stall",  "Hung task",
    "LBUG",   "Oops",        "Service watchdog", "ulnet stall"};
constexpr std::array<std::string_view, lock_type_names.size()> lock_type_titles{
    "ticket spin lock",     "queued spin lock", "spin lock", "read-write spin lock", "mutex",
    "read-write semaphore", "semaphore"};

std::string format_count(std::size_t count, std::string_view noun) {
  return std::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const TaskId& task_id) {
  std::string text = task_id.comm;
  if (task_id.pid) {
    text +=
        text.empty() ? std::format("pid {}", *task_id.pid) : std::format(" (pid {})", *task_id.pid);
  }
  if (task_id.cpu) text += std::format("{}CPU {}", text.empty() ? "" : " on ", *task_id.cpu);
  return text.empty() ? "an unnamed task" : text;
}

std::string describe(const Function& function) {
  return function.origin.empty() ? function.name
                                 : std::format("{} [{}]", function.name, function.origin);
}

std::string describe_location(const Sample* sample) {
  if (sample == nullptr) return "stack not in the input";
  if (const Function* const function = sample->get_top_function()) {
    return "in " + describe(*function);
  }
  if (sample->stack->empty()) return "function unknown";
  return "function unknown: no frame is reliable, and the first is " +
         describe(*sample->stack->front().function);
}

std::string describe(const ReportHeader& header) {
  std::string text = describe(header.task_id);
  if (header.seconds) text += std::format(", for {} s", *header.seconds);
  if (header.kind == ReportKind::ulnet_stall && !header.detail.empty()) {
    text += " while " + header.detail;
  }
  text += (header.sample != nullptr && header.sample->get_top_function() != nullptr ? ", " : "; ") +
          describe_location(header.sample);
  if (header.repeat_count > 1) text += std::format("; reported {} times", header.repeat_count);
  if (header.recovery_seconds) {
    text += std::format("; recovered after {} s", *header.recovery_seconds);
  }
  return text;
}

class SummaryWriter {
 public:
  SummaryWriter(const Dump& dump, const Findings& findings, bool show_all)
      : dump_(dump), findings_(findings), show_all_(show_all) {}

  std::string write() && {
    write_reports();
    write_locks();
    write_bugs();
    write_nids();
    for (const std::string& step : findings_.next_steps) write_row("Next", step);
    write_stacks();
    return std::move(text_);
  }

 private:
  /// Consecutive rows with the same `heading` show it once.
  void write_row(std::string_view heading, std::string_view content) {
    if (heading == std::exchange(heading_, heading)) heading = "";
    for (std::size_t indent = heading_width; !content.empty();
         indent = heading_width + 2, heading = "") {
      const std::size_t available_width = line_width - indent;
      const std::size_t space =
          content.size() <= available_width ? content.size() : content.rfind(' ', available_width);
      const std::size_t end = std::min(space, content.size());
      text_ += std::format("{:{}}{}\n", heading, indent, content.substr(0, end));
      content.remove_prefix(std::min(end + 1, content.size()));
    }
  }

  [[nodiscard]] std::size_t get_shown_count(std::size_t default_limit, std::size_t size) const {
    return show_all_ ? size : std::min(default_limit, size);
  }

  void write_omitted_count(std::size_t shown_count, std::size_t size, std::string_view noun) {
    if (shown_count < size) {
      write_row("", std::format("and {} (--all)", format_count(size - shown_count, noun)));
    }
  }

  /// Returns a list such as `CPU 1, 5, 7 and 20 more`.
  [[nodiscard]] std::string format_task_list(std::span<const Sample* const> samples,
                                             std::size_t default_limit) const {
    std::string text;
    std::string previous_prefix;
    const std::size_t shown_count = get_shown_count(default_limit, samples.size());
    for (const Sample* const sample : samples.first(shown_count)) {
      const std::string name = format_task_label(*sample);
      const std::string prefix = name.substr(0, name.find(' ') + 1);
      text +=
          (text.empty() ? "" : ", ") + name.substr(prefix == previous_prefix ? prefix.size() : 0);
      previous_prefix = prefix;
    }
    return shown_count < samples.size()
               ? std::format("{} and {} more", text, samples.size() - shown_count)
               : text;
  }

  static std::string_view get_title(ReportKind kind) {
    return report_kind_titles.at(std::to_underlying(kind));
  }

  void write_reports() {
    const ReportHeader& first_report = findings_.first_report;
    std::string report =
        std::format("{}, {}", get_title(first_report.kind), format_count(dump_.task_count, "task"));
    if (!first_report.host.empty()) report += ", on " + first_report.host;
    if (!findings_.kernel.empty()) report += ", Linux " + findings_.kernel;
    if (!dump_.lustre_version.empty()) report += ", Lustre " + dump_.lustre_version;
    write_row("Report", report);
    if (dump_.omitted_count > 0) {
      write_row("Report",
                std::format("{} later stacks and headers were omitted at the memory limit: "
                            "split the input to analyze them",
                            dump_.omitted_count));
    }
    write_row(first_report.kind == ReportKind::backtraces ? "First" : "Stuck",
              describe(first_report));
    if (first_report.kind == ReportKind::oops && !first_report.detail.empty()) {
      write_row("Fault", first_report.detail);
    }
    if (first_report.kind == ReportKind::lbug &&
        !(first_report.detail.empty() && first_report.function.empty())) {
      write_row("Failed",
                std::format("{}{}{}", first_report.detail.empty() ? "LBUG" : first_report.detail,
                            first_report.function.empty() ? "" : " in ", first_report.function));
    }
    const std::size_t shown_count = get_shown_count(3, dump_.headers.size());
    for (std::size_t index = 1; index < shown_count; ++index) {
      const ReportHeader& header = dump_.headers[index];
      write_row("Later", std::format("{}{}: {}", get_title(header.kind),
                                     header.host == first_report.host ? "" : " on " + header.host,
                                     describe(header)));
    }
    write_omitted_count(shown_count, dump_.headers.size(), "more report");
  }

  void write_locks() {
    const std::size_t shown_count = get_shown_count(2, findings_.locks.size());
    if (shown_count == 0) write_row("Lock", "no stack shows a wait for a lock");
    for (const Lock& lock : std::span(findings_.locks).first(shown_count)) {
      write_waiters(lock);
      write_holder(lock);
    }
    write_omitted_count(shown_count, findings_.locks.size(), "more lock");
  }

  void write_waiters(const Lock& lock) {
    const Sample& first = *lock.waiters[0];
    const auto type_name = lock_type_titles.at(std::to_underlying(lock.type));
    const std::string waiters = format_count(lock.waiters.size(), "waiter");
    if (lock.address) {
      write_row("Lock", std::format("{} {:#x}, {} (from {})", type_name, *lock.address, waiters,
                                    first.wait.value().evidence));
    } else {
      write_row(
          "Lock",
          std::format("{}{}, address unknown, {}{}", type_name,
                      first.get_top_function() != nullptr
                          ? " acquired in " + first.get_top_function()->name
                          : "",
                      waiters, lock.waiters.size() > 1 ? " (possibly for different locks)" : ""));
    }
    if (!lock.is_ordered) {
      write_row("Waiting", format_task_list(lock.waiters, 16) +
                               (lock.waiters.size() > 1 ? "; order unknown" : ""));
      return;
    }
    write_row("Queue", format_task_list(lock.waiters, 64));
    std::string queue_note;
    if (lock.missing_waiter_count == 0U) {
      queue_note = std::format("{} is next: ", format_task_label(first));
    }
    if (lock.missing_waiter_count > 0U) {
      queue_note = std::format("with {} not shown: ",
                               format_count(lock.missing_waiter_count.value(), "more waiter"));
    }
    write_row("Queue", queue_note + lock.order_evidence);
  }

  void write_holder(const Lock& lock) {
    if (lock.holder) {
      write_row("Holder", std::format("{}{}, {}", lock.holder->is_recorded ? "" : "probably ",
                                      describe(lock.holder->task_id),
                                      describe_location(lock.holder->sample)));
      write_row("Holder", "because " + lock.holder_evidence);
    } else {
      write_row("Holder", "unknown: " + lock.holder_evidence);
    }
    constexpr std::array<std::string_view, 3> progress_descriptions{
        "unknown", "moving, so not a deadlock", "stalled, but the input shows no wait cycle"};
    if (lock.in_cycle && lock.progress != LockProgress::moving) {
      write_row("Progress",
                "probably a deadlock: the holders wait for each other's locks in a cycle");
    } else if (lock.is_ordered || is_spin_lock(lock.type)) {
      write_row("Progress",
                std::format("{}: {}", progress_descriptions.at(std::to_underlying(lock.progress)),
                            lock.progress_evidence));
    }
  }

  void write_bugs() {
    if (findings_.bugs.empty()) write_row("Bug", "no known bug matches");
    for (const auto& [bug, evidence] : findings_.bugs) {
      std::string line = bug->ticket;
      if (!bug->fixed.empty()) line += ", fixed in " + bug->fixed;
      if (!bug->backport.empty()) line += " and " + bug->backport;
      write_row("Bug", bug->summary.empty() ? line : line + ": " + bug->summary);
      write_row("Bug", "signature match, unconfirmed: " + evidence);
    }
  }

  void write_nids() {
    std::string line;
    std::size_t remaining_count = get_shown_count(6, findings_.nids.size());
    const std::size_t omitted_count = findings_.nids.size() - remaining_count;
    for (const auto& [nid, samples] : findings_.nids) {
      if (remaining_count-- == 0) break;
      line += std::format("{} ({}), ", to_string(nid), format_task_list(samples, 4));
    }
    if (omitted_count > 0) line += std::format("and {} more, ", omitted_count);
    if (!line.empty()) {
      write_row("NIDs", line + "in registers: peers or stale values, not necessarily the cause");
    }
  }

  void write_stacks() {
    const std::size_t shown_count = get_shown_count(10, findings_.groups.size());
    if (shown_count > 0) text_ += '\n';
    for (const StackGroup& group : std::span(findings_.groups).first(shown_count)) {
      const Sample& first = *group.samples[0];
      std::string line =
          group.samples.size() == 1 ? describe(first.task_id) : format_task_list(group.samples, 12);
      if (first.wait) line += ", waiting";
      if (group.call_path_count > 1) {
        line += std::format(", at {} sets of call sites", group.call_path_count);
      }
      const std::string heading = format_count(group.samples.size(), "task");
      heading_.clear();
      write_row(heading.size() < heading_width ? heading : std::to_string(group.samples.size()),
                line);
      write_row("", format_frames(*first.stack, findings_.groups.size() == 1 ? 24 : 6));
    }
    write_omitted_count(shown_count, findings_.groups.size(), "more stack");
  }

  [[nodiscard]] std::string format_frames(const Stack& stack, std::size_t default_limit) const {
    std::string line;
    const std::size_t shown_count = get_shown_count(default_limit, stack.size());
    for (const Frame& frame : std::span(stack).first(shown_count)) {
      line += std::format("{}{}{}", line.empty() ? "" : " < ", frame.reliable ? "" : "?",
                          frame.function->name);
    }
    return shown_count < stack.size() ? line + " < ..." : line;
  }

  const Dump& dump_;
  const Findings& findings_;
  bool show_all_;
  std::string heading_;
  std::string text_;
};

}  // namespace

std::string format_summary(const Dump& dump, const Findings& findings, bool show_all) {
  return SummaryWriter(dump, findings, show_all).write();
}

}  // namespace ulnet::triage
