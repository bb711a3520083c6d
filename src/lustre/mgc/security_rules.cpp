#include "lustre/mgc/security_rules.hpp"

#include <algorithm>
#include <cerrno>
#include <format>
#include <map>
#include <optional>
#include <tuple>
#include <ulnet/fs/error.hpp>
#include <vector>

#include "lustre/target/target_client.hpp"

namespace ulnet::lustre {
namespace {

constexpr std::string_view null_flavor = "null";

/// The keys are a scope, a net or none for `default`, and a direction, which may be empty.
using FlavorTable =
    std::map<std::tuple<std::string_view, std::optional<Net>, std::string_view>, std::string_view>;

FlavorTable make_flavor_table(std::span<const SecurityRule> rules) {
  constexpr std::string_view prefix = "srpc.flavor.";
  FlavorTable table;
  for (const SecurityRule& rule : rules) {
    const std::string_view assignment = rule.assignment;
    const std::size_t equals = assignment.find('=');
    if (!assignment.starts_with(prefix) || equals == std::string_view::npos) continue;
    const std::string_view selector = assignment.substr(prefix.size(), equals - prefix.size());
    const std::string_view net_name = selector.substr(0, selector.find('.'));
    const auto net = Net::parse(net_name);
    if (!net && net_name != "default") continue;
    // An empty flavor deletes the rule.
    table[{rule.scope, net ? std::optional(*net) : std::nullopt,
           selector.substr(std::min(net_name.size() + 1, selector.size()))}] =
        assignment.substr(equals + 1);
  }
  return table;
}

/// The most specific rule applies: first by scope, then by net, and then by direction.
std::string_view select_flavor(const FlavorTable& table, std::string_view fs_name,
                               const Target& target, Net net) {
  const std::string_view own_direction = target.kind == TargetKind::mdt ? "cli2mdt" : "cli2ost";
  for (const std::string_view scope : {target.get_name(), fs_name}) {
    for (const std::optional<Net> rule_net : {std::optional(net), std::optional<Net>()}) {
      for (const std::string_view direction : {own_direction, std::string_view()}) {
        const auto rule = table.find({scope, rule_net, direction});
        if (rule != table.end() && !rule->second.empty()) return rule->second;
      }
    }
  }
  return null_flavor;
}

std::string_view describe_flavor(std::string_view flavor) {
  if (flavor.starts_with("krb5")) return "Kerberos";
  return flavor.starts_with("sk") ? "shared keys" : "RPC security";
}

}  // namespace

Result<void> check_security_rules(std::span<const SecurityRule> rules, std::string_view fs_name,
                                  std::span<const Target> targets,
                                  const std::function<bool(Net)>& is_local_net) {
  if (rules.empty()) return {};
  const FlavorTable table = make_flavor_table(rules);
  const auto is_local = [&](const Nid& nid) { return is_local_net(nid.net()); };
  for (const Target& target : targets) {
    std::vector<Nid> nids = list_nids(target);
    if (std::ranges::any_of(nids, is_local)) std::erase_if(nids, std::not_fn(is_local));
    const auto get_flavor = [&](const Nid& nid) {
      return select_flavor(table, fs_name, target, nid.net());
    };
    if (!target.active || nids.empty() || std::ranges::contains(nids, null_flavor, get_flavor)) {
      continue;
    }
    const std::string_view flavor = get_flavor(nids.front());
    return fs::fail_with_errno(
        EACCES, std::format("{} requires {} (sptlrpc flavor {:?}), which ulnet does not support",
                            target.get_name(), describe_flavor(flavor), flavor));
  }
  return {};
}

}  // namespace ulnet::lustre
