// lnetctl's commands that change nets, peers, routes and settings. The caller must hold
// `Daemon::change_mutex`. Unlike an import, removing a nonexistent item is an error.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/change.hpp"

namespace ulnet::daemon {

struct NetRequest {
  std::optional<Net> net;
  /// Comma-separated interface names.
  std::string interfaces;
  std::vector<Nid> nids;
  std::string ip2nets;
  /// Keyed by the name in lnet.conf.
  std::map<std::string, std::string> tunables;
};

struct PeerRequest {
  /// The wildcard selects the first of `nids` as the primary NID.
  Nid primary;
  std::vector<Nid> nids;
  bool non_multi_rail = false;
};

struct RouteRequest {
  /// Returns a predicate that is true for routes that match every field that is set.
  [[nodiscard]] std::function<bool(const Route&)> make_filter() const;

  std::optional<Net> net;
  std::vector<Nid> gateways;
  std::optional<std::uint64_t> hops;
  std::optional<std::uint64_t> priority;
};

Result<void> handle_add(Daemon& daemon, const NetRequest& request, Notes& notes);
Result<void> handle_add(Daemon& daemon, const PeerRequest& request, Notes& notes);
Result<void> handle_add(const Daemon& daemon, const RouteRequest& request);
Result<void> handle_remove(Daemon& daemon, const NetRequest& request, Notes& notes);
Result<void> handle_remove(const Daemon& daemon, const PeerRequest& request);
Result<void> handle_remove(Daemon& daemon, const RouteRequest& request, Notes& notes);
Result<void> handle_set(Daemon& daemon, std::string_view name, std::string_view value,
                        Notes& notes);

/// Returns an error that carries `error_number`, which scripts may check.
inline std::unexpected<Error> make_errno_error(int error_number, std::string reason) {
  return fail({.code = Errc::remote, .message = std::move(reason), .remote_errno = error_number});
}

}  // namespace ulnet::daemon
