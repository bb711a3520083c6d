// The abstract socket names through which the processes on one tcp NID find each other. Any user
// can bind such a name, so none is trusted on its own.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <ulnet/nid.hpp>

#include "runtime/descriptor.hpp"
#include "runtime/loop.hpp"

namespace ulnet::tcp {

struct PidClaim {
  Pid pid = lustre_pid;
  /// Keeps other processes from choosing `pid`.
  runtime::Descriptor name;
};
/// Chooses a random PID for a client, so that a peer has no stale record of it.
PidClaim claim_client_pid();

/// Nodes with different ports are never peers, so each port has an owner of its own.
std::string make_owner_name(const Nid& nid, std::uint16_t port, std::uint16_t default_port);

/// Tells clients that the listener on the NID's address serves `nid`.
class OwnerMark : base::Immovable {
 public:
  OwnerMark(runtime::Loop& loop, const Nid& nid, std::uint16_t port);

 private:
  void bind_name();

  runtime::Loop& loop_;
  std::string name_;
  runtime::Descriptor socket_;
  runtime::Timer retry_timer_{runtime::Delegate::bind<&OwnerMark::bind_name>(this)};
};

bool has_ulnet_owner(const Nid& nid, std::uint16_t port);

/// Returns the name of the election among the clients on `nid` that are connected to `peer`.
std::string make_responder_name(const Nid& nid, std::uint16_t port, const Nid& peer, unsigned slot);
/// Returns true if a client answers as PID 12345 on one of `nids`.
bool has_responder(std::span<const Nid> nids, std::uint16_t port);

/// Returns an incarnation that all processes of this network namespace have until the host reboots.
std::uint64_t get_host_incarnation();

}  // namespace ulnet::tcp
