// Stores samples and report headers in bounded memory, and pairs each header with its sample.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstddef>
#include <deque>
#include <string>
#include <vector>

#include "triage/dump.hpp"

namespace ulnet::triage {

class SampleStore {
 public:
  /// Beyond this limit, samples and headers are only counted in Dump::omitted_count.
  static constexpr std::size_t max_bytes = std::size_t{48} << 20U;

  void add(ReportHeader header);
  /// Also pairs `sample` with each header for the same task that has no sample yet.
  void add(Sample sample, Stack stack, const std::string& kernel);
  /// Returns the header of `kind` for `task_id` on `host`, or null.
  ReportHeader* find_header(ReportKind kind, const std::string& host, const TaskId& task_id);
  [[nodiscard]] bool is_full() const {
    return used_bytes_ + dump.functions.get_used_bytes() > max_bytes;
  }

  Dump dump;

 private:
  const Stack* intern_stack(Stack stack);
  Sample& get_sample_slot(const Sample& sample);

  std::size_t used_bytes_ = 0;
  std::deque<ReportHeader*> unpaired_headers_;
  boost::unordered_flat_map<std::string, ReportHeader*> headers_;
  boost::unordered_flat_map<std::string, std::vector<Sample*>> samples_by_task_;
  boost::unordered_flat_map<std::size_t, const Stack*> stacks_by_hash_;
};

}  // namespace ulnet::triage
