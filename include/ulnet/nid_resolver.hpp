// NIDs with a host name in place of the address, such as `mgs.example.com@tcp`.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/nid_range.hpp>
#include <ulnet/route.hpp>
#include <unordered_map>
#include <vector>

namespace ulnet {

/// Like Nid::parse(), but the address on an IP net may be a host name, which begins with a letter.
/// Blocks while it resolves a name, so do not call it on a worker.
Result<Nid> resolve_nid(std::string_view text);

/// Returns the first IPv4 address of `host_name`, or else its first IPv6 address that is not
/// link-local, as a NID on `tcp`. Blocks in getaddrinfo().
Result<Nid> resolve_host_name(const std::string& host_name);

/// Like resolve_nid(), for many NIDs: each distinct name is resolved once, and the result is kept
/// until the resolver is destroyed. Not thread-safe.
class NidResolver {
 public:
  /// Returns the address of a host name, as a NID on any net.
  using Lookup = std::function<Result<Nid>(const std::string& host_name)>;

  explicit NidResolver(Lookup lookup = resolve_host_name);

  Result<Nid> resolve_nid(std::string_view text);
  /// Accepts the syntax of parse_nids(). A range cannot contain a host name.
  Result<std::vector<Nid>> resolve_nids(std::string_view list,
                                        std::size_t limit = default_nid_limit);
  /// Accepts the syntax of Route::parse().
  Result<Route> resolve_route(std::string_view text);

 private:
  Lookup lookup_;
  std::unordered_map<std::string, Result<Nid>> addresses_;
};

}  // namespace ulnet
