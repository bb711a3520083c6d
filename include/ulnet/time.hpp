// Time types. The clock is monotonic, so changing the system time does not affect deadlines.
#pragma once

#include <chrono>

namespace ulnet {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;

}  // namespace ulnet
