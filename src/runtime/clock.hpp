#pragma once

#include <chrono>
#include <ulnet/time.hpp>

#include "base/immovable.hpp"

namespace ulnet::runtime {

/// The monotonic system clock. Simulations override now().
class Clock : base::Polymorphic {
 public:
  [[nodiscard]] virtual Instant now() const { return std::chrono::steady_clock::now(); }
};

}  // namespace ulnet::runtime
