// The settings and results of a benchmark.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ulnet/error.hpp>
#include <ulnet/histogram.hpp>
#include <ulnet/node.hpp>
#include <ulnet/time.hpp>
#include <ulnet/watchdog.hpp>
#include <vector>

namespace ulnet::bench {

enum class Pattern : std::uint8_t { put, get, pingpong, rpc, rpc_read };
enum class CallerForm : std::uint8_t { callback, await, blocking };
enum class HandlerForm : std::uint8_t { plain, task, pool };
enum class Topology : std::uint8_t { one_rail, two_rails, router };

struct Settings {
  Pattern pattern = Pattern::put;
  std::size_t size = 64;
  std::size_t window = 1;
  Duration duration = std::chrono::seconds(2);
  std::size_t buffer_count = 1;
  std::size_t idle_entry_count = 0;
  std::size_t worker_count = 1;
  std::size_t piece_count = 1;
  std::size_t peer_count = 1;
  Topology topology = Topology::one_rail;
  bool ack = false;
  bool pooled = false;
  bool watchdog = false;
  /// The initiator's NID and the target's. If empty, both use loopback addresses.
  std::vector<Nid> nids;
  CallerForm caller = CallerForm::callback;
  HandlerForm handler = HandlerForm::plain;

  [[nodiscard]] bool is_rpc() const { return pattern >= Pattern::rpc; }
  /// Samples 1 operation in 16: reading the clock would be a fifth of the cost of a small message
  /// in a full window.
  [[nodiscard]] bool should_time(std::uint64_t sequence_number) const {
    return window == 1 || sequence_number % 16 == 0;
  }
};

/// Each process must call this after the fork.
inline std::unique_ptr<Watchdog> create_watchdog(const Settings& settings) {
  return settings.watchdog ? std::make_unique<Watchdog>() : nullptr;
}

/// Long enough for all connections to open and their socket buffers to grow.
inline constexpr Duration warm_up_duration = std::chrono::milliseconds(300);

struct Measurement {
  std::uint64_t operation_count = 0;
  Duration elapsed{};
  Histogram round_trips;
  /// The initiator's counters, including the warm-up.
  Counters counters;
};

/// Two nodes in two processes.
Result<Measurement> measure_between_nodes(const Settings& settings);
/// Transfers the same bytes between two processes by busy-polling send() and recv().
Result<Measurement> measure_bare_socket(const Settings& settings);
/// One node whose workers all send to one of its own portals.
Result<Measurement> measure_in_process(const Settings& settings);

}  // namespace ulnet::bench
