// Two programs with the same NID and PID make peers drop each other's connections, and the other
// program may be this host's Lustre client. So a node claims each NID, and a client its PID.
//
// The claims are bound sockets. They need no file, are scoped to the network namespace like the
// address, and are released when the process exits. On tcp, the owner's claim is its listener.
#pragma once

#include <map>
#include <memory>
#include <ulnet/error.hpp>

#include "base/immovable.hpp"
#include "drivers/tcp/sharing.hpp"
#include "fabric/static_config.hpp"
#include "node/kernel_lnet.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::node {

class Claims : base::Immovable {
 public:
  Pid claim_pid();
  /// Fails with Errc::nid_in_use if a node with `config` must not use `nid`.
  Result<void> claim_nid(const Nid& nid, const fabric::StaticConfig& config,
                         const KernelLnet& kernel = KernelLnet());
  void release_nid(const Nid& nid) { rdma_claims_.erase(nid); }

 private:
  struct RdmaClaim {
    runtime::Descriptor name;
    /// Shared by the NIDs on one address.
    std::shared_ptr<runtime::Descriptor> port;
  };

  Result<void> claim_rdma_nid(const Nid& nid, std::uint16_t port);
  [[nodiscard]] std::shared_ptr<runtime::Descriptor> claim_port(const Nid& nid,
                                                                std::uint16_t port) const;

  tcp::PidClaim pid_claim_;
  std::map<Nid, RdmaClaim> rdma_claims_;
};

/// Returns the program that has PID 12345 on the tcp NID `nid`, among peers that use `port`.
fabric::NidOwner find_nid_owner(const Nid& nid, std::uint16_t port);

}  // namespace ulnet::node
