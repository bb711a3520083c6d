#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <ulnet/format.hpp>
#include <ulnet/node.hpp>

#include "runtime/descriptor.hpp"
#include "wire/nid_text.hpp"
#include "wire/socket_address.hpp"

namespace ulnet {
namespace {

constexpr std::uint32_t loopback_net = 127U << 24U;

/// Connecting a UDP socket sends nothing, but makes the kernel select a route.
Result<Nid> get_routed_source(const Nid& peer) {
  wire::SocketAddress address(peer, 9);
  const runtime::Descriptor probe(socket(address.get_family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!probe || connect(probe.get(), address.get(), address.size()) != 0 ||
      getsockname(probe.get(), address.get(), address.get_size_pointer()) != 0) {
    return fail(Errc::unreachable,
                std::format("this host has no IP route to {} ({}); see `ip route`",
                            address_to_string(peer), runtime::describe_errno()),
                peer);
  }
  return address.to_nid(peer.net());
}

/// Uses 127.128.0.0/9, to avoid commonly configured addresses, and starts from the process ID, so
/// that each process has all privileged ports to itself.
Nid choose_loopback_nid(const Nid& peer) {
  for (auto host = static_cast<std::uint32_t>(getpid());; ++host) {
    const Nid nid(peer.net(), loopback_net | 0x800000U | (host % 0x7fffffU));
    if (nid != peer) return nid;
  }
}

}  // namespace

Result<Nid> choose_source(const Nid& peer, std::span<const Route> routes) {
  const auto route = std::ranges::find(routes, peer.net(), &Route::net);
  if (route != routes.end()) return choose_source(route->gateway);
  if (peer == Nid::loopback()) return peer;
  if (!wire::uses_ip_addresses(peer.net().type)) {
    return fail(Errc::no_route, std::format("ulnet has no driver for net {}", peer.net()), peer);
  }
  auto source = get_routed_source(peer);
  if (!source || (*source != peer && !wire::has_loopback_address(peer))) return source;
  if (peer.net().type == NetType::tcp && !peer.is_large()) return choose_loopback_nid(peer);
  return fail(Errc::nid_in_use,
              "the peer's address is local, so it cannot also be the source; specify another "
              "address of this host as the source NID",
              peer);
}

}  // namespace ulnet
