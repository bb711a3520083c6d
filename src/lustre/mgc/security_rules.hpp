// The rules of a file system's sptlrpc log, which select a security flavor for each connection.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>

#include "lustre/wire/target.hpp"

namespace ulnet::lustre {

struct SecurityRule {
  /// The name of the file system, or of one target.
  std::string scope;
  /// `srpc.flavor.NET[.DIRECTION]=FLAVOR`, where NET may be `default`.
  std::string assignment;
};

/// Fails with EACCES, and names the flavor, if an active target requires one other than `null` on
/// every net through which this node would reach it. `rules` are oldest first.
Result<void> check_security_rules(std::span<const SecurityRule> rules, std::string_view fs_name,
                                  std::span<const Target> targets,
                                  const std::function<bool(Net)>& is_local_net);

}  // namespace ulnet::lustre
