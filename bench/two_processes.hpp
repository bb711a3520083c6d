#pragma once

#include <cstddef>
#include <functional>

#include "benchmark.hpp"

namespace ulnet::bench {

/// Pins the calling thread, and the threads that it starts, to allowed core `index`, modulo the
/// number of allowed cores.
void pin_to_core(std::size_t index);

/// Signals readiness to the initiator's process, and blocks until the initiator has finished.
using ServeCallback = std::function<void()>;

/// Runs `target` in a child process on one core and, once it is ready, `initiator` on another core.
Result<Measurement> run_in_two_processes(
    const std::function<Result<void>(const ServeCallback&)>& target,
    const std::function<Result<Measurement>()>& initiator);

}  // namespace ulnet::bench
