#pragma once

#include "runtime/clock.hpp"

namespace ulnet::test {

/// A clock that advances only when `time` is assigned.
class ManualClock final : public runtime::Clock {
 public:
  [[nodiscard]] Instant now() const override { return time; }

  Instant time = Instant() + std::chrono::hours(1);
};

}  // namespace ulnet::test
