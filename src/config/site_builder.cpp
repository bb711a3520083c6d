#include "config/site_builder.hpp"

#include <net/if.h>

#include <algorithm>
#include <ulnet/format.hpp>
#include <ulnet/nid_range.hpp>

#include "base/text.hpp"
#include "wire/nid_text.hpp"

namespace ulnet::config {
namespace {

constexpr std::size_t max_message_bytes = 400;
constexpr std::size_t max_notes = 200;

/// Limits `text` to about `max_bytes`. Messages quote the input, where a token may be megabytes
/// long.
std::string truncate_middle(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return std::string(text);
  return std::format("{}...{}", text.substr(0, max_bytes / 2),
                     text.substr(text.size() - (max_bytes / 2)));
}

bool is_interface_name(std::string_view name) {
  const auto is_allowed = [](unsigned char character) {
    return std::isalnum(character) != 0 ||
           std::string_view("._-:@+").contains(static_cast<char>(character));
  };
  return name.size() < IFNAMSIZ && std::ranges::all_of(name, is_allowed);
}

}  // namespace

std::string SiteBuilder::format_message(std::string_view text) const {
  std::string message = truncate_middle(text, max_message_bytes);
  if (location.file.empty()) return message;
  return std::format("{}:{}: {}", location.file, location.line, message);
}

void SiteBuilder::set_error(std::string_view reason) {
  if (!error_) error_ = Error{.code = Errc::invalid_argument, .message = format_message(reason)};
}

void SiteBuilder::add_note(std::string_view message) {
  if (site.notes.size() < max_notes) site.notes.push_back(format_message(message));
}

void SiteBuilder::add_unused_setting(std::string_view name) {
  auto& names = unused_settings_[location.file];
  const std::string quoted = std::format("{:?}", truncate_middle(name, 80));
  names.emplace(quoted.substr(1, quoted.size() - 2), location.line);
  if (names.size() > max_notes) {
    set_error(std::format("the file has more than {} unknown settings", max_notes));
  }
}

bool SiteBuilder::consume_nid_budget(std::size_t count) {
  if (count > nid_budget_) {
    set_error(
        std::format("the configuration expands to more than {} NIDs and routes", max_site_nids));
  }
  if (!has_error()) nid_budget_ -= count;
  return !has_error();
}

Result<Nid> SiteBuilder::read_nid(std::string_view text) {
  return resolver_ != nullptr && !has_error() ? resolver_->resolve_nid(text) : Nid::parse(text);
}

std::vector<Nid> SiteBuilder::expand_nids(std::string_view nids) {
  if (has_error()) return {};
  auto expanded_nids = unwrap_result(
      wire::parse_nid_list(nids, max_site_nids, std::bind_front(&SiteBuilder::read_nid, this)));
  return expanded_nids && consume_nid_budget(expanded_nids->size()) ? std::move(*expanded_nids)
                                                                    : std::vector<Nid>();
}

Network* SiteBuilder::add_net(Net net) {
  if (net.type == NetType::lo || has_error()) return nullptr;
  const auto existing = std::ranges::find(site.nets, net, &Network::net);
  if (existing != site.nets.end()) return &*existing;
  if (site.nets.size() == max_node_nids) {
    set_error(std::format("net {} exceeds the limit of {} nets for a node", net, max_node_nids));
  }
  return &site.nets.emplace_back(Network{.net = net});
}

/// As in the kernel, the interface `name` takes precedence over a `configured_nid` that was
/// exported on another host.
Result<Nid> SiteBuilder::select_local_nid(Net net, std::string_view name,
                                          const Nid& configured_nid) {
  if (!configured_nid.is_any() &&
      (name.empty() || host.find_address(configured_nid, name) != nullptr)) {
    return configured_nid;
  }
  if (name.empty() && net.type == NetType::o2ib) name = site.default_o2ib_interface;
  const HostAddress* const host_address = host.find_address(name);
  if (host_address == nullptr) {
    if (!configured_nid.is_any()) return configured_nid;
    return fail(Errc::invalid_argument,
                format_message(std::format("net {}: this host has no interface {}with an address",
                                           net, name.empty() ? "" : std::format("{} ", name))));
  }
  // The loopback interface accepts every address in 127.0.0.0/8.
  if (!configured_nid.is_any() && host_address->is_loopback() &&
      HostAddress{.address = configured_nid}.is_loopback()) {
    return configured_nid;
  }
  if (!configured_nid.is_any()) {
    add_note(std::format("interface {} has NID {} on this host; the configured NID {} is ignored",
                         name, host_address->to_nid(net), configured_nid));
  }
  return host_address->to_nid(net);
}

void SiteBuilder::add_interface(Network& network, std::string_view name,
                                const Nid& configured_nid) {
  if (!is_interface_name(name)) return set_error(std::format("invalid interface name {:?}", name));
  if (!configured_nid.is_any() && configured_nid.net() != network.net) {
    return set_error(std::format("NID {} is not on net {}", configured_nid, network.net));
  }
  const auto is_duplicate = [&](const Interface& existing) {
    return existing.name == name && existing.configured_nid == configured_nid;
  };
  if (std::ranges::any_of(network.interfaces, is_duplicate)) return;
  if (network.interfaces.size() == max_node_nids) {
    return set_error(std::format("net {} exceeds the limit of {} interfaces for a node",
                                 network.net, max_node_nids));
  }
  network.interfaces.push_back({.name = std::string(name),
                                .configured_nid = configured_nid,
                                .nid = select_local_nid(network.net, name, configured_nid)});
}

void SiteBuilder::add_route(const Route& route) {
  if (route.net.type == NetType::lo || route.gateway.net().type == NetType::lo) {
    return set_error(std::format("invalid route {}: the net and the gateway must not be on lo",
                                 to_string(route)));
  }
  if (route.net == route.gateway.net()) {
    return set_error(
        std::format("gateway {} must not be on its destination net {}", route.gateway, route.net));
  }
  const auto [entry, is_new] =
      route_indices_.emplace(std::pair(route.net, route.gateway), site.routes.size());
  if (is_new) site.routes.push_back(route);
  const Route& existing_route = site.routes[entry->second];
  if (existing_route.priority != route.priority || existing_route.hops != route.hops) {
    add_note(
        std::format("route {} is ignored: as in the kernel, the earlier route {} takes precedence",
                    to_string(route), to_string(existing_route)));
  }
}

void SiteBuilder::add_peer(const Peer& peer) {
  if (peer.nids.empty() || peer.nids.front() == Nid::loopback()) return;
  const std::size_t index =
      peer_indices_.emplace(peer.nids.front(), site.peers.size()).first->second;
  if (index == site.peers.size()) site.peers.push_back({.nids = {peer.nids.front()}});
  Peer& existing_peer = site.peers[index];
  existing_peer.multi_rail = peer.multi_rail;
  for (const Nid& nid : peer.nids) {
    if (nid == Nid::loopback()) continue;
    const auto [owner, is_new] = peer_indices_.emplace(nid, index);
    const Nid& primary = site.peers[owner->second].nids.front();
    if (primary != peer.nids.front()) {
      return set_error(std::format("NID {} already belongs to peer {}", nid, primary));
    }
    if (is_new) existing_peer.nids.push_back(nid);
    if (existing_peer.nids.size() > max_node_nids) {
      return set_error(std::format("peer {} exceeds the limit of {} NIDs", primary, max_node_nids));
    }
  }
}

void SiteBuilder::set_parameter(const ModuleParameter& parameter, std::string_view value,
                                ParameterValues& settings) {
  if (const auto number = unwrap_result(parameter.parse_value(value))) {
    settings[&parameter] = *number;
  }
}

Result<Site> SiteBuilder::build() && {
  if (error_) return fail(std::move(*error_));
  for (const auto& [file, names] : unused_settings_) {
    std::multimap<std::size_t, std::string_view> names_by_line;
    for (const auto& [name, line] : names) names_by_line.emplace(line, name);
    std::vector<std::string> labels;
    for (const auto& [line, name] : names_by_line) {
      labels.push_back(file.empty() ? std::string(name) : std::format("{} (line {})", name, line));
    }
    site.notes.push_back(std::format("{}{}ulnet does not use {}", file, file.empty() ? "" : ": ",
                                     base::join(labels, ", ")));
  }
  return std::move(site);
}

}  // namespace ulnet::config
