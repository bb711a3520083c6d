// Conversion between NIDs and socket addresses.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <ulnet/nid.hpp>

namespace ulnet::wire {

/// Returns true if the address of `nid` is in 127.0.0.0/8 or is ::1.
bool has_loopback_address(const Nid& nid);
/// Returns true if the address of `nid` is in fe80::/10. Sockets need an interface index for such
/// addresses.
bool has_link_local_address(const Nid& nid);

class SocketAddress {
 public:
  /// An empty address, for a system call to fill through get() and get_size_pointer().
  SocketAddress() = default;
  SocketAddress(const Nid& nid, std::uint16_t port);
  /// Copies an IPv4 or IPv6 address.
  explicit SocketAddress(const sockaddr& address);

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const { return size_; }
  [[nodiscard]] socklen_t* get_size_pointer() { return &size_; }

  [[nodiscard]] int get_family() const { return storage_.sin6_family; }
  /// The port has the same offset in sockaddr_in and sockaddr_in6.
  [[nodiscard]] std::uint16_t port() const { return ntohs(storage_.sin6_port); }
  [[nodiscard]] Nid to_nid(Net net) const;

 private:
  sockaddr_in6 storage_{};
  socklen_t size_ = sizeof storage_;
};

}  // namespace ulnet::wire
