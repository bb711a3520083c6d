#include "triage/sample_store.hpp"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

namespace ulnet::triage {
namespace {

/// For a task with more samples, the first three and the last are stored.
constexpr std::size_t max_samples_per_task = 4;
constexpr std::size_t max_unpaired_headers = 64;
constexpr double max_header_to_stack_seconds = 60;
/// Estimated cost of a hash table entry and allocator metadata.
constexpr std::size_t overhead_bytes = 192;

/// Idle tasks are keyed by CPU, because all have PID 0.
std::string make_task_key(const std::string& host, const TaskId& task_id) {
  const unsigned pid = task_id.pid.value_or(0);
  return pid != 0 ? std::to_string(pid) + ' ' + host
                  : std::to_string(task_id.cpu.value_or(0)) + '#' + host;
}

std::string make_header_key(ReportKind kind, const std::string& host, const TaskId& task_id) {
  return static_cast<char>(kind) + make_task_key(host, task_id);
}

bool is_header_for(const ReportHeader& header, const Sample& sample) {
  if (header.host != sample.host || !header.task_id.is_compatible_with(sample.task_id)) {
    return false;
  }
  if (get_seconds_apart(header.timestamp, sample.timestamp) > max_header_to_stack_seconds) {
    return false;
  }
  // An RCU stall report may also show the RCU thread, which is not the stalled task.
  if (header.kind == ReportKind::rcu_stall && !header.task_id.is_known() &&
      sample.task_id.comm.starts_with("rcu_")) {
    return false;
  }
  return header.task_id.pid ? sample.task_id.pid.has_value()
                            : !header.task_id.cpu || sample.task_id.cpu;
}

}  // namespace

ReportHeader* SampleStore::find_header(ReportKind kind, const std::string& host,
                                       const TaskId& task_id) {
  if (task_id.is_known()) {
    const auto entry = headers_.find(make_header_key(kind, host, task_id));
    return entry == headers_.end() ? nullptr : entry->second;
  }
  // One fault prints several headers before it identifies the task.
  ReportHeader* const last = unpaired_headers_.empty() ? nullptr : unpaired_headers_.back();
  return last != nullptr && last->kind == kind && last->host == host ? last : nullptr;
}

void SampleStore::add(ReportHeader header) {
  ReportHeader* stored = find_header(header.kind, header.host, header.task_id);
  if (stored != nullptr) {
    const bool is_same_report = header.kind == ReportKind::lbug || header.kind == ReportKind::oops;
    if (!is_same_report) ++stored->repeat_count;
    if (stored->detail.empty()) stored->detail = std::move(header.detail);
    if (stored->function.empty()) stored->function = std::move(header.function);
    stored->recovery_seconds.reset();
    if (stored->sample != nullptr) return;
    stored->timestamp = header.timestamp;
    std::erase(unpaired_headers_, stored);
  } else if (is_full()) {
    ++dump.omitted_count;
    return;
  } else {
    used_bytes_ += sizeof header + overhead_bytes + header.detail.size() + header.function.size() +
                   header.task_id.comm.size() + (2 * header.host.size());
    stored = &dump.headers.emplace_back(std::move(header));
    if (stored->task_id.is_known()) {
      headers_[make_header_key(stored->kind, stored->host, stored->task_id)] = stored;
    }
  }
  if (unpaired_headers_.size() == max_unpaired_headers) unpaired_headers_.pop_front();
  unpaired_headers_.push_back(stored);
}

void SampleStore::add(Sample sample, Stack stack, const std::string& kernel) {
  if (is_full()) {
    ++dump.omitted_count;
    return;
  }
  sample.stack = intern_stack(std::move(stack));
  Sample& stored = get_sample_slot(sample);
  sample.task_index = stored.task_index;
  stored = std::move(sample);

  std::erase_if(unpaired_headers_, [&](ReportHeader* header) {
    if (!is_header_for(*header, stored)) return false;
    header->sample = &stored;
    header->kernel = kernel;
    used_bytes_ += kernel.size();
    header->task_id.merge_from(stored.task_id);
    stored.has_header = true;
    // A fault in a lock function is not a lock wait.
    if (header->kind == ReportKind::oops) stored.wait.reset();
    if (stored.task_id.is_known()) {
      headers_.try_emplace(make_header_key(header->kind, stored.host, stored.task_id), header);
    }
    return true;
  });
}

const Stack* SampleStore::intern_stack(Stack stack) {
  std::size_t hash = 0;
  for (const Frame& frame : stack) {
    boost::hash_combine(hash, reinterpret_cast<std::uintptr_t>(frame.function) + frame.position);
  }
  const Stack*& interned = stacks_by_hash_[hash];
  if (interned == nullptr || *interned != stack) {
    used_bytes_ += (stack.capacity() * sizeof(Frame)) + (overhead_bytes / 2);
    interned = &dump.stacks.emplace_back(std::move(stack));
  }
  return interned;
}

Sample& SampleStore::get_sample_slot(const Sample& sample) {
  std::vector<Sample*> anonymous_samples;
  auto& task_samples = sample.task_id.is_known()
                           ? samples_by_task_[make_task_key(sample.host, sample.task_id)]
                           : anonymous_samples;
  if (task_samples.size() >= max_samples_per_task && !task_samples.back()->has_header) {
    return *task_samples.back();
  }
  used_bytes_ += sizeof sample + overhead_bytes + sample.task_id.comm.size() +
                 (2 * sample.host.size()) + (sample.registers.capacity() * sizeof(std::uint64_t));
  const std::size_t task_index =
      task_samples.empty() ? dump.task_count++ : task_samples.front()->task_index;
  return *task_samples.emplace_back(&dump.samples.emplace_back(Sample{.task_index = task_index}));
}

}  // namespace ulnet::triage
