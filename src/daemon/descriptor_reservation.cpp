#include "daemon/descriptor_reservation.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <filesystem>

namespace ulnet::daemon {
namespace {

/// A control connection and two bulk connections.
constexpr std::size_t descriptors_per_peer = 3;

/// The sum of all reservations in this process.
std::atomic<std::size_t>& get_reserved_peer_count() {
  static std::atomic<std::size_t> count{0};
  return count;
}

std::size_t count_open_descriptors() {
  std::error_code error;
  const std::filesystem::directory_iterator entries("/proc/self/fd", error);
  if (error == std::errc::too_many_files_open) return get_descriptor_limit();
  return static_cast<std::size_t>(std::distance(entries, {}));
}

}  // namespace

std::size_t get_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

std::size_t DescriptorReservation::reserve(std::size_t peer_count) {
  const std::size_t limit = get_descriptor_limit() / 4 * 3;
  const std::size_t capacity =
      (limit - std::min(limit, count_open_descriptors())) / descriptors_per_peer;
  std::atomic<std::size_t>& reserved_count = get_reserved_peer_count();
  for (std::size_t previous_count = reserved_count;;) {
    const std::size_t available_count = capacity - std::min(capacity, previous_count);
    const std::size_t granted_count = std::min(peer_count, (available_count + 1) / 2);
    if (reserved_count.compare_exchange_weak(previous_count, previous_count + granted_count)) {
      peer_count_ += granted_count;
      return granted_count;
    }
  }
}

void DescriptorReservation::release(std::size_t peer_count) {
  peer_count_ -= peer_count;
  get_reserved_peer_count() -= peer_count;
}

}  // namespace ulnet::daemon
