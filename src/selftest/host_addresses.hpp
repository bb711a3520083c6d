// The IPv4 addresses of this host's network namespace.
#pragma once

#include <cstdint>
#include <ulnet/nid.hpp>
#include <vector>

namespace ulnet::selftest {

class HostAddresses {
 public:
  /// Blocks. The list is empty if the addresses cannot be read.
  HostAddresses();

  static bool is_loopback(const Nid& nid);
  [[nodiscard]] bool contains(const Nid& nid) const;
  /// Returns true if the host is on the subnet of `peer` and `source` is not. The two directions of
  /// a connection from `source` then use different interfaces.
  [[nodiscard]] bool is_asymmetric(const Nid& source, const Nid& peer) const;

 private:
  struct Entry {
    std::uint32_t address = 0;
    std::uint32_t netmask = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace ulnet::selftest
