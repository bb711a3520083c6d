#include "config/host.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <format>

#include "wire/socket_address.hpp"

namespace ulnet::config {
namespace {

constexpr Net default_tcp_net{.type = NetType::tcp};

}  // namespace

Result<HostAddress> HostAddress::parse(std::string_view text) {
  const std::size_t separator_index = text.find('=');
  if (separator_index != 0 && separator_index != std::string_view::npos) {
    const std::string_view address = text.substr(separator_index + 1);
    if (const auto nid = Nid::parse(std::format("{}@tcp", address.substr(0, address.find('/'))))) {
      return HostAddress{.interface = std::string(text.substr(0, separator_index)),
                         .address = *nid};
    }
  }
  return fail(
      Errc::invalid_argument,
      std::format("invalid host address {:?}; use INTERFACE=ADDRESS, such as eth0=192.0.2.7",
                  text));
}

bool HostAddress::is_loopback() const { return wire::has_loopback_address(address); }

Host Host::get_local() {
  Host host;
  ifaddrs* interface_list = nullptr;
  if (getifaddrs(&interface_list) != 0) return host;
  for (const sa_family_t family : {sa_family_t{AF_INET}, sa_family_t{AF_INET6}}) {
    for (const ifaddrs* entry = interface_list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      const Nid address = wire::SocketAddress(*entry->ifa_addr).to_nid(default_tcp_net);
      if (!wire::has_link_local_address(address)) {
        host.addresses.push_back({entry->ifa_name, address});
      }
    }
  }
  freeifaddrs(interface_list);
  return host;
}

const HostAddress* Host::find_address(std::string_view interface) const {
  const auto match = std::ranges::find_if(addresses, [&](const HostAddress& entry) {
    return interface.empty() ? !entry.is_loopback() : entry.interface == interface;
  });
  return match == addresses.end() ? nullptr : &*match;
}

const HostAddress* Host::find_address(const Nid& nid, std::string_view interface) const {
  const auto match = std::ranges::find_if(addresses, [&](const HostAddress& entry) {
    return entry.to_nid(nid.net()) == nid && (interface.empty() || entry.interface == interface);
  });
  return match == addresses.end() ? nullptr : &*match;
}

std::string Host::get_interface_name(const Nid& nid) const {
  if (const HostAddress* const match = find_address(nid)) return match->interface;
  if (nid.net().type != NetType::tcp || !wire::has_loopback_address(nid)) return "";
  const auto loopback = std::ranges::find_if(addresses, &HostAddress::is_loopback);
  return loopback == addresses.end() ? "" : loopback->interface;
}

}  // namespace ulnet::config
