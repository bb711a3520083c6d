#include "triage/collector.hpp"

#include <algorithm>
#include <charconv>
#include <span>

namespace ulnet::triage {
namespace {

constexpr std::size_t max_frames = 256;
constexpr std::size_t max_register_sets = 8;
constexpr std::size_t max_output_streams = 1024;
/// A sample ends after this many bytes of unrelated text.
constexpr std::uint64_t max_gap_bytes = 65536;
constexpr std::uint64_t adjacency_bytes = 300;

template <class T>
std::optional<T> parse_number(std::string_view text) {
  const bool is_hex = text.starts_with("0x");
  T value{};
  const auto parse_result = std::from_chars(text.data() + (is_hex ? 2 : 0),
                                            text.data() + text.size(), value, is_hex ? 16 : 10);
  return parse_result.ec == std::errc{} ? std::optional(value) : std::nullopt;
}

/// Replaces each run of spaces and newlines with one space, because `text` may have been wrapped.
std::string collapse_whitespace(std::string_view text) {
  std::string line;
  for (const char c : text) {
    const bool is_whitespace = c == ' ' || c == '\n';
    if (!is_whitespace || (!line.empty() && line.back() != ' ')) line += is_whitespace ? ' ' : c;
  }
  return line;
}

TaskId parse_task_id(const PatternMatch& match) {
  const std::size_t colon = match.comm_and_pid.rfind(':');
  const bool has_comm_and_pid = colon != std::string_view::npos;
  return {
      parse_number<unsigned>(match.cpu),
      parse_number<unsigned>(has_comm_and_pid ? match.comm_and_pid.substr(colon + 1) : match.pid),
      collapse_whitespace(has_comm_and_pid ? match.comm_and_pid.substr(0, colon) : match.comm)};
}

}  // namespace

Timestamp Collector::get_timestamp() const {
  return context_.offset - context_.timestamp_offset < adjacency_bytes ? context_.timestamp
                                                                       : Timestamp{};
}

Collector::PartialSample& Collector::get_partial_sample() {
  if (current_ == nullptr || current_->first.first != context_.host ||
      current_->first.second != context_.caller) {
    if (partial_samples_.size() == max_output_streams) {
      for (auto& [stream_key, stale] : partial_samples_) finish_sample(stale);
      partial_samples_.clear();
    }
    current_ =
        &*partial_samples_.try_emplace(OutputStreamKey(context_.host, context_.caller)).first;
    current_->second.sample.host = context_.host;
  }
  PartialSample& partial = current_->second;
  if (context_.offset - partial.last_offset > max_gap_bytes) finish_sample(partial);
  return partial;
}

Collector::PartialSample& Collector::start_new_sample() {
  finish_sample(get_partial_sample());
  return get_partial_sample();
}

void Collector::finish_sample(PartialSample& partial) {
  Sample& sample = partial.sample;
  PartialSample next{.sample = {.host = sample.host}, .last_offset = context_.offset};
  // A single symbol with no header or task line is a reference in prose, not a stack.
  const bool has_preamble = partial.is_started || partial.header_kind;
  if (partial.trace.frames.size() >= (has_preamble ? 1 : 2)) {
    TraceAnalysis analysis = analyze_trace(partial.trace);
    if (analysis.inferred_kind == ReportKind::lbug && sample.source == ReportSource::kernel_log) {
      synthesize_lbug_header(sample);
    }
    sample.inferred_kind = analysis.inferred_kind;
    sample.running = analysis.running;
    sample.wait = analysis.wait;
    sample.registers = std::move(analysis.registers);
    if (partial.reported_wait) {
      if (sample.wait) partial.reported_wait->type = sample.wait->type;
      sample.wait = partial.reported_wait;
    }
    store_.add(std::move(sample), std::move(analysis.stack), partial.trace.kernel);
  }
  next.trace.frames = std::move(partial.trace.frames);
  next.trace.frames.clear();
  partial = std::move(next);
}

/// Adds an LBUG header for `sample` if the input was truncated before the real one.
void Collector::synthesize_lbug_header(const Sample& sample) {
  const bool has_lbug_header =
      store_.find_header(ReportKind::lbug, sample.host, {}) != nullptr ||
      (sample.task_id.pid
           ? store_.find_header(ReportKind::lbug, sample.host, sample.task_id) != nullptr
           : seen_lbug_);
  if (!has_lbug_header) {
    store_.add({.kind = ReportKind::lbug, .task_id = sample.task_id, .host = sample.host});
  }
}

void Collector::add_header(const PatternMatch& match) {
  ReportHeader header{.kind = match.kind,
                      .task_id = parse_task_id(match),
                      .host = context_.host,
                      .timestamp = get_timestamp(),
                      .seconds = parse_number<unsigned>(match.seconds),
                      .detail = collapse_whitespace(match.text),
                      .function = std::string(match.function)};
  seen_lbug_ |= header.kind == ReportKind::lbug;
  if (match.type == MatchType::header) {
    // An oops has several header lines, and the faulting instruction may appear between them.
    PartialSample& partial = get_partial_sample();
    const bool has_only_instruction = partial.trace.frames.size() == 1 && !partial.is_started;
    const bool is_same_report = !partial.in_trace && !header.task_id.is_known() &&
                                (partial.header_kind == header.kind ||
                                 (header.kind == ReportKind::oops && has_only_instruction));
    PartialSample& next = is_same_report ? partial : start_new_sample();
    next.header_kind = header.kind;
    next.sample.task_id.merge_from(header.task_id);
    next.sample.stuck_seconds = header.seconds;
    next.last_offset = context_.offset;
  }
  store_.add(std::move(header));
}

void Collector::begin_task(const PatternMatch& match, ReportSource source) {
  const TaskId task_id = parse_task_id(match);
  PartialSample* next = &get_partial_sample();
  Trace& trace = next->trace;
  const bool is_same_task = next->sample.task_id.is_compatible_with(task_id) &&
                            source == ReportSource::kernel_log && next->sample.source == source;
  // Frames between a header and its task line belong to an earlier trace.
  if (is_same_task && next->header_kind && !next->is_started && !next->in_trace &&
      trace.registers.empty()) {
    trace.frames.clear();
    next->at_bottom = false;
  }
  // An oops prints the faulting instruction before the task line.
  const bool is_at_start = trace.frames.empty() || (!next->is_started && !next->in_trace &&
                                                    next->header_kind && trace.frames.size() == 1);
  if (!is_same_task || !is_at_start) next = &start_new_sample();
  next->sample.task_id.merge_from(task_id);
  next->sample.source = source;
  // All samples of a crash dump are simultaneous, whenever they were printed.
  if (source != ReportSource::crash) next->sample.timestamp = get_timestamp();
  next->is_started = true;
  next->last_offset = context_.offset;
}

void Collector::begin_trace() {
  PartialSample* next = &get_partial_sample();
  Stack& frames = next->trace.frames;
  const bool has_return_addresses = !frames.empty() && next->trace.registers.empty();
  if (has_return_addresses && !next->in_trace && frames.size() == 1) frames.clear();
  if (!frames.empty() && (next->in_trace || has_return_addresses)) {
    const TaskId repeated_task_id = next->may_repeat ? next->sample.task_id : TaskId{};
    next = &start_new_sample();
    next->sample.task_id = repeated_task_id;
  }
  if (!next->sample.task_id.is_known() && context_.offset - label_offset_ < adjacency_bytes) {
    next->sample.task_id.cpu = labelled_cpu_;
  }
  if (!next->is_started) next->sample.timestamp = get_timestamp();
  next->is_started = true;
  next->in_trace = true;
  next->in_registers = false;
  next->last_offset = context_.offset;
}

bool Collector::is_frame_expected() {
  return current_ != nullptr && current_->second.in_trace &&
         context_.offset - current_->second.last_offset < adjacency_bytes / 2;
}

void Collector::add_kernel_frame(std::string_view symbol, std::string_view module, Frame frame) {
  static const Function placeholder_function;
  frame.function = store_.is_full() ? &placeholder_function
                                    : &store_.dump.functions.intern_kernel_function(symbol, module);
  add_frame(frame);
}

void Collector::add_frame(const Frame& frame) {
  const bool is_bottom = frame.function->role == FunctionRole::bottom;
  PartialSample& partial = get_partial_sample().at_bottom && frame.reliable && !is_bottom
                               ? start_new_sample()
                               : get_partial_sample();
  Stack& frames = partial.trace.frames;
  if (frames.empty()) {
    partial.sample.offset = context_.offset;
    if (!partial.is_started) partial.sample.timestamp = get_timestamp();
  }
  partial.last_offset = context_.offset;
  partial.at_bottom |= is_bottom && frame.reliable;
  partial.in_registers &= frame.interrupted;

  // A trace often begins by repeating the interrupted instruction and the link register.
  const std::size_t recent_count = std::min<std::size_t>(frames.size(), 2);
  const auto recent_frames = std::span(frames).last(recent_count);
  if (frame.reliable && !frame.interrupted && recent_count > 0 &&
      (recent_frames[0].interrupted || recent_frames.back().interrupted)) {
    const auto duplicate = std::ranges::find(recent_frames, frame.function, &Frame::function);
    if (duplicate != recent_frames.end() && duplicate->reliable) {
      duplicate->position = frame.position;
      duplicate->absolute = frame.absolute;
      return;
    }
  }
  if (frames.size() < max_frames) frames.push_back(frame);
}

void Collector::handle_interrupted_instruction(const PatternMatch& match) {
  const std::uint32_t offset = parse_number<std::uint32_t>(match.offset).value_or(0);
  Trace& trace = get_partial_sample().trace;
  // Some reports print the instruction twice: before the registers and among them.
  if (!trace.registers.empty() && !get_partial_sample().at_bottom) {
    const RegisterSet& last = trace.registers.back();
    if (last.frame && last.offset == offset && trace.frames.size() - *last.frame <= 2) {
      get_partial_sample().in_registers = true;
      return;
    }
  }
  add_kernel_frame(match.function, match.module, {.position = offset, .interrupted = true});
  PartialSample& partial = get_partial_sample();
  auto& register_sets = partial.trace.registers;
  if (!partial.trace.frames.back().interrupted || register_sets.size() == max_register_sets) return;
  // ppc64 prints the registers first.
  if (!partial.in_registers || register_sets.back().frame) register_sets.emplace_back();
  register_sets.back().frame = partial.trace.frames.size() - 1;
  register_sets.back().offset = offset;
  partial.in_registers = true;
}

/// The link register holds the caller of a leaf function, which the trace may omit.
void Collector::handle_link_register(const PatternMatch& match) {
  const Stack& frames = get_partial_sample().trace.frames;
  if (frames.empty() || !frames.back().interrupted) return;
  const bool in_registers = get_partial_sample().in_registers;
  add_kernel_frame(match.function, match.module,
                   {.position = parse_number<std::uint32_t>(match.offset).value_or(0)});
  get_partial_sample().in_registers = in_registers && !get_partial_sample().trace.registers.empty();
}

void Collector::add_register_value(unsigned register_number, std::uint64_t value, bool x86) {
  PartialSample& partial = get_partial_sample();
  auto& register_sets = partial.trace.registers;
  if (!partial.in_registers) {
    if (partial.at_bottom || register_sets.size() == max_register_sets) return;
    register_sets.emplace_back();
    partial.in_registers = true;
  }
  register_sets.back().x86 |= x86;
  if (auto& slot = register_sets.back().values.at(register_number); !slot) slot = value;
}

void Collector::handle_code_line(std::string_view line) {
  PartialSample& partial = get_partial_sample();
  if (partial.trace.registers.empty() || !partial.trace.registers.back().code.empty()) return;
  partial.trace.registers.back().code = line;
  partial.may_repeat = partial.in_trace && !partial.in_registers;
}

void Collector::handle_cpu_label(const PatternMatch& match) {
  PartialSample& partial = get_partial_sample();
  if (match.kind != ReportKind::oops) {
    labelled_cpu_ = parse_task_id(match).cpu;
    label_offset_ = context_.offset;
  } else if (partial.header_kind == ReportKind::oops && !partial.is_started) {
    partial.sample.task_id.merge_from(parse_task_id(match));
  }
}

void Collector::handle_match(const PatternMatch& match) {
  Dump& dump = store_.dump;
  switch (match.type) {
    case MatchType::ignored:
      break;
    case MatchType::header:
    case MatchType::header_without_stack:
      add_header(match);
      break;
    case MatchType::recovery:
      if (ReportHeader* header =
              store_.find_header(match.kind, context_.host, parse_task_id(match))) {
        header->recovery_seconds = parse_number<unsigned>(match.seconds);
      }
      break;
    case MatchType::task:
      begin_task(match, ReportSource::kernel_log);
      break;
    case MatchType::crash_task:
      begin_task(match, ReportSource::crash);
      break;
    case MatchType::ulnet_task:
      begin_task(match, ReportSource::ulnet);
      // In the output of `ulnet stacks`, this line is the only header.
      if (!match.seconds.empty() &&
          store_.find_header(match.kind, context_.host, parse_task_id(match)) == nullptr) {
        add_header(match);
      }
      break;

    case MatchType::task_detail:
      if (!get_partial_sample().in_trace) {
        get_partial_sample().sample.task_id.merge_from(parse_task_id(match));
      }
      break;
    case MatchType::cpu_label:
      handle_cpu_label(match);
      break;
    case MatchType::trace_start:
      begin_trace();
      break;
    case MatchType::report_end:
      start_new_sample();
      break;
    case MatchType::interrupted_instruction:
      handle_interrupted_instruction(match);
      break;
    case MatchType::link_register:
      handle_link_register(match);
      break;
    case MatchType::ulnet_frame:
      if (get_partial_sample().sample.source == ReportSource::ulnet && !store_.is_full()) {
        add_frame({&dump.functions.intern_user_function(match.function, match.module, match.text)});
      }
      break;
    case MatchType::code:
      handle_code_line(match.matched_text);
      break;
    case MatchType::owner:
      get_partial_sample().reported_wait =
          LockWait{.type = LockType::mutex,
                   .address = parse_number<std::uint64_t>(match.address),
                   .owner = parse_number<unsigned>(match.pid),
                   .evidence = "the futex that the thread sleeps on"};
      break;
    case MatchType::lustre_version:
      dump.lustre_version = match.text;
      break;
  }
  if (!match.kernel.empty()) {
    get_partial_sample().trace.kernel = match.kernel;
    if (dump.kernel.empty()) dump.kernel = match.kernel;
  }
}

Dump Collector::finish() {
  std::vector<PartialSample*> unfinished;
  unfinished.reserve(partial_samples_.size());
  for (auto& [stream_key, partial] : partial_samples_) unfinished.push_back(&partial);
  std::ranges::sort(unfinished, {},
                    [](const PartialSample* partial) { return partial->sample.offset; });
  for (PartialSample* const partial : unfinished) finish_sample(*partial);
  return std::move(store_.dump);
}

}  // namespace ulnet::triage
