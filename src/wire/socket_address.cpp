#include "wire/socket_address.hpp"

#include <cstring>

namespace ulnet::wire {

bool has_loopback_address(const Nid& nid) {
  return nid.is_large() ? nid.address() == Nid::Address{0, 0, 0, 1}
                        : nid.address()[0] >> 24U == IN_LOOPBACKNET;
}

bool has_link_local_address(const Nid& nid) {
  return nid.is_large() && nid.address()[0] >> 22U == 0xfe80U >> 6U;
}

SocketAddress::SocketAddress(const Nid& nid, std::uint16_t port) {
  if (nid.is_large()) {
    storage_.sin6_family = AF_INET6;
    storage_.sin6_port = htons(port);
    Nid::Address words = nid.address();
    for (std::uint32_t& word : words) word = htonl(word);
    std::memcpy(&storage_.sin6_addr, words.data(), sizeof words);
  } else {
    const sockaddr_in ipv4_address{.sin_family = AF_INET,
                                   .sin_port = htons(port),
                                   .sin_addr = {htonl(nid.address()[0])},
                                   .sin_zero = {}};
    size_ = sizeof ipv4_address;
    std::memcpy(&storage_, &ipv4_address, size_);
  }
}

SocketAddress::SocketAddress(const sockaddr& address)
    : size_(address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in)) {
  std::memcpy(&storage_, &address, size_);
}

Nid SocketAddress::to_nid(Net net) const {
  if (get_family() == AF_INET6) {
    Nid::Address words{};
    std::memcpy(words.data(), &storage_.sin6_addr, sizeof words);
    for (std::uint32_t& word : words) word = ntohl(word);
    return {net, words};
  }
  sockaddr_in ipv4_address{};
  std::memcpy(&ipv4_address, &storage_, sizeof ipv4_address);
  return {net, ntohl(ipv4_address.sin_addr.s_addr)};
}

}  // namespace ulnet::wire
