// Routes to remote nets.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <ulnet/nid.hpp>

namespace ulnet {

struct Route {
  Net net;
  /// The router's NID on a local net. Its other NIDs, found by discovery, are also used.
  Nid gateway;
  /// The number of routers to `net`, or 0 if unknown. Fewer hops are preferred.
  std::uint8_t hops = 0;
  /// Lower values are preferred. Takes precedence over `hops`.
  std::uint32_t priority = 0;

  /// Parses `NET=GATEWAY[,hops=N][,priority=N]`.
  static Result<Route> parse(std::string_view text);
  friend bool operator==(const Route&, const Route&) = default;
};

/// Formats `route` in the syntax of Route::parse().
std::string to_string(const Route& route);

}  // namespace ulnet
