#include <netdb.h>

#include <cerrno>
#include <format>
#include <memory>
#include <optional>
#include <system_error>
#include <ulnet/nid_resolver.hpp>
#include <utility>

#include "wire/nid_text.hpp"
#include "wire/socket_address.hpp"

namespace ulnet {
namespace {

std::unexpected<Error> make_lookup_error(std::string_view host_name, int status) {
  const std::string reason =
      status == EAI_SYSTEM ? std::generic_category().message(errno) : gai_strerror(status);
  const bool is_unknown_name = status == EAI_NONAME || status == EAI_NODATA;
  return fail(is_unknown_name ? Errc::invalid_argument : Errc::system,
              std::format("cannot resolve host name {:?}: {}; check the name, /etc/hosts and DNS, "
                          "or use an IP address",
                          host_name, reason));
}

bool has_mapped_ipv4_address(const Nid& nid) {
  return nid.address() == Nid::Address{0, 0, 0xffff, nid.address()[3]};
}

}  // namespace

Result<Nid> resolve_host_name(const std::string& host_name) {
  // With AF_UNSPEC, glibc returns only the first matching line of /etc/hosts, which may be IPv6,
  // unless host.conf has `multi on`. These flags search for both families.
  addrinfo hints{};
  hints.ai_family = AF_INET6;
  hints.ai_flags = AI_V4MAPPED | AI_ALL;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* entries = nullptr;
  if (const int status = getaddrinfo(host_name.c_str(), nullptr, &hints, &entries); status != 0) {
    return make_lookup_error(host_name, status);
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(entries, freeaddrinfo);

  std::optional<Nid> ipv6_nid;
  for (const addrinfo* entry = entries; entry != nullptr; entry = entry->ai_next) {
    const Nid nid = wire::SocketAddress(*entry->ai_addr).to_nid({.type = NetType::tcp});
    if (has_mapped_ipv4_address(nid)) return Nid(nid.net(), nid.address()[3]);
    if (!ipv6_nid && !wire::has_link_local_address(nid)) ipv6_nid = nid;
  }
  if (ipv6_nid) return *ipv6_nid;
  return fail(Errc::invalid_argument,
              std::format("host name {:?} has only link-local addresses, which a NID cannot have",
                          host_name));
}

Result<Nid> resolve_nid(std::string_view text) { return NidResolver().resolve_nid(text); }

NidResolver::NidResolver(Lookup lookup) : lookup_(std::move(lookup)) {}

Result<Nid> NidResolver::resolve_nid(std::string_view text) {
  if (!wire::has_host_name(text)) return Nid::parse(text);
  const wire::NidText parts = *wire::split_nid(text);
  const std::string host_name(parts.address);
  auto entry = addresses_.find(host_name);
  if (entry == addresses_.end()) entry = addresses_.emplace(host_name, lookup_(host_name)).first;
  return entry->second.transform(
      [&](const Nid& host) { return Nid(parts.net, host.address(), host.address_bytes()); });
}

Result<std::vector<Nid>> NidResolver::resolve_nids(std::string_view list, std::size_t limit) {
  return wire::parse_nid_list(list, limit, std::bind_front(&NidResolver::resolve_nid, this));
}

Result<Route> NidResolver::resolve_route(std::string_view text) {
  return wire::parse_route(text, std::bind_front(&NidResolver::resolve_nid, this));
}

}  // namespace ulnet
