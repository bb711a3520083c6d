// Parsers for the `networks`, `ip2nets` and `routes` parameters of the lnet module.
#pragma once

#include <string_view>
#include <ulnet/nid_range.hpp>
#include <vector>

#include "config/site_builder.hpp"

namespace ulnet::config {

/// Parses a list such as `eth0, eth1[0,1]` into interface names.
std::vector<std::string_view> parse_interface_names(std::string_view list, SiteBuilder& builder);
/// Parses a pattern such as `192.0.2.[1-9]` into a range for matching `HostAddress::address`.
std::optional<NidRange> parse_address_pattern(std::string_view text, SiteBuilder& builder);

/// `tcp(eth0,eth1), o2ib3(ib0)[1]`
void read_networks(std::string_view text, SiteBuilder& builder);
/// `tcp(eth0) 192.0.2.*; o2ib 198.51.100.[2-254/2]`. It is an error if no rule matches.
void read_ip2nets(std::string_view text, SiteBuilder& builder);
/// `o2ib 2 192.0.2.[1-4]@tcp:5; ...`. Returns true if this host is one of the gateways.
bool read_routes(std::string_view text, SiteBuilder& builder);

}  // namespace ulnet::config
