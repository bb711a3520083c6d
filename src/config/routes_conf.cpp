// Parses lnet_routes.conf, whose lines have the form `NET: { gateway: NID, hop: N, priority: N }`.

#include <algorithm>

#include "base/text.hpp"
#include "config/readers.hpp"
#include "config/text.hpp"

namespace ulnet::config {
namespace {

struct RouteField {
  std::string_view key;
  std::vector<std::string_view> values{};
};

/// An IPv6 address also has colons, but more than one.
bool starts_with_key(std::string_view word) {
  const std::string_view key = word.substr(0, word.find(':'));
  return key == "gateway" || key == "hop" || key == "priority" ||
         (!key.empty() && !word.contains('@') && std::ranges::count(word, ':') == 1);
}

/// As in Lustre's script, white space and commas are equivalent separators.
std::vector<RouteField> split_fields(std::string_view text) {
  std::vector<RouteField> fields;
  for (std::string_view word : split(text, ", \t")) {
    if (fields.empty() || starts_with_key(word)) {
      fields.push_back({.key = take_until(word, ":")});
    } else if (word.starts_with(':') && !word.starts_with("::")) {
      word.remove_prefix(1);
    }
    if (!word.empty()) fields.back().values.push_back(word);
  }
  return fields;
}

void read_route_line(std::string_view line, SiteBuilder& builder) {
  const auto net = builder.unwrap_result(Net::parse(trim(take_until(line, ":"))));
  std::string unquoted(line);
  std::erase_if(unquoted, [](char character) { return character == '"' || character == '\''; });
  line = trim(unquoted);
  if (!net || !line.starts_with('{') || !line.ends_with('}')) {
    return builder.set_error("invalid route; expected NET: { gateway: NID, hop: N, priority: N }");
  }
  std::vector<Nid> gateways;
  std::optional<std::int64_t> hops;
  std::optional<std::int64_t> priority;
  for (const auto& [key, values] : split_fields(line.substr(1, line.size() - 2))) {
    const std::string value = base::join(values, " ");
    if (key == "gateway") {
      gateways.append_range(builder.expand_nids(value));
    } else if (key == "hop") {
      hops = value == "-1" ? 0 : builder.unwrap_result(parse_integer(key, value, 1, 255));
    } else if (key == "priority") {
      priority = builder.unwrap_result(parse_integer(key, value, 0, UINT32_MAX));
    } else {
      builder.add_unused_setting(key);
    }
  }
  if (gateways.empty()) {
    builder.set_error(std::format("the route to net {} has no gateway", to_string(*net)));
  }
  // Lustre's script passes these values to lctl, which accepts a priority only after a hop count.
  if (priority && !hops) hops = 1;
  for (const Nid& gateway : gateways) {
    builder.add_route({.net = *net,
                       .gateway = gateway,
                       .hops = static_cast<std::uint8_t>(hops.value_or(0)),
                       .priority = static_cast<std::uint32_t>(priority.value_or(0))});
  }
}

}  // namespace

bool is_routes_line(std::string_view line) {
  return Net::parse(trim(take_until(line, ":"))).has_value();
}

void read_routes_conf(std::string_view text, SiteBuilder& builder) {
  for (builder.location.line = 1; !text.empty() && !builder.has_error(); ++builder.location.line) {
    const std::string_view line = strip_comment(take_until(text, "\n"));
    if (!line.empty()) read_route_line(line, builder);
  }
}

}  // namespace ulnet::config
