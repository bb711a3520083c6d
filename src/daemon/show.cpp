#include "daemon/show.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <ulnet/format.hpp>
#include <unordered_map>
#include <unordered_set>

#include "config/site_document.hpp"

namespace ulnet::daemon {
namespace {

using config::ParameterValues;
using config::Section;

constexpr int max_health_value = 1000;

std::int64_t to_whole_seconds(Duration time) {
  return std::chrono::ceil<std::chrono::seconds>(time).count();
}

Document to_document(const MessageCounts::ByType& counts) {
  return {{"put", counts.put},
          {"get", counts.get},
          {"reply", counts.reply},
          {"ack", counts.ack},
          {"hello", 0}};
}

void add_counters(Document& item, const Node& node, const InterfaceStatus& status, Detail detail) {
  const Counters counters = node.counters(status.nid);
  item["statistics"] = {{"send_count", counters.sent},
                        {"recv_count", counters.received},
                        {"drop_count", counters.dropped}};
  if (detail < Detail::counters) return;
  const MessageCounts counts = message_counts(node, status.nid);
  item["sent_stats"] = to_document(counts.sent);
  item["received_stats"] = to_document(counts.received);
  item["dropped_stats"] = to_document(counts.dropped);
  const bool is_up = status.state == State::up;
  item["health stats"] = {{"fatal_error", is_up ? 0 : 1},
                          {"health value", is_up ? max_health_value : 0},
                          {"interrupts", 0},
                          {"dropped", 0},
                          {"aborted", 0},
                          {"no route", 0},
                          {"timeouts", 0},
                          {"error", counters.errors}};
}

/// Prometheus exporters fail without `peer_timeout`, `dev cpt` and `CPT`, so these have placeholder
/// values.
void add_tunables(Document& item, const Config& config, Net net) {
  item["tunables"] = {
      {"peer_timeout", 0}, {"peer_credits", 0}, {"peer_buffer_credits", 0}, {"credits", 0}};
  const ParameterValues settings = get_net_settings(config, net);
  config::add_section(item, Section::tunables, settings);
  config::add_section(item, Section::lnd_tunables, settings);
  item["dev cpt"] = -1;
  item["CPT"] = "[0]";
}

/// Totals over all rails to one peer NID.
struct PeerTraffic {
  PathStatus sum{};
  std::optional<State> state{};
  std::string reason{};
  std::uint64_t failures = 0;
};

using TrafficByPeer = std::unordered_map<Nid, PeerTraffic>;

TrafficByPeer get_traffic_by_peer(const Node& node) {
  TrafficByPeer peer_traffic;
  for (const PathStatus& path : paths(node)) {
    PathStatus& sum = peer_traffic[path.peer].sum;
    sum.credits += path.credits;
    sum.credits_in_use += path.credits_in_use;
    sum.queued += path.queued;
    sum.sent += path.sent;
    sum.received += path.received;
  }
  for (const RailStatus& rail : node.rails()) {
    PeerTraffic& traffic = peer_traffic[rail.peer];
    traffic.state = std::min(traffic.state.value_or(State::down), rail.state);
    traffic.failures += rail.failures;
    if (rail.state == State::down) traffic.reason = rail.why;
  }
  return peer_traffic;
}

Document to_document(const PeerInfo::Interface& interface, const PeerTraffic& traffic,
                     Detail detail) {
  const bool is_down = !interface.up || traffic.state == State::down;
  const char* const state_name = traffic.state == State::up ? "up" : "NA";
  Document item = Document::object();
  item["nid"] = to_string(interface.nid);
  item["state"] = is_down ? "down" : state_name;
  if (is_down) item["reason"] = interface.up ? traffic.reason : "the peer reports this NID as down";
  if (detail == Detail::brief) return item;
  const PathStatus& sum = traffic.sum;
  item["max_ni_tx_credits"] = sum.credits;
  item["available_tx_credits"] =
      static_cast<std::int64_t>(sum.credits - sum.credits_in_use - sum.queued);
  item["tx_q_num_of_buf"] = sum.queued;
  item["statistics"]["send_count"] = sum.sent;
  item["statistics"]["recv_count"] = sum.received;
  item["health stats"]["health value"] = is_down ? 0 : max_health_value;
  item["health stats"]["error"] = traffic.failures;
  return item;
}

Document to_document(const PeerInfo& peer, const TrafficByPeer& traffic, Detail detail) {
  Document item = Document::object();
  item["primary nid"] = to_string(peer.primary);
  item["Multi-Rail"] = peer.multi_rail;
  for (const PeerInfo::Interface& interface : peer.interfaces) {
    const auto entry = traffic.find(interface.nid);
    item["peer ni"].push_back(
        to_document(interface, entry != traffic.end() ? entry->second : PeerTraffic(), detail));
  }
  return item;
}

/// Returns the known peers and the other NIDs in `traffic`, sorted by primary NID.
std::vector<PeerInfo> list_peers(const Node& node, const TrafficByPeer& traffic) {
  std::vector<PeerInfo> peers = node.peers();
  std::unordered_set<Nid> known_nids;
  for (const PeerInfo& peer : peers) {
    for (const PeerInfo::Interface& interface : peer.interfaces) {
      if (traffic.contains(interface.nid)) known_nids.insert(interface.nid);
    }
  }
  peers.reserve(peers.size() + traffic.size() - known_nids.size());
  for (const Nid& nid : std::views::keys(traffic)) {
    if (!known_nids.contains(nid)) peers.push_back({.primary = nid, .interfaces = {{.nid = nid}}});
  }
  if (known_nids.size() < traffic.size()) std::ranges::sort(peers, {}, &PeerInfo::primary);
  return peers;
}

Document to_document(const RouteStatus& status, Detail detail) {
  const auto& [route, state, reason] = status;
  Document item = config::to_document(route);
  if (detail == Detail::brief) {
    item.erase("hop");
    item.erase("priority");
    return item;
  }
  item["state"] = state == State::up ? "up" : "down";
  if (state != State::up) item["reason"] = state == State::down ? reason : "not checked yet";
  item["type"] = route.hops > 1 ? "multi-hop" : "single-hop";
  return item;
}

Document to_document(const RouterStatus::Pool& pool) {
  constexpr std::size_t page_bytes = 4096;
  const auto get_available = [&](std::size_t used_count) {
    return static_cast<std::int64_t>(pool.limit - used_count);
  };
  return {{"npages", pool.buffer_bytes / page_bytes},
          {"nbuffers", pool.limit},
          {"credits", get_available(pool.in_use)},
          {"mincredits", get_available(pool.most_in_use)}};
}

}  // namespace

ParameterValues get_module_settings(const Config& config, std::string_view module, Net net) {
  ParameterValues settings;
  for (const config::ModuleParameter& parameter : config::get_module_parameters()) {
    if (parameter.is_supported() && parameter.module == module &&
        parameter.section != Section::none) {
      settings[&parameter] = parameter.get_value(config, net);
    }
  }
  return settings;
}

ParameterValues get_net_settings(const Config& config, Net net) {
  return get_module_settings(config, config::get_driver_module(net.type), net);
}

Document show_nets(const Daemon& daemon, Detail detail, std::optional<Net> net_filter) {
  const Config config = daemon.get_config();
  Document nets = Document::array();
  std::map<Net, std::size_t> net_indices;
  const auto add_item = [&](const InterfaceStatus& status, const std::string& nid_text,
                            const std::string& name) {
    const Net net = status.nid.net();
    if (net_filter && net != *net_filter) return;
    Document item{{"nid", nid_text}, {"status", status.state == State::up ? "up" : "down"}};
    if (!status.why.empty()) item["reason"] = status.why;
    if (!name.empty()) item["interfaces"]["0"] = name;
    if (detail != Detail::brief) {
      add_counters(item, daemon.node, status, detail);
      add_tunables(item, config, net);
    }
    Document& net_item = nets[net_indices.emplace(net, net_indices.size()).first->second];
    net_item["net type"] = to_string(net);
    net_item["local NI(s)"].push_back(std::move(item));
  };

  const config::Host host = config::Host::get_local();
  std::vector<InterfaceStatus> interfaces = daemon.node.interfaces();
  interfaces.insert(interfaces.begin(), {.nid = Nid::loopback()});
  for (const InterfaceStatus& status : interfaces) {
    add_item(status, to_string(status.nid), host.get_interface_name(status.nid));
  }
  for (const config::Network& network : daemon.get_pending_site().nets) {
    for (const config::Interface& interface : network.interfaces) {
      add_item({.nid = config::HostAddress{.address = Nid::loopback()}.to_nid(network.net),
                .state = State::down,
                .why = interface.nid.error().message},
               std::format("{}@{}", unknown_address, network.net), interface.name);
    }
  }
  return {{"net", std::move(nets)}};
}

void add_route_list(Reply& reply, const Daemon& daemon, Detail detail,
                    const std::function<bool(const Route&)>& filter) {
  std::vector<RouteStatus> routes = daemon.get_routes();
  std::erase_if(routes, [&](const RouteStatus& status) { return filter && !filter(status.route); });
  reply.add_list("route", std::move(routes),
                 [detail](const RouteStatus& status) { return to_document(status, detail); });
}

void add_peer_list(Reply& reply, const Daemon& daemon, Detail detail,
                   std::span<const Nid> nid_filter) {
  TrafficByPeer traffic = get_traffic_by_peer(daemon.node);
  std::vector<PeerInfo> peers = list_peers(daemon.node, traffic);
  const std::unordered_set<Nid> requested_nids(nid_filter.begin(), nid_filter.end());
  const auto is_requested = [&](const PeerInfo::Interface& interface) {
    return requested_nids.contains(interface.nid);
  };
  std::erase_if(peers, [&](const PeerInfo& peer) {
    return !nid_filter.empty() && std::ranges::none_of(peer.interfaces, is_requested);
  });
  reply.add_list("peer", std::move(peers),
                 [detail, traffic = std::move(traffic)](const PeerInfo& peer) {
                   return to_document(peer, traffic, detail);
                 });
}

void add_primary_nid_list(Reply& reply, const Daemon& daemon) {
  reply.add_list("peer list", list_peers(daemon.node, get_traffic_by_peer(daemon.node)),
                 [](const PeerInfo& peer) { return Document{{"nid", to_string(peer.primary)}}; });
}

Document show_routing(const Daemon& daemon) {
  const RouterStatus router = daemon.node.router();
  Document document{{"routing", Document::array()}};
  Document pools;
  for (std::size_t index = 0; index < pool_names.size(); ++index) {
    pools[pool_names[index]] = to_document(router.pools[index]);
  }
  document["routing"].emplace_back()["cpt[0]"] = std::move(pools);
  document["routing"].emplace_back()["enable"] = router.routing ? 1 : 0;
  config::add_section(document, Section::buffers, get_module_settings(daemon.get_config(), "lnet"));
  return document;
}

Document show_statistics(Daemon& daemon) {
  const Counters counters = daemon.node.counters();
  const Daemon::MessageUsage messages =
      daemon.sample_message_usage(paths(daemon.node), daemon.node.router());
  Document document{{"msgs_alloc", messages.current},
                    {"msgs_max", messages.peak},
                    {"rst_alloc", 0},
                    {"errors", counters.errors},
                    {"send_count", counters.sent},
                    {"resend_count", counters.resent}};
  // The kernel's failure categories. ulnet counts every failure in `errors`, but exporters require
  // these keys.
  for (const char* const kind :
       {"response_timeout", "local_interrupt", "local_dropped", "local_aborted", "local_no_route",
        "local_timeout", "local_error", "remote_dropped", "remote_error", "remote_timeout",
        "network_timeout"}) {
    document[std::string(kind) + "_count"] = 0;
  }
  document.update({{"recv_count", counters.received},
                   {"route_count", counters.routed},
                   {"drop_count", counters.dropped},
                   {"send_length", counters.sent_bytes},
                   {"recv_length", counters.received_bytes},
                   {"route_length", counters.routed_bytes},
                   {"drop_length", counters.dropped_bytes}});
  return {{"statistics", std::move(document)}};
}

Document show_global(const Daemon& daemon) {
  const Config config = daemon.get_config();
  Document document = Document::object();
  config::add_section(document, Section::global, get_module_settings(config, "lnet"));
  document["global"]["lnd_timeout"] = to_whole_seconds(config.tcp.timeout);
  return document;
}

}  // namespace ulnet::daemon
