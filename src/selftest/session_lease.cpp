#include "selftest/session_lease.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <format>
#include <random>

namespace ulnet::selftest {
namespace {

/// Stamps from this value up have a lease. Other consoles use a clock, which stays below it.
constexpr std::int64_t min_leased_stamp = std::int64_t{1} << 62U;

int open_lease_socket() { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); }

/// Calls `operation`, which is bind() or connect(), with the socket name for `stamp`.
template <class Operation>
int call_with_lease_name(Operation operation, int descriptor, std::int64_t stamp) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const char* const end = std::format_to(&address.sun_path[1], "ulnet-selftest-{:x}", stamp);
  const auto size = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address));
  return operation(descriptor, reinterpret_cast<const sockaddr*>(&address), size);
}

}  // namespace

SessionLease::SessionLease(const Node& node) : socket_(open_lease_socket()) {
  const std::vector<Nid> nids = node.nids();
  const auto small_nid = std::ranges::find(nids, false, &Nid::is_large);
  id_.console = PackedNid::from_nid(small_nid != nids.end() ? *small_nid : Nid::loopback());
  // Random, because consoles that share a NID can start at the same time.
  std::random_device random;
  id_.stamp = std::uniform_int_distribution<std::int64_t>(0, min_leased_stamp - 1)(random);
  if (call_with_lease_name(bind, socket_, id_.stamp + min_leased_stamp) == 0) {
    id_.stamp += min_leased_stamp;
  }
}

SessionLease::~SessionLease() {
  if (socket_ >= 0) close(socket_);
}

bool is_abandoned(const SessionId& session, const Nid& test_node, const HostAddresses& host) {
  const Nid console = session.console.unpack();
  // A console with a loopback address is on the test node's host.
  const bool is_local = host.contains(HostAddresses::is_loopback(console) ? test_node : console);
  if (!is_local || session.stamp < min_leased_stamp) return false;
  const int descriptor = open_lease_socket();
  if (descriptor < 0) return false;
  const bool is_unbound =
      call_with_lease_name(connect, descriptor, session.stamp) != 0 && errno == ECONNREFUSED;
  close(descriptor);
  return is_unbound;
}

}  // namespace ulnet::selftest
