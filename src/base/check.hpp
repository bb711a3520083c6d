#pragma once

#include <source_location>

namespace ulnet::base {

[[noreturn]] void fail_assertion(const char* expectation, std::source_location location);

/// Aborts unless `condition` is true, in every build type. For bugs in this program only: failures
/// caused by a peer, device or file are reported as an Error.
inline void check(bool condition, const char* expectation,
                  std::source_location location = std::source_location::current()) {
  if (!condition) [[unlikely]] {
    fail_assertion(expectation, location);
  }
}

/// Like check(), but does nothing if NDEBUG is defined. For hot paths. `condition` is still
/// evaluated, so it must be simple enough for the optimiser to remove.
inline void debug_check(
    [[maybe_unused]] bool condition, [[maybe_unused]] const char* expectation,
    [[maybe_unused]] std::source_location location = std::source_location::current()) {
#ifndef NDEBUG
  check(condition, expectation, location);
#endif
}

}  // namespace ulnet::base
