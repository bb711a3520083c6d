// A host's network interfaces, against which configuration files are resolved.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <vector>

namespace ulnet::config {

struct HostAddress {
  /// Parses `INTERFACE=ADDRESS`.
  static Result<HostAddress> parse(std::string_view text);

  [[nodiscard]] Nid to_nid(Net net) const {
    return {net, address.address(), address.address_bytes()};
  }
  [[nodiscard]] bool is_loopback() const;

  std::string interface;
  /// Stored as a NID on net `tcp`.
  Nid address;
};

struct Host {
  /// Returns the current addresses of the local host, IPv4 first.
  static Host get_local();

  /// Returns the first address of `interface`, or the first non-loopback address if `interface` is
  /// empty.
  [[nodiscard]] const HostAddress* find_address(std::string_view interface) const;
  /// Returns the entry with the address of `nid`. A non-empty `interface` restricts the search.
  [[nodiscard]] const HostAddress* find_address(const Nid& nid,
                                                std::string_view interface = {}) const;

  /// Returns the name of the interface with the address of `nid`, or "".
  [[nodiscard]] std::string get_interface_name(const Nid& nid) const;

  std::vector<HostAddress> addresses;
};

}  // namespace ulnet::config
