// Parses lnet.conf, both hand-written and as `lnetctl export` writes it in Lustre 2.10 and later.
#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <ulnet/format.hpp>

#include "config/module_syntax.hpp"
#include "config/readers.hpp"
#include "config/site_document.hpp"
#include "config/text.hpp"
#include "config/yaml.hpp"

namespace ulnet::config {
namespace {

using Entry = YamlNode::Entry;
using Entries = std::vector<const Entry*>;

/// Returns true if `key` holds run-time state or statistics, which exports contain besides
/// settings.
bool is_state_key(std::string_view key) {
  static const std::set<std::string_view> keys{"available_rtr_credits",
                                               "available_tx_credits",
                                               "dev cpt",
                                               "discover",
                                               "drop_count",
                                               "dropped_stats",
                                               "health stats",
                                               "lnd_timeout",
                                               "max_ni_tx_credits",
                                               "min_rtr_credits",
                                               "min_tx_credits",
                                               "peer state",
                                               "ping",
                                               "reason",
                                               "received_stats",
                                               "recv_count",
                                               "refcount",
                                               "send_count",
                                               "sent_stats",
                                               "seq_no",
                                               "state",
                                               "statistics",
                                               "status",
                                               "tx_q_num_of_buf",
                                               "type",
                                               "udsp info"};
  return keys.contains(key) || key.starts_with("cpt[");
}

class LnetConfReader {
 public:
  explicit LnetConfReader(SiteBuilder& builder) : builder_(builder) {}

  void read(const Entry& document) {
    using ReadFunction = void (LnetConfReader::*)(const Entry&);
    static const std::map<std::string_view, ReadFunction> list_readers{
        {"net", &LnetConfReader::read_net},
        {"ip2nets", &LnetConfReader::read_ip2nets_rule},
        {"route", &LnetConfReader::read_route},
        {"peer", &LnetConfReader::read_peer}};
    if (document.value->kind != YamlNode::Kind::map && !document.value->is_null()) {
      return reject_unknown_format(document);
    }
    const Entries sections = get_fields(document);
    std::size_t unknown_count = 0;
    for (const Entry* section : sections) {
      const std::string& key = section->key;
      if (const auto list = list_readers.find(key); list != list_readers.end()) {
        for (const Entry* item : get_items(*section)) (this->*list->second)(*item);
        if (key == "ip2nets" && matched_nets_.empty() && !section->value->is_null()) {
          seek_to(*section).add_note("no ip2nets rule matches an address of this host");
        }
      } else if (key == "routing") {
        read_routing(*section);
      } else if (key == "ulnet") {
        read_extension(*section);
      } else if (key == "global") {
        read_settings(*section, Section::global);
      } else if (key == "buffers") {
        read_settings(*section, Section::buffers);
      } else {
        skip_entry(*section);
        if (!is_state_key(key) && key != "udsp" && key != "numa") ++unknown_count;
      }
    }
    if (unknown_count > 0 && unknown_count == sections.size()) {
      reject_unknown_format(*sections.front());
    }
  }

 private:
  void reject_unknown_format(const Entry& entry) {
    seek_to(entry).set_error(
        "unknown file format; expected lnet.conf, a modprobe.d file or lnet_routes.conf");
  }

  SiteBuilder& seek_to(const Entry& entry) {
    builder_.location.line = entry.line;
    return builder_;
  }

  void skip_entry(const Entry& entry) {
    if (!is_state_key(entry.key)) seek_to(entry).add_unused_setting(entry.key);
  }

  /// Returns the items of `list`. A value that is not a list is treated as a list of one item.
  Entries get_items(const Entry& list) {
    if (list.value->is_null() || builder_.has_error()) return {};
    if (list.value->kind != YamlNode::Kind::list) return {&list};
    Entries entries;
    for (const Entry& item : list.value->entries) entries.push_back(&item);
    return entries;
  }

  /// Returns the entries of a map, or of a list of maps, which exports use for some sections.
  Entries get_fields(const Entry& map) {
    Entries explicit_entries;
    Entries merged_entries;
    for (const Entry* item : get_items(map)) {
      if (item->value->kind != YamlNode::Kind::map && !item->value->is_null()) {
        seek_to(*item).set_error(std::format("expected KEY: VALUE, got {:?}", item->value->text));
      }
      for (const Entry& entry : item->value->entries) {
        if (entry.key != "<<") {
          explicit_entries.push_back(&entry);
        } else if (++merge_depth_ > max_merge_depth) {
          seek_to(entry).set_error(
              std::format("merge key nesting exceeds {} levels", max_merge_depth));
        } else {
          merged_entries.append_range(get_fields(entry));
          --merge_depth_;
        }
      }
    }
    if (merged_entries.empty()) return explicit_entries;
    std::set<std::string_view> seen_keys;
    for (const Entry* entry : explicit_entries) seen_keys.insert(entry->key);
    for (const Entry* entry : merged_entries) {
      if (seen_keys.insert(entry->key).second) explicit_entries.push_back(entry);
    }
    return explicit_entries;
  }

  std::string_view get_scalar(const Entry& entry) {
    if (entry.value->kind != YamlNode::Kind::scalar) {
      seek_to(entry).set_error(std::format("{} must be a scalar, not a list or map",
                                           entry.key.empty() ? "list item" : entry.key));
    }
    seek_to(entry);
    return trim(entry.value->text);
  }

  /// Returns the values of a map such as `0: eth0, 1: eth1`, of a list, or of a single scalar.
  Entries get_values(const Entry& entry) {
    return entry.value->kind == YamlNode::Kind::map ? get_fields(entry) : get_items(entry);
  }

  /// Removes the entries named `key` from `entries`, and returns them.
  static Entries take_entries(Entries& entries, std::string_view key) {
    Entries matches;
    std::erase_if(entries, [&](const Entry* entry) {
      if (entry->key == key) matches.push_back(entry);
      return entry->key == key;
    });
    return matches;
  }

  /// Rejects two different values for `key`: they indicate a missing `-`, and one list item would
  /// be lost.
  std::optional<std::string_view> take_scalar(Entries& entries, std::string_view key) {
    std::optional<std::string_view> match;
    for (const Entry* entry : take_entries(entries, key)) {
      if (entry->value->is_null()) continue;
      const std::string_view value = get_scalar(*entry);
      if (match && *match != value) {
        builder_.set_error(std::format(
            "key {} has two values in one list item, {:?} and {:?}; check for a missing -", key,
            *match, value));
      }
      match = value;
    }
    return match;
  }

  std::string_view take_required(const Entry& item, Entries& entries, std::string_view key) {
    const auto value = take_scalar(entries, key);
    if (!value) seek_to(item).set_error(std::format("missing required key {:?}", key));
    return value.value_or("");
  }

  /// Returns 0 if `key` is absent or -1, which means unset.
  std::int64_t take_number(Entries& entries, std::string_view key, std::int64_t min_value,
                           std::int64_t max_value) {
    const std::string_view value = take_scalar(entries, key).value_or("-1");
    if (value == "-1") return 0;
    return builder_.unwrap_result(parse_integer(key, value, min_value, max_value)).value_or(0);
  }

  void read_settings(const Entry& map, Section section, Network* network = nullptr) {
    for (const Entry* entry : get_fields(map)) {
      const ModuleParameter* const parameter =
          find_key(section, entry->key, network != nullptr ? network->net.type : NetType::any);
      if (parameter == nullptr || !parameter->is_supported()) skip_entry(*entry);
      if (parameter == nullptr || entry->value->is_null()) continue;
      builder_.set_parameter(*parameter, get_scalar(*entry),
                             network != nullptr ? network->tunables : builder_.site.settings);
    }
  }

  /// Parses the remaining `keys` of a net or an interface.
  void read_tunables(const Entries& keys, Network& network) {
    for (const Entry* entry : keys) {
      if (entry->key == "tunables") {
        read_settings(*entry, Section::tunables, &network);
      } else if (entry->key == "lnd tunables") {
        read_settings(*entry, Section::lnd_tunables, &network);
      } else {
        skip_entry(*entry);
      }
    }
  }

  std::vector<std::string_view> take_interfaces(Entries& entries) {
    std::vector<std::string_view> names;
    for (const Entry* list : take_entries(entries, "interfaces")) {
      for (const Entry* entry : get_values(*list)) {
        names.append_range(parse_interface_names(get_scalar(*entry), builder_));
      }
    }
    return names;
  }

  /// Lustre 2.15 ignores the NID of a named interface, so site templates leave a placeholder there.
  Nid read_local_nid(std::string_view text, std::size_t line,
                     std::span<const std::string_view> interface_names) {
    const Result<Nid> nid = builder_.read_nid(text);
    if (nid) return *nid;
    builder_.location.line = line;
    if (interface_names.empty()) {
      builder_.set_error(nid.error().message);
    } else {
      builder_.add_note(std::format("nid is ignored, and the address of interface {} is used: {}",
                                    interface_names.front(), nid.error().message));
    }
    return {};
  }

  void read_interface(Entries keys, Network& network) {
    const auto nid_text = take_scalar(keys, "nid");
    const std::size_t nid_line = builder_.location.line;
    const std::vector<std::string_view> names = take_interfaces(keys);
    const Nid nid = nid_text ? read_local_nid(*nid_text, nid_line, names) : Nid{};
    for (const std::string_view name : names) {
      builder_.add_interface(network, name, name == names.front() ? nid : Nid{});
    }
    if (names.empty() && nid_text) builder_.add_interface(network, "", nid);
    read_tunables(keys, network);
  }

  void read_net(const Entry& item) {
    Entries keys = get_fields(item);
    if (const auto rules = take_scalar(keys, "ip2net")) {
      read_ip2nets(*rules, builder_);
      for (const Entry* entry : keys) skip_entry(*entry);
      return;
    }
    const auto legacy_net = take_scalar(keys, "net");
    const auto net = builder_.unwrap_result(
        Net::parse(legacy_net ? *legacy_net : take_required(item, keys, "net type")));
    Network* const network = net ? builder_.add_net(*net) : nullptr;
    if (network == nullptr) return;
    for (const Entry* list : take_entries(keys, "local NI(s)")) {
      for (const Entry* interface_item : get_items(*list)) {
        read_interface(get_fields(*interface_item), *network);
      }
    }
    read_interface(keys, *network);
    if (network->interfaces.empty()) seek_to(item).add_interface(*network, "");
  }

  /// Returns the local interfaces that an ip2nets rule selects. "" denotes the default interface.
  [[nodiscard]] std::vector<std::string_view> select_interfaces(
      std::vector<std::string_view> names, const std::vector<NidRange>& ranges) const {
    if (names.empty() && ranges.empty()) return {""};
    if (names.empty()) {
      for (const HostAddress& host_address : builder_.host.addresses) {
        if (!host_address.is_loopback()) names.emplace_back(host_address.interface);
      }
    }
    std::set<const HostAddress*> matching_addresses;
    for (const HostAddress& host_address : builder_.host.addresses) {
      const auto contains_address = [&](const NidRange& range) {
        return range.contains(host_address.address);
      };
      if (ranges.empty() || std::ranges::any_of(ranges, contains_address)) {
        matching_addresses.insert(&host_address);
      }
    }
    std::erase_if(names, [&](auto name) {
      return !matching_addresses.contains(builder_.host.find_address(name));
    });
    return names;
  }

  void read_ip2nets_rule(const Entry& item) {
    Entries keys = get_fields(item);
    std::string_view spec = take_required(item, keys, "net-spec");
    const auto net = builder_.unwrap_result(Net::parse(trim(take_until(spec, "("))));
    std::vector<std::string_view> names = parse_interface_names(take_until(spec, ")"), builder_);
    names.append_range(take_interfaces(keys));
    std::vector<NidRange> ranges;
    for (const Entry* list : take_entries(keys, "ip-range")) {
      for (const Entry* entry : get_values(*list)) {
        if (auto range = parse_address_pattern(get_scalar(*entry), builder_)) {
          ranges.push_back(std::move(*range));
        }
      }
    }
    names = select_interfaces(std::move(names), ranges);
    if (!net || names.empty() || !matched_nets_.insert(*net).second) return;
    if (Network* const network = seek_to(item).add_net(*net)) {
      for (const std::string_view name : names) builder_.add_interface(*network, name);
      read_tunables(keys, *network);
    }
  }

  void read_route(const Entry& item) {
    Entries keys = get_fields(item);
    const auto net = builder_.unwrap_result(Net::parse(take_required(item, keys, "net")));
    const auto hops = static_cast<std::uint8_t>(take_number(keys, "hop", 1, 255));
    const auto priority = static_cast<std::uint32_t>(take_number(keys, "priority", 0, UINT32_MAX));
    for (const Nid& gateway : builder_.expand_nids(take_required(item, keys, "gateway"))) {
      builder_.add_route({net.value_or(Net{}), gateway, hops, priority});
    }
    for (const Entry* entry : keys) skip_entry(*entry);
  }

  void read_peer(const Entry& item) {
    Entries keys = get_fields(item);
    const auto primary =
        builder_.unwrap_result(builder_.read_nid(take_required(item, keys, "primary nid")));
    if (!primary || !builder_.consume_nid_budget(1)) return;
    Peer peer{.nids = {*primary}};
    if (const auto flag = take_scalar(keys, "Multi-Rail")) {
      peer.multi_rail = builder_.unwrap_result(parse_integer("Multi-Rail", *flag, 0, 1)) == 1;
    }
    seek_to(item).add_peer(peer);
    for (const Entry* entry : keys) {
      if (entry->key != "peer ni" && entry->key != "peer_ni") {
        skip_entry(*entry);
        continue;
      }
      for (const Entry* nid_item : get_items(*entry)) {
        Entries nid_keys = get_fields(*nid_item);
        peer.nids = builder_.expand_nids(take_required(*nid_item, nid_keys, "nid"));
        peer.nids.insert(peer.nids.begin(), *primary);
        builder_.add_peer(peer);
        for (const Entry* remaining_entry : nid_keys) skip_entry(*remaining_entry);
      }
    }
  }

  /// `enable` is 3 while routing is starting, and 2 while routing is stopping.
  void read_routing(const Entry& section) {
    for (const Entry* entry : get_fields(section)) {
      if (entry->key != "enable") {
        skip_entry(*entry);
        continue;
      }
      const std::string_view value = get_scalar(*entry);
      builder_.site.routing = value == "2" || value == "3" ||
                              builder_.unwrap_result(parse_integer("enable", value, 0, 1)) == 1;
    }
  }

  /// The section has a map of parameters for each module, and one of flags for `serve`.
  void read_extension(const Entry& section) {
    for (const Entry* group : get_fields(section)) {
      for (const Entry* entry : get_fields(*group)) {
        const std::string value(get_scalar(*entry));
        if (group->key == "serve") {
          builder_.site.serve_flags[entry->key] = value;
        } else if (find_parameter(group->key, entry->key) != nullptr) {
          read_module_parameter(group->key, entry->key, value, builder_);
        } else {
          skip_entry(*entry);
        }
      }
    }
  }

  static constexpr std::size_t max_merge_depth = 16;

  SiteBuilder& builder_;
  std::set<Net> matched_nets_;
  std::size_t merge_depth_ = 0;
};

std::string remove_extension_prefixes(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    result += line.substr(line.starts_with(extension_prefix) ? extension_prefix.size() : 0);
    result += '\n';
  }
  return result;
}

}  // namespace

void read_lnet_conf(std::string_view text, SiteBuilder& builder) {
  const std::deque<YamlNode> nodes = parse_yaml(remove_extension_prefixes(text), builder);
  if (builder.has_error()) return;
  LnetConfReader reader(builder);
  for (const Entry& document : nodes.front().entries) reader.read(document);
}

}  // namespace ulnet::config
