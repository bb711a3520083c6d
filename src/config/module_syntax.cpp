#include "config/module_syntax.hpp"

#include <algorithm>
#include <functional>
#include <set>
#include <ulnet/format.hpp>

#include "config/text.hpp"
#include "wire/nid_text.hpp"

namespace ulnet::config {
namespace {

constexpr auto npos = std::string_view::npos;
/// The maximum number of bracket expressions in a valid NID pattern.
constexpr std::ptrdiff_t max_brackets = 10;
constexpr std::size_t max_word_bytes = 4096;

/// Removes a trailing list of CPU partitions, such as `[0,1]`, from `text`.
std::string_view strip_cpt_list(std::string_view text, SiteBuilder& builder) {
  const std::size_t bracket_index = text.rfind('[');
  if (!text.ends_with(']') || bracket_index == npos) return text;
  builder.add_unused_setting("CPT");
  return trim(text.substr(0, bracket_index));
}

/// Splits `text` at semicolons and newlines, and each entry into words. A comment ends with its
/// entry.
std::vector<std::vector<std::string_view>> split_entries(std::string_view text) {
  std::vector<std::vector<std::string_view>> entries;
  while (!text.empty()) {
    auto words = split(strip_comment(take_until(text, ";\n")), " \t");
    if (!words.empty()) entries.push_back(std::move(words));
  }
  return entries;
}

/// A word in which each bracket expression, such as `[a,b,1-9/2]`, expands to each of its items.
class Pattern {
 public:
  using Visitor = std::function<void(std::string_view)>;

  Pattern(std::string_view word, SiteBuilder& builder) : builder_(builder) {
    if (word.size() > max_word_bytes || std::ranges::count(word, '[') > max_brackets) {
      builder.set_error(std::format("pattern {:?} exceeds {} bytes or {} bracket expressions", word,
                                    max_word_bytes, max_brackets));
    }
    for (std::string_view remaining = word; !remaining.empty() && !builder.has_error();) {
      const bool has_list = remaining.contains('[');
      parts_.push_back({{.text = take_until(remaining, "[")}});
      if (!has_list) break;
      if (!remaining.contains(']')) {
        builder.set_error(std::format("missing ] in pattern {:?}", word));
      }
      parts_.emplace_back();
      for (const std::string_view item : wire::split(take_until(remaining, "]"), ",")) {
        parts_.back().push_back(parse_item(trim(item), word));
      }
    }
  }

  void for_each(const Visitor& visitor) const {
    std::uint64_t expansion_count = 1;
    for (const std::vector<Item>& part : parts_) {
      std::uint64_t choice_count = 0;
      for (const Item& item : part) choice_count += ((item.last - item.first) / item.step) + 1;
      expansion_count = std::min<std::uint64_t>(expansion_count * choice_count, max_site_nids + 1);
    }
    if (builder_.consume_nid_budget(expansion_count)) expand_parts(0, "", visitor);
  }

 private:
  struct Item {
    std::string_view text{};
    bool is_range = false;
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::uint64_t step = 1;
  };

  Item parse_item(std::string_view text, std::string_view word) {
    if (!text.empty() && !text.contains('-')) return {.text = text};
    const auto take_number = [&text](std::string_view end) {
      return wire::parse_number(take_until(text, end), INT32_MAX);
    };
    const auto first = take_number("-");
    const auto last = take_number("/");
    const auto step = text.empty() ? 1 : take_number("");
    if (first && last && step && *first <= *last && *step > 0 && (*last - *first) % *step == 0) {
      return {.is_range = true, .first = *first, .last = *last, .step = *step};
    }
    builder_.set_error(
        std::format("invalid range in pattern {:?}; use LOW-HIGH, or LOW-HIGH/STEP where STEP "
                    "divides HIGH - LOW",
                    word));
    return {};
  }

  void expand_parts(std::size_t index, const std::string& prefix, const Visitor& visitor) const {
    if (index == parts_.size()) return visitor(prefix);
    for (const Item& item : parts_[index]) {
      for (std::uint64_t n = item.first; n <= item.last && !builder_.has_error(); n += item.step) {
        expand_parts(index + 1,
                     prefix + (item.is_range ? std::to_string(n) : std::string(item.text)),
                     visitor);
      }
    }
  }

  SiteBuilder& builder_;
  std::vector<std::vector<Item>> parts_;
};

struct RouteEntry {
  std::vector<Net> nets;
  std::vector<Nid> gateways;
  std::uint8_t hops = 0;
  std::uint32_t priority = 0;
};

RouteEntry parse_route_entry(std::span<const std::string_view> words, SiteBuilder& builder) {
  RouteEntry entry;
  Pattern(words.front(), builder).for_each([&](std::string_view word) {
    if (const auto net = builder.unwrap_result(Net::parse(word))) entry.nets.push_back(*net);
  });
  std::span gateways = words.subspan(1);
  if (!gateways.empty() && gateways.front().find_first_not_of("-0123456789") == npos) {
    const auto hops = builder.unwrap_result(parse_integer("hop count", gateways.front(), 1, 255));
    entry.hops = static_cast<std::uint8_t>(hops.value_or(0));
    gateways = gateways.subspan(1);
  }
  if (gateways.empty()) {
    builder.set_error(std::format("the route to net {} has no gateway", words.front()));
  }

  std::set<std::int64_t> priorities;
  const auto add_gateway = [&](std::string_view word) {
    const std::size_t at_sign_index = word.find('@');
    const std::size_t colon = word.find(':', at_sign_index == npos ? 0 : at_sign_index);
    const std::string_view number = colon == npos ? "0" : word.substr(colon + 1);
    entry.priority = static_cast<std::uint32_t>(
        builder.unwrap_result(parse_integer("priority", number, 0, UINT32_MAX)).value_or(0));
    priorities.insert(entry.priority);
    const std::string_view gateway = word.substr(0, colon);
    if (wire::has_host_name(gateway)) {
      builder.set_error(
          std::format("gateway {:?} is not a NID: as in the kernel, module options cannot have "
                      "host names; use an IP address, or move the route to lnet.conf",
                      gateway));
    } else if (const auto nid = builder.unwrap_result(Nid::parse(gateway))) {
      entry.gateways.push_back(*nid);
    }
  };
  for (const std::string_view word : gateways) Pattern(word, builder).for_each(add_gateway);
  if (priorities.size() > 1) {
    builder.add_note(std::format(
        "as in the kernel, every gateway to net {} gets the priority of the last gateway, {}",
        words.front(), entry.priority));
  }
  return entry;
}

bool is_site_nid(const Nid& nid, const Site& site) {
  const auto network = std::ranges::find(site.nets, nid.net(), &Network::net);
  return network != site.nets.end() &&
         std::ranges::any_of(network->interfaces, [&](const Interface& entry) {
           return entry.nid && *entry.nid == nid;
         });
}

}  // namespace

std::vector<std::string_view> parse_interface_names(std::string_view list, SiteBuilder& builder) {
  std::vector<std::string_view> names = split(list, ",");
  for (std::string_view& name : names) name = strip_cpt_list(name, builder);
  return names;
}

std::optional<NidRange> parse_address_pattern(std::string_view text, SiteBuilder& builder) {
  if (auto range = NidRange::parse(std::format("{}@tcp", text))) return std::move(*range);
  builder.set_error(std::format(
      "invalid address range {:?}; use a pattern such as 192.0.2.[1-9] or 10.*.*.*", text));
  return std::nullopt;
}

void read_networks(std::string_view text, SiteBuilder& builder) {
  for (const std::string_view item : split(text, ",")) {
    std::string_view remaining = strip_cpt_list(item, builder);
    const bool has_list = remaining.contains('(');
    const auto net = builder.unwrap_result(Net::parse(trim(take_until(remaining, "("))));
    if (has_list && (remaining.size() < 2 || remaining.find(')') != remaining.size() - 1)) {
      builder.set_error(std::format(
          "invalid networks entry {:?}; use NET(INTERFACES), such as tcp(eth0,eth1)", item));
    }
    Network* const network = net ? builder.add_net(*net) : nullptr;
    if (network == nullptr) continue;
    const auto names = parse_interface_names(take_until(remaining, ")"), builder);
    if (names.empty()) builder.add_interface(*network, "");
    for (const std::string_view name : names) builder.add_interface(*network, name);
  }
}

void read_ip2nets(std::string_view text, SiteBuilder& builder) {
  bool any_matched = false;
  for (const std::vector<std::string_view>& words : split_entries(text)) {
    if (words.size() == 1) {
      builder.add_note(std::format("ip2nets rule {:?} has no address range", words.front()));
    }
    bool matched = false;
    for (const std::string_view word : std::span(words).subspan(1)) {
      const auto range = parse_address_pattern(word, builder);
      if (!range) return;
      matched |= std::ranges::any_of(builder.host.addresses, [&](const HostAddress& entry) {
        return !entry.is_loopback() && range->contains(entry.address);
      });
    }
    if (matched) read_networks(words.front(), builder);
    any_matched |= matched;
  }
  if (!any_matched) builder.set_error("no ip2nets rule matches an address of this host");
}

bool read_routes(std::string_view text, SiteBuilder& builder) {
  const auto is_local_net = [&](Net net) {
    return std::ranges::contains(builder.site.nets, net, &Network::net);
  };
  bool is_gateway = false;
  std::size_t skipped_count = 0;
  for (const std::vector<std::string_view>& words : split_entries(text)) {
    const RouteEntry entry = parse_route_entry(words, builder);
    if (entry.nets.empty() ||
        !builder.consume_nid_budget((entry.nets.size() - 1) * entry.gateways.size())) {
      break;
    }
    for (const Net net : entry.nets) {
      for (const Nid& gateway : entry.gateways) {
        const bool is_local_gateway = is_site_nid(gateway, builder.site);
        is_gateway |= is_local_gateway;
        if (is_local_gateway ||
            (net != gateway.net() && (is_local_net(net) || !is_local_net(gateway.net())))) {
          ++skipped_count;
        } else {
          builder.add_route({net, gateway, entry.hops, entry.priority});
        }
      }
    }
  }
  if (skipped_count > 0) {
    builder.add_note(
        std::format("{} of the routes are ignored, as in the kernel: the destination net is local, "
                    "or the gateway is this host or is not on a local net",
                    skipped_count));
  }
  return is_gateway;
}

}  // namespace ulnet::config
