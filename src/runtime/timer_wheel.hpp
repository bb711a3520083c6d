// A hierarchical timer wheel with constant-time operations. Each level has 64 slots, each 64 times
// as wide as a slot of the level below. A timer moves to lower levels as its expiry approaches.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/immovable.hpp"
#include "base/list.hpp"
#include "runtime/delegate.hpp"

namespace ulnet::runtime {

/// Milliseconds since the wheel was constructed.
using Tick = std::uint64_t;

/// The destructor cancels the timer. Its delegate may destroy or re-arm it.
class Timer : public base::Hook<>, base::Immovable {
 public:
  explicit Timer(Delegate delegate) : delegate_(delegate) {}

  [[nodiscard]] bool is_armed() const { return is_linked(); }
  void cancel() { unlink(); }

 private:
  friend class TimerWheel;
  Delegate delegate_;
  Tick expiry_ = 0;
};

class TimerWheel {
 public:
  /// An `expiry` that is not in the future is treated as the next tick.
  void arm(Timer& timer, Tick expiry);

  /// Runs at most `budget` timers that have expired by `now`, in expiry order. Returns the number
  /// run.
  std::size_t advance(Tick now, std::size_t budget);

  /// Returns a lower bound on the next expiry.
  [[nodiscard]] std::optional<Tick> get_next_expiry() const;

 private:
  static constexpr unsigned slot_bits = 6;
  static constexpr std::size_t slot_count = 64;
  static constexpr std::size_t level_count = 8;

  struct Level {
    /// A cancelled timer leaves its bit set, which causes one spurious wake-up.
    std::uint64_t occupied = 0;
    std::array<base::List<Timer>, slot_count> slots;
  };
  struct Slot {
    std::size_t level;
    std::size_t index;
    Tick start;
  };

  void insert(Timer& timer);
  [[nodiscard]] std::optional<Slot> find_next_slot() const;

  std::array<Level, level_count> levels_;
  base::List<Timer> expired_;
  Tick now_ = 0;
};

}  // namespace ulnet::runtime
