// Distinguishes a session whose console is alive from one that a console has abandoned.
//
// A console binds an abstract socket named after its session's stamp. The operating system releases
// the name when the process dies, and test nodes store nothing, so this also works for kernel
// nodes.
#pragma once

#include <ulnet/node.hpp>

#include "base/immovable.hpp"
#include "selftest/host_addresses.hpp"
#include "selftest/messages.hpp"

namespace ulnet::selftest {

class SessionLease : base::Immovable {
 public:
  /// Allocates a session ID for a console on `node`.
  explicit SessionLease(const Node& node);
  ~SessionLease();

  [[nodiscard]] const SessionId& get_id() const { return id_; }

 private:
  int socket_;
  SessionId id_;
};

/// Returns true if a console on this host created `session` on `test_node`, and its lease has
/// ended.
bool is_abandoned(const SessionId& session, const Nid& test_node, const HostAddresses& host);

}  // namespace ulnet::selftest
