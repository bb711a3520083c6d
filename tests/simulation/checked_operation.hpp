// One operation and its target region, with checks of the API's invariants for both.
#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "simulation/host.hpp"

namespace ulnet::simulation {

inline constexpr Portal eager_portal = 1;
inline constexpr Portal lazy_portal = 2;

/// A buffer passed to a node. poison() zeroes it, so a later read sends wrong bytes and a later
/// write is detected by the destructor. ASan reports both immediately.
class GuardedBuffer : base::Immovable {
 public:
  GuardedBuffer() = default;
  ~GuardedBuffer() { EXPECT_TRUE(is_unmodified()) << "buffer modified after its last event"; }

  std::span<std::byte> assign(std::span<const std::byte> contents);
  [[nodiscard]] bool has_contents(std::span<const std::byte> contents) const;
  void poison();
  [[nodiscard]] bool is_poisoned() const { return poisoned_; }

 private:
  [[nodiscard]] bool is_unmodified() const;

  std::vector<std::byte> bytes_;
  bool poisoned_ = false;
};

class CheckedOperation : base::Immovable {
 public:
  enum class FaultMode : std::uint8_t {
    none,      ///< No faults are injected, so the operation must succeed.
    injected,  ///< Adds short timeouts, cancellation, and missing or unlinked regions.
  };

  /// Starts the operation. `initiator` must be running.
  CheckedOperation(Scheduler& scheduler, Host& initiator, Host& target, std::uint64_t match_bits,
                   FaultMode fault_mode);
  ~CheckedOperation() { unlink(); }

  [[nodiscard]] bool is_complete() const { return result_.has_value(); }
  /// Runs the checks that require that no copy of the message is still in flight.
  void check_invariants() const;
  /// Returns the error text, or "success".
  [[nodiscard]] std::string get_result_text() const;

 private:
  enum class Kind : std::uint8_t { put, acknowledged_put, get, ping, discovery };

  [[nodiscard]] bool is_put() const { return kind_ <= Kind::acknowledged_put; }
  bool should_inject_fault(std::uint64_t odds) {
    return fault_mode_ == FaultMode::injected && random_.is_one_in(odds);
  }
  [[nodiscard]] std::string get_description() const;

  void prepare_target();
  void expose();
  void unlink();
  void on_event(const Event& event);

  void start();
  void on_transfer_complete(const Result<Transferred>& result);
  void on_ping_complete(const Result<PeerInfo>& result);
  void complete(const Result<void>& result);

  Scheduler& scheduler_;
  test::Random& random_;
  Host& initiator_;
  Host& target_;
  FaultMode fault_mode_;
  Kind kind_;
  Remote remote_;
  std::span<const std::byte> contents_;

  Worker& worker_;
  GuardedBuffer buffer_;
  std::optional<Duration> timeout_;
  Instant deadline_;
  std::stop_source stop_;
  std::optional<Result<void>> result_;

  Worker* region_worker_ = nullptr;
  std::size_t target_stop_count_ = 0;
  GuardedBuffer memory_;
  Region region_;
  std::size_t delivery_count_ = 0;
};

}  // namespace ulnet::simulation
