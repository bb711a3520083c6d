#include "selftest/host_addresses.hpp"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <memory>

namespace ulnet::selftest {

HostAddresses::HostAddresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  const auto to_integer = [](const sockaddr* address) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
  };
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    entries_.push_back(
        {.address = to_integer(entry->ifa_addr), .netmask = to_integer(entry->ifa_netmask)});
  }
}

bool HostAddresses::is_loopback(const Nid& nid) {
  return nid.address()[0] >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool HostAddresses::contains(const Nid& nid) const {
  return is_loopback(nid) || std::ranges::contains(entries_, nid.address()[0], &Entry::address);
}

bool HostAddresses::is_asymmetric(const Nid& source, const Nid& peer) const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) {
    const auto is_on_subnet = [&](const Nid& nid) {
      return ((nid.address()[0] ^ entry.address) & entry.netmask) == 0;
    };
    return is_on_subnet(peer) && !is_on_subnet(source);
  });
}

}  // namespace ulnet::selftest
