#include "cli/reports/triage_json.hpp"

#include <format>

namespace ulnet::cli {
namespace {

using namespace triage;
using Json = config::Document;

/// The maximum number of reports, locks or stacks listed without --all.
constexpr std::size_t max_brief_items = 100;

// Values that could not be determined from the input are omitted.
template <class T>
void set_if_present(Json& object, const char* key, const std::optional<T>& value) {
  if (value) object[key] = *value;
}
void set_if_present(Json& object, const char* key, const std::string& value) {
  if (!value.empty()) object[key] = value;
}

Json task_to_json(const TaskId& identity, const Sample* sample) {
  Json task = Json::object();
  set_if_present(task, "cpu", identity.cpu);
  set_if_present(task, "pid", identity.pid);
  set_if_present(task, "comm", identity.comm);
  if (sample != nullptr && sample->get_top_function() != nullptr) {
    task["function"] = sample->get_top_function()->name;
  }
  return task;
}

Json tasks_to_json(const std::vector<const Sample*>& samples) {
  Json tasks = Json::array();
  for (const Sample* const sample : samples) {
    tasks.push_back(task_to_json(sample->task_id, nullptr));
  }
  return tasks;
}

Json alarm_to_json(const ReportHeader& alarm) {
  Json report = task_to_json(alarm.task_id, alarm.sample);
  report["kind"] = get_name(alarm.kind);
  set_if_present(report, "host", alarm.host);
  set_if_present(report, "seconds", alarm.seconds);
  set_if_present(report, "detail", alarm.detail);
  set_if_present(report, "recovered_after", alarm.recovery_seconds);
  report["times"] = alarm.repeat_count;
  return report;
}

Json lock_to_json(const Lock& lock) {
  Json json{{"type", get_name(lock.type)}};
  if (lock.address) json["address"] = std::format("{:#x}", *lock.address);
  json["waiters"] = lock.waiters.size();
  if (lock.is_ordered) {
    for (const Sample* const waiter : lock.waiters) {
      json["queue"].push_back(waiter->task_id.cpu ? Json(*waiter->task_id.cpu) : Json());
    }
  }
  set_if_present(json, "waiters_not_shown", lock.missing_waiter_count);
  json["holder_cpu"] = nullptr;
  if (const auto& holder = lock.holder) {
    if (holder->sample != nullptr && holder->sample->running) {
      set_if_present(json, "holder_cpu", holder->task_id.cpu);
    }
    json["holder"] = task_to_json(holder->task_id, holder->sample);
  }
  json["progress"] = get_name(lock.progress);
  if (lock.handover_count > 0) json["handovers"] = lock.handover_count;
  if (lock.in_cycle) json["in_cycle"] = true;
  Json& evidence = json["evidence"];
  if (lock.address) evidence["address"] = lock.waiters[0]->wait.value().evidence;
  set_if_present(evidence, "queue", lock.order_evidence);
  set_if_present(evidence, "holder", lock.holder_evidence);
  set_if_present(evidence, "progress", lock.progress_evidence);
  return json;
}

Json group_to_json(const StackGroup& group) {
  const Sample& first = *group.samples[0];
  Json json{{"count", group.samples.size()}, {"frames", Json::array()}};
  for (const Frame& frame : *first.stack) {
    json["frames"].push_back((frame.reliable ? "" : "? ") + frame.function->name);
  }
  if (first.wait) json["waits_for"] = get_name(first.wait->type);
  json["call_paths"] = group.call_path_count;
  json["tasks"] = tasks_to_json(group.samples);
  return json;
}

Json bug_to_json(const BugMatch& match) {
  Json json{{"ticket", match.bug->ticket}};
  set_if_present(json, "summary", match.bug->summary);
  set_if_present(json, "fixed", match.bug->fixed);
  set_if_present(json, "backport", match.bug->backport);
  set_if_present(json, "commit", match.bug->commit);
  json["evidence"] = match.evidence;
  return json;
}

}  // namespace

Json findings_to_json(const Dump& dump, const Findings& findings, bool list_all) {
  Json json{{"kind", get_name(findings.first_report.kind)}, {"tasks", dump.task_count}};
  const auto add_list = [&](const std::string& key, const auto& items, const auto& convert) {
    const std::size_t shown_count =
        list_all ? items.size() : std::min(items.size(), max_brief_items);
    Json& array = json[key] = Json::array();
    for (std::size_t index = 0; index < shown_count; ++index) {
      array.push_back(convert(items[index]));
    }
    if (shown_count < items.size()) json["more_" + key] = items.size() - shown_count;
  };
  set_if_present(json, "kernel", findings.kernel);
  set_if_present(json, "lustre", dump.lustre_version);
  Json& stuck = json["stuck"] = task_to_json(findings.first_report.task_id, nullptr);
  set_if_present(stuck, "seconds", findings.first_report.seconds);
  set_if_present(stuck, "function", findings.function);
  add_list("locks", findings.locks, lock_to_json);
  add_list("known_bugs", findings.bugs, bug_to_json);
  json["nids"] = Json::array();
  for (const auto& [nid, samples] : findings.nids) {
    json["nids"].push_back({{"nid", to_string(nid)}, {"tasks", tasks_to_json(samples)}});
  }
  json["collect_next"] = findings.next_steps;
  add_list("reports", dump.headers, alarm_to_json);
  add_list("stacks", findings.groups, group_to_json);
  if (dump.omitted_count > 0) json["left_out"] = dump.omitted_count;
  return json;
}

}  // namespace ulnet::cli
