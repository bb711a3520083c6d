#include "node/claims.hpp"

#include <netinet/in.h>

#include <thread>
#include <ulnet/format.hpp>

#include "drivers/tcp/socket.hpp"
#include "runtime/unix_socket.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::node {
namespace {

using runtime::Descriptor;

/// A privileged node binds its port within this time after its name.
constexpr Duration port_claim_delay = std::chrono::milliseconds(20);

std::unexpected<Error> make_in_use_error(const Nid& nid, std::string_view holder) {
  const char* const rule = nid.net().type == NetType::tcp ? "only clients can share a NID"
                                                          : "only one process can use an o2ib NID";
  return fail(
      Errc::nid_in_use,
      std::format("{} is in use by {}, and {}; use another address of this host, or add one "
                  "with `ip address add`",
                  nid, holder, rule));
}

}  // namespace

Pid Claims::claim_pid() {
  pid_claim_ = tcp::claim_client_pid();
  return pid_claim_.pid;
}

Result<void> Claims::claim_nid(const Nid& nid, const fabric::StaticConfig& config,
                               const KernelLnet& kernel) {
  const bool is_tcp = nid.net().type == NetType::tcp;
  if (is_tcp && config.is_client) return {};
  const KernelLnet::Use use = kernel.get_use(nid);
  if (use == KernelLnet::Use::used) return make_in_use_error(nid, "kernel LNet on this host");
  if (use == KernelLnet::Use::unknown) {
    return fail(
        Errc::nid_in_use,
        std::format("{} may be in use by kernel LNet: {} is loaded, and this process cannot "
                    "read /sys/kernel/debug/lnet/nis; run as root with debugfs mounted",
                    nid, is_tcp ? "ksocklnd" : "ko2iblnd"));
  }
  return is_tcp ? Result<void>() : claim_rdma_nid(nid, config.o2ib.port);
}

/// Any user can bind an abstract name. A node therefore also binds its port number for UDP, which
/// for the default port needs privilege, and ignores a name whose holder has not done so.
Result<void> Claims::claim_rdma_nid(const Nid& nid, std::uint16_t port) {
  Descriptor name = runtime::open_unix_socket(bind, SOCK_DGRAM,
                                              tcp::make_owner_name(nid, port, O2ibConfig().port));
  if (!name && errno != EADDRINUSE) {
    return fail(Errc::system, std::format("cannot claim {}: {}", nid, runtime::describe_errno()));
  }
  if (!name) std::this_thread::sleep_for(port_claim_delay);
  auto port_claim = claim_port(nid, port);
  if (!name && !port_claim) return make_in_use_error(nid, "another ulnet process on this host");
  rdma_claims_[nid] = {.name = std::move(name), .port = std::move(port_claim)};
  return {};
}

std::shared_ptr<Descriptor> Claims::claim_port(const Nid& nid, std::uint16_t port) const {
  for (const auto& [claimed_nid, claim] : rdma_claims_) {
    if (claimed_nid.address() == nid.address() && claim.port) return claim.port;
  }
  const wire::SocketAddress address(nid, port);
  Descriptor socket(::socket(address.get_family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const int enabled = 1;  // The address may appear later.
  setsockopt(socket.get(), IPPROTO_IP, IP_FREEBIND, &enabled, sizeof enabled);
  if (bind(socket.get(), address.get(), address.size()) != 0) return nullptr;
  return std::make_shared<Descriptor>(std::move(socket));
}

fabric::NidOwner find_nid_owner(const Nid& nid, std::uint16_t port) {
  if (tcp::has_ulnet_owner(nid, port)) return fabric::NidOwner::ulnet;
  const KernelLnet::Use use = KernelLnet().get_use(nid);
  const bool may_be_used = use == KernelLnet::Use::used_if_listening
                               ? tcp::may_have_listener(nid, port)
                               : use != KernelLnet::Use::unused;
  return may_be_used ? fabric::NidOwner::kernel : fabric::NidOwner::none;
}

}  // namespace ulnet::node
