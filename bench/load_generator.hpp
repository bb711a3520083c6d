// Keeps a window of operations in flight on one worker for a given duration.
#pragma once

#include <optional>
#include <ulnet/ulnet.hpp>
#include <vector>

#include "benchmark.hpp"
#include "payload.hpp"

namespace ulnet::bench {

inline constexpr Portal data_portal = 10;
inline constexpr std::uint64_t data_bits = 1;
/// The target echoes a PUT with these match bits.
inline constexpr std::uint64_t echo_bits = 2;
/// Empty acknowledged PUTs with these match bits measure latency during an unacknowledged stream.
inline constexpr std::uint64_t probe_bits = 3;

class LoadGenerator {
 public:
  /// Operations go to `peers` round-robin.
  LoadGenerator(Worker& worker, const Settings& settings, std::vector<Nid> peers);

  /// Blocks until `duration` has elapsed and the window has drained. Returns the first error, if
  /// any.
  Result<Measurement> run(Duration duration);
  /// The callback form of run(), for a caller that is a coroutine.
  Task<Result<Measurement>> run_with_callbacks(Duration duration);
  /// Returns true if the received data matches the target's. Always true for Pattern::put.
  [[nodiscard]] bool is_intact() const;

 private:
  void start_operation(Instant start_time, Completion<Transferred> done);
  [[nodiscard]] Instant get_start_time() const;
  void record_result(const Result<Transferred>& result, Instant start_time);
  [[nodiscard]] Result<Measurement> get_result() const;

  void issue_operation();
  void on_completed(const Result<Transferred>& result, Instant start_time);
  void send_probe();
  void release_window_slot();
  Task<> run_operation_loop(Instant deadline);
  void run_blocking(Instant deadline);

  Worker& worker_;
  Settings settings_;
  std::vector<Nid> peers_;
  Remote remote_;
  Payload sent_;
  Payload received_;
  Region echo_region_;

  std::uint64_t issued_count_ = 0;
  std::size_t in_flight_count_ = 0;
  bool is_expired_ = false;
  Measurement measurement_;
  std::optional<Error> error_;
  Completion<void> on_drained_;
  Timer deadline_timer_{worker_, [this] { is_expired_ = true; }};
  Timer probe_timer_{worker_, [this] { send_probe(); }};
};

}  // namespace ulnet::bench
