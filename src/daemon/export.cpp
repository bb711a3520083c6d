#include "daemon/export.hpp"

#include <algorithm>
#include <ranges>

#include "config/site_document.hpp"
#include "daemon/show.hpp"

namespace ulnet::daemon {
namespace {

/// Returns the nets and settings of `daemon` that lnet.conf can express.
config::Site get_nets_and_settings(const Daemon& daemon, const Config& config) {
  config::Site site{.routing = config.routing, .settings = get_module_settings(config, "lnet")};
  const auto get_interfaces = [&](Net net) -> std::vector<config::Interface>& {
    const auto network = std::ranges::find(site.nets, net, &config::Network::net);
    if (network != site.nets.end()) return network->interfaces;
    site.nets.push_back({.net = net, .tunables = get_net_settings(config, net)});
    return site.nets.back().interfaces;
  };
  const config::Host host = config::Host::get_local();
  for (const Nid& nid : config.nids) {
    // An interface name without a NID makes the file portable to other hosts.
    const std::string name = host.get_interface_name(nid);
    const config::HostAddress* const default_address =
        name.empty() ? nullptr : host.find_address(name);
    const bool is_name_sufficient =
        default_address != nullptr && default_address->to_nid(nid.net()) == nid;
    get_interfaces(nid.net()).push_back(
        {.name = name, .configured_nid = is_name_sufficient ? Nid{} : nid, .nid = nid});
  }
  for (const config::Network& network : daemon.get_pending_site().nets) {
    get_interfaces(network.net).append_range(network.interfaces);
  }
  return site;
}

std::int64_t get_restored_value(const config::Site& site,
                                const config::ModuleParameter& parameter) {
  Config restored;
  std::vector<std::string> ignored_notes;
  config::apply_settings(site, restored, ignored_notes);
  return parameter.field.get(restored);
}

/// Returns the `ulnet` section: the flags of `serve`, and each module parameter without which
/// `site` would not restore `config`.
Document get_extensions(const Daemon& daemon, const Config& config, config::Site site) {
  Document document = Document::object();
  // In reverse order, a parameter precedes its deprecated name.
  for (const auto& parameter : config::get_module_parameters() | std::views::reverse) {
    if (!parameter.is_supported()) continue;
    const std::int64_t value = parameter.field.get(config);
    if (get_restored_value(site, parameter) == value) continue;
    site.settings[&parameter] = value;
    if (get_restored_value(site, parameter) != value) {
      site.settings.erase(&parameter);
      continue;
    }
    Document& entry = document["ulnet"][std::string(parameter.module)][std::string(parameter.name)];
    entry = value;
    if (parameter.name == "accept") entry = config.tcp.accept == Accept::all ? "all" : "secure";
  }
  for (const auto& [name, value] : daemon.serve_flags) document["ulnet"]["serve"][name] = value;
  return document;
}

}  // namespace

Reply export_state(const Daemon& daemon) {
  Document nets = show_nets(daemon, Detail::counters);
  // The kernel rejects an import of lo, and would apply the placeholder values.
  nets["net"].erase(0);
  for (Document& net : nets["net"]) {
    for (Document& interface : net["local NI(s)"]) {
      interface["tunables"].erase("peer_timeout");
      interface.erase("CPT");
      if (interface["nid"].get<std::string>().starts_with(unknown_address)) interface.erase("nid");
    }
  }
  Reply reply(std::move(nets));
  // The kernel would also apply a peer's health value as a setting, and parses only this form of
  // `routing`.
  add_peer_list(reply, daemon, Detail::brief);
  add_route_list(reply, daemon, Detail::settings);
  const Config config = daemon.get_config();
  Document routing;
  routing["routing"]["enable"] = config.routing ? 1 : 0;
  config::add_section(routing, config::Section::buffers, get_module_settings(config, "lnet"));
  reply.add_sections(std::move(routing));
  reply.add_sections(show_global(daemon));
  reply.add_extensions(get_extensions(daemon, config, get_nets_and_settings(daemon, config)));
  reply.remove_empty_sections();
  return reply;
}

Reply export_backup(const Daemon& daemon) {
  const Config config = daemon.get_config();
  const config::Site site = get_nets_and_settings(daemon, config);
  Document settings = config::to_lnet_conf(site);
  Reply reply(Document{{"net", std::move(settings["net"])}});
  settings.erase("net");
  // Peers precede routes, as in config::to_lnet_conf().
  reply.add_list("peer", configured_peers(daemon.node), [](const std::vector<Nid>& nids) {
    return config::to_document(config::Peer{.nids = nids});
  });
  reply.add_list("route", daemon.get_routes(),
                 [](const RouteStatus& status) { return config::to_document(status.route); });
  reply.add_sections(std::move(settings));
  reply.add_extensions(get_extensions(daemon, config, site));
  reply.remove_empty_sections();
  return reply;
}

}  // namespace ulnet::daemon
