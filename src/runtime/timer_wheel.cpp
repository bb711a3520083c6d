#include "runtime/timer_wheel.hpp"

#include <algorithm>
#include <bit>

namespace ulnet::runtime {

void TimerWheel::arm(Timer& timer, Tick expiry) {
  constexpr Tick last_tick = (Tick{1} << (slot_bits * level_count)) - 1;
  timer.cancel();
  timer.expiry_ = std::clamp(expiry, now_ + 1, last_tick);
  insert(timer);
}

void TimerWheel::insert(Timer& timer) {
  if (timer.expiry_ <= now_) {
    expired_.push_back(timer);
    return;
  }
  // The level is the index of the highest base-64 digit in which the expiry differs from `now_`.
  const auto level = static_cast<std::size_t>(std::bit_width(timer.expiry_ ^ now_) - 1) / slot_bits;
  const std::size_t index = (timer.expiry_ >> (level * slot_bits)) % slot_count;
  levels_[level].slots[index].push_back(timer);
  levels_[level].occupied |= std::uint64_t{1} << index;
}

std::optional<TimerWheel::Slot> TimerWheel::find_next_slot() const {
  for (std::size_t level = 0; level < level_count; ++level) {
    if (levels_[level].occupied == 0) continue;
    const auto index = static_cast<std::size_t>(std::countr_zero(levels_[level].occupied));
    const Tick width = Tick{1} << (level * slot_bits);
    const Tick level_start = now_ & ~((width * slot_count) - 1);
    return Slot{.level = level, .index = index, .start = level_start + (index * width)};
  }
  return std::nullopt;
}

std::optional<Tick> TimerWheel::get_next_expiry() const {
  if (!expired_.empty()) return now_;
  const auto slot = find_next_slot();
  return slot ? std::optional(slot->start) : std::nullopt;
}

std::size_t TimerWheel::advance(Tick now, std::size_t budget) {
  while (now_ < now) {
    const auto slot = find_next_slot();
    if (!slot || slot->start > now) {
      now_ = now;
      break;
    }
    now_ = slot->start;
    Level& level = levels_[slot->level];
    level.occupied &= ~(std::uint64_t{1} << slot->index);
    while (Timer* timer = base::pop(level.slots[slot->index])) insert(*timer);
  }

  std::size_t run_count = 0;
  for (; run_count < budget && !expired_.empty(); ++run_count) base::pop(expired_)->delegate_();
  return run_count;
}

}  // namespace ulnet::runtime
