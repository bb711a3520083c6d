#include "config/site_document.hpp"

#include <array>
#include <utility>

namespace ulnet::config {
namespace {

int get_lnet_hops(const Route& route) { return route.hops == 0 ? -1 : route.hops; }

Document to_document(const Site& site, const Network& network) {
  const ParameterValues tunables = get_net_tunables(site, network);
  Document interfaces = Document::array();
  for (const Interface& interface : network.interfaces) {
    Document item = Document::object();
    if (!interface.configured_nid.is_any()) {
      item["nid"] = to_string(interface.nid.value_or(interface.configured_nid));
    }
    if (!interface.name.empty()) item["interfaces"]["0"] = interface.name;
    add_section(item, Section::tunables, tunables);
    add_section(item, Section::lnd_tunables, tunables);
    if (!item.empty()) interfaces.push_back(std::move(item));
  }
  Document net{{"net type", to_string(network.net)}};
  if (!interfaces.empty()) net["local NI(s)"] = std::move(interfaces);
  return net;
}

}  // namespace

Document to_document(const Route& route) {
  return {{"net", to_string(route.net)},
          {"gateway", to_string(route.gateway)},
          {"hop", get_lnet_hops(route)},
          {"priority", route.priority}};
}

Document to_document(const Peer& peer) {
  Document item = Document::object();
  item["primary nid"] = to_string(peer.nids.front());
  item["Multi-Rail"] = peer.multi_rail;
  Document& nids = item["peer ni"];
  for (const Nid& nid : peer.nids) nids.emplace_back()["nid"] = to_string(nid);
  return item;
}

void add_section(Document& parent, Section section, const ParameterValues& settings) {
  constexpr std::array keys{"", "global", "buffers", "tunables", "lnd tunables"};
  for (const auto& [parameter, value] : settings) {
    if (parameter->section != section || parameter->is_default_marker(value)) continue;
    parent[keys[std::to_underlying(section)]][std::string(parameter->key)] = value;
  }
}

Document to_lnet_conf(const Site& site) {
  Document file = Document::object();
  for (const Network& network : site.nets) file["net"].push_back(to_document(site, network));
  // Peers precede routes: the kernel rejects the definition of a peer that is already a gateway.
  for (const Peer& peer : site.peers) file["peer"].push_back(to_document(peer));
  for (const Route& route : site.routes) file["route"].push_back(to_document(route));
  if (site.routing) file["routing"]["enable"] = *site.routing ? 1 : 0;
  add_section(file, Section::buffers, site.settings);
  add_section(file, Section::global, site.settings);
  return file;
}

Document to_summary(const Site& site) {
  Document summary{{"nets", Document::array()},
                   {"routes", Document::array()},
                   {"peers", Document::array()},
                   {"routing", site.routing.value_or(false)}};
  for (const Network& network : site.nets) {
    Document names = Document::array();
    for (const Interface& interface : network.interfaces) {
      if (!interface.name.empty()) names.push_back(interface.name);
    }
    summary["nets"].push_back({{"net", to_string(network.net)}, {"interfaces", std::move(names)}});
  }
  for (const Route& route : site.routes) {
    summary["routes"].push_back({{"net", to_string(route.net)},
                                 {"gateway", to_string(route.gateway)},
                                 {"hops", get_lnet_hops(route)},
                                 {"priority", route.priority}});
  }
  for (const Peer& peer : site.peers) {
    Document& item = summary["peers"].emplace_back();
    item["primary_nid"] = to_string(peer.nids.front());
    for (const Nid& nid : peer.nids) item["nids"].push_back(to_string(nid));
  }
  return summary;
}

}  // namespace ulnet::config
