#include "daemon/command_memory.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <format>
#include <fstream>
#include <limits>
#include <string>

namespace ulnet::daemon {
namespace {

std::size_t get_process_memory_limit() {
  std::size_t limit_bytes = std::numeric_limits<std::size_t>::max();
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit_bytes = std::min<std::size_t>(limit_bytes, limit.rlim_cur);
  }
  constexpr std::string_view cgroup_v2_prefix = "0::";
  std::ifstream cgroups("/proc/self/cgroup");
  for (std::string line; std::getline(cgroups, line);) {
    if (!line.starts_with(cgroup_v2_prefix)) continue;
    std::ifstream file("/sys/fs/cgroup" + line.substr(cgroup_v2_prefix.size()) + "/memory.max");
    if (std::size_t bytes = 0; file >> bytes) limit_bytes = std::min(limit_bytes, bytes);
  }
  return limit_bytes;
}

}  // namespace

CommandMemory::CommandMemory(std::size_t limit_bytes)
    : limit_bytes_(std::min(limit_bytes, get_process_memory_limit() / 2)) {}

Result<base::MemoryBudget::Reservation> CommandMemory::reserve(std::size_t bytes) {
  if (auto reservation = budget_.reserve(bytes)) return reservation;
  return fail(
      Errc::busy,
      std::format("this command needs {} MiB inside `ulnet serve`, which has {} MiB for all "
                  "running commands; lower --size or --concurrency, or raise the node's "
                  "--selftest-memory and its memory limit",
                  bytes >> 20U, limit_bytes_ >> 20U));
}

}  // namespace ulnet::daemon
