// Formats the watchdog's reports, which src/triage parses.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>
#include <ulnet/watchdog.hpp>

namespace ulnet::watchdog {

// Each function returns newline-terminated lines.

std::string format_stall(const ThreadStatus& thread);
std::string format_recovery(const ThreadStatus& thread);
/// Formats the stacks of the threads in `ids`, annotated with their status in `watched`.
std::string format_stacks(std::span<const pid_t> ids, std::span<const ThreadStatus> watched);

}  // namespace ulnet::watchdog
