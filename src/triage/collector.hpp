// Assigns each frame, register value and pattern match to a task's sample.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "triage/pattern_match.hpp"
#include "triage/sample_store.hpp"
#include "triage/trace.hpp"

namespace ulnet::triage {

class Collector {
 public:
  /// The state at the current input position. Scanner updates it.
  struct Context {
    std::uint64_t offset = 0;
    Timestamp timestamp;
    std::uint64_t timestamp_offset = 0;
    std::string host;
    std::string caller;
  };

  explicit Collector(const Context& context) : context_(context) {}

  void handle_match(const PatternMatch& match);
  /// Sets `frame.function` from `symbol` and `module`, and adds the frame.
  void add_kernel_frame(std::string_view symbol, std::string_view module, Frame frame);
  void add_register_value(unsigned register_number, std::uint64_t value, bool x86);
  /// Returns true if a frame or the start of a trace immediately precedes the current position.
  bool is_frame_expected();
  Dump finish();

 private:
  /// The incomplete sample of one output stream, which is a host and a printk caller.
  struct PartialSample {
    Sample sample;
    Trace trace;
    std::optional<ReportKind> header_kind;
    std::optional<LockWait> reported_wait;
    std::uint64_t last_offset = 0;
    /// True after a task line or a `Call Trace:` line.
    bool is_started = false;
    bool in_trace = false;
    bool at_bottom = false;
    bool in_registers = false;
    /// Linux 2.6.32 repeats the trace after the `Code:` line.
    bool may_repeat = false;
  };
  using OutputStreamKey = std::pair<std::string, std::string>;

  PartialSample& get_partial_sample();
  PartialSample& start_new_sample();
  void finish_sample(PartialSample& partial);
  [[nodiscard]] Timestamp get_timestamp() const;

  void synthesize_lbug_header(const Sample& sample);
  void add_header(const PatternMatch& match);
  void begin_task(const PatternMatch& match, ReportSource source);
  void begin_trace();
  void add_frame(const Frame& frame);
  void handle_interrupted_instruction(const PatternMatch& match);
  void handle_link_register(const PatternMatch& match);
  void handle_code_line(std::string_view line);
  void handle_cpu_label(const PatternMatch& match);

  const Context& context_;
  SampleStore store_;
  std::map<OutputStreamKey, PartialSample> partial_samples_;
  std::pair<const OutputStreamKey, PartialSample>* current_ = nullptr;
  std::optional<unsigned> labelled_cpu_;
  std::uint64_t label_offset_ = 0;
  bool seen_lbug_ = false;
};

}  // namespace ulnet::triage
