#include "rpc/server/portal_claim.hpp"

#include <format>
#include <mutex>
#include <set>
#include <utility>

namespace ulnet::rpc {
namespace {

struct PortalClaims {
  std::mutex mutex;
  /// A node is identified by its first worker.
  std::set<std::pair<const Worker*, Portal>> entries;
};

/// Never destroyed, because a service with static storage duration may outlive it.
PortalClaims& get_portal_claims() {
  static auto* const claims = new PortalClaims;  // NOLINT(*-avoid-non-const-global-variables)
  return *claims;
}

}  // namespace

Result<void> claim_portals(const Node& node, const std::vector<Portal>& portals) {
  PortalClaims& claims = get_portal_claims();
  const std::lock_guard lock(claims.mutex);
  for (const Portal portal : portals) {
    if (claims.entries.contains({&node.worker(), portal})) {
      return fail(
          Errc::invalid_argument,
          std::format("another service of this node uses request portal {}; set a different "
                      "Protocol::request_portal or Method::portal",
                      portal));
    }
  }
  for (const Portal portal : portals) claims.entries.emplace(&node.worker(), portal);
  return {};
}

void release_portals(const Node& node, const std::vector<Portal>& portals) {
  PortalClaims& claims = get_portal_claims();
  const std::lock_guard lock(claims.mutex);
  for (const Portal portal : portals) claims.entries.erase({&node.worker(), portal});
}

}  // namespace ulnet::rpc
