#include "node/link_monitor.hpp"

#include <ifaddrs.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <bit>
#include <optional>
#include <system_error>
#include <ulnet/format.hpp>

#include "wire/socket_address.hpp"

namespace ulnet::node {
namespace {

using runtime::Descriptor;
using wire::SocketAddress;

constexpr int retry_milliseconds = 1000;

bool has_address_of(const ifaddrs& entry, const Nid& nid) {
  return entry.ifa_addr != nullptr &&
         entry.ifa_addr->sa_family == SocketAddress(nid, 0).get_family() &&
         SocketAddress(*entry.ifa_addr).to_nid(nid.net()) == nid;
}

/// Returns the errno from binding and connecting a datagram socket to the address of `nid`, or 0.
/// The connect sends nothing, and fails for a non-local address that can be bound: a broadcast
/// address, or any address under ip_nonlocal_bind.
int probe_address(const Nid& nid) {
  const SocketAddress address(nid, 0);
  const Descriptor probe(socket(address.get_family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const bool refused = probe && (bind(probe.get(), address.get(), address.size()) != 0 ||
                                 connect(probe.get(), address.get(), address.size()) != 0);
  return refused ? errno : 0;
}

LinkState get_link_state(const ifaddrs& entry, const Nid& nid) {
  LinkState state;
  for (const std::uint32_t word :
       Nid::Address(SocketAddress(*entry.ifa_netmask).to_nid(nid.net()).address())) {
    state.prefix_bits += static_cast<unsigned>(std::popcount(word));
  }
  // An IPv6 address is listed before it is usable.
  if (nid.is_large() && probe_address(nid) == EADDRNOTAVAIL) {
    state.fault = "the address has not passed duplicate address detection";
  }
  // IFF_RUNNING lags the carrier by up to a second.
  if ((entry.ifa_flags & IFF_LOWER_UP) == 0) {
    state.fault = std::format("{} has no carrier", entry.ifa_name);
  }
  if ((entry.ifa_flags & IFF_UP) == 0) {
    state.fault = std::format("{} is administratively down", entry.ifa_name);
  }
  return state;
}

}  // namespace

Result<std::vector<LinkState>> query_link_states(std::span<const Nid> nids) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) {
    return fail(Errc::system, "cannot list this host's addresses: " + runtime::describe_errno());
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);

  std::vector<LinkState> states;
  for (const Nid& nid : nids) {
    std::optional<LinkState> best;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (has_address_of(*entry, nid) && (!best || !best->fault.empty())) {
        best = get_link_state(*entry, nid);
      }
    }
    // Addresses in 127.0.0.0/8, or in any range with a local route, are local without being listed.
    if (!best && nid != Nid::loopback() && probe_address(nid) != 0) {
      best = {.has_address = false, .fault = "no interface of this host has that address"};
    }
    states.push_back(best.value_or(LinkState{}));
  }
  return states;
}

Result<std::unique_ptr<LinkMonitor>> LinkMonitor::start(std::vector<Nid> nids,
                                                        StateHandler on_state) {
  std::unique_ptr<LinkMonitor> monitor(new LinkMonitor);
  monitor->netlink_ =
      Descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));
  monitor->stop_event_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  const sockaddr_nl groups{.nl_family = AF_NETLINK,
                           .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (!monitor->netlink_ || !monitor->stop_event_ ||
      bind(monitor->netlink_.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) !=
          0) {
    return fail(Errc::system, "cannot monitor this host's links: " + runtime::describe_errno());
  }

  try {
    monitor->thread_ = std::jthread(std::bind_front(&LinkMonitor::run, monitor.get()),
                                    std::move(nids), std::move(on_state));
  } catch (const std::system_error& error) {
    return fail(Errc::system, "cannot monitor this host's links: " + error.code().message());
  }
  return monitor;
}

void LinkMonitor::run(const std::stop_token& stop, const std::vector<Nid>& nids,
                      const StateHandler& on_state) const {
  pthread_setname_np(pthread_self(), "ulnet-links");
  const std::stop_callback on_stop(stop, [this] { eventfd_write(stop_event_.get(), 1); });
  std::vector<std::optional<LinkState>> last_states(nids.size());
  while (!stop.stop_requested()) {
    const auto states = query_link_states(nids);
    for (std::size_t index = 0; states && index < nids.size(); ++index) {
      if (last_states[index] != (*states)[index]) {
        on_state(index, last_states[index].emplace((*states)[index]));
      }
    }
    wait_for_change(!states);
  }
}

/// The netlink messages are discarded, so an overflow is harmless: all links are queried again.
void LinkMonitor::wait_for_change(bool must_retry) const {
  std::array<pollfd, 2> descriptors{
      {{.fd = netlink_.get(), .events = POLLIN}, {.fd = stop_event_.get(), .events = POLLIN}}};
  poll(descriptors.data(), descriptors.size(), must_retry ? retry_milliseconds : -1);
  while (recv(netlink_.get(), nullptr, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS) {
  }
}

}  // namespace ulnet::node
