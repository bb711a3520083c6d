#include "config/module_parameter.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <format>
#include <ranges>
#include <ulnet/format.hpp>

namespace ulnet::config {
namespace {

using enum Section;
using std::int64_t;

constexpr int64_t max_seconds = int64_t{365} * 24 * 3600;
constexpr int64_t max_buffers = int64_t{1} << 24U;

void store_field(Duration& field, int64_t seconds) { field = std::chrono::seconds(seconds); }
template <class T>
void store_field(T& field, int64_t value) {
  field = static_cast<T>(value);
}

int64_t load_field(Duration field) {
  return std::chrono::ceil<std::chrono::seconds>(field).count();
}
template <class T>
int64_t load_field(T field) {
  return static_cast<int64_t>(field);
}

/// Accesses the Config field that the chain of member pointers `Path` selects.
template <auto... Path>
constexpr FieldAccessor field_at{
    .set = [](Config& config, int64_t value) { store_field((config.*....*Path), value); },
    .get = [](const Config& config) { return load_field((config.*....*Path)); }};

/// Accesses the node-wide credit count `Default`, and each net's `Override` of it.
template <auto Default, auto Override>
constexpr FieldAccessor credits_at{.set = field_at<Default>.set,
                                   .get = field_at<Default>.get,
                                   .set_for_net =
                                       [](Config& config, Net net, int64_t credits) {
                                         config.net_credits[net].*Override =
                                             static_cast<std::size_t>(credits);
                                       },
                                   .net_override = Override};

constexpr auto peer_credits = credits_at<&Config::peer_credits, &NetCredits::peer_credits>;
constexpr auto interface_credits =
    credits_at<&Config::interface_credits, &NetCredits::interface_credits>;

void set_queue_depth(O2ibConfig& config, int64_t credits) {
  store_field(config.queue_depth, std::clamp<int64_t>(credits, 8, 255));
  config.max_queue_depth = std::max(config.max_queue_depth, config.queue_depth);
}

/// In ko2iblnd, `peer_credits` is also the queue depth, which all o2ib nets of a ulnet node share.
constexpr FieldAccessor o2ib_peer_credits{
    .set =
        [](Config& config, int64_t credits) {
          peer_credits.set(config, credits);
          set_queue_depth(config.o2ib, credits);
        },
    .get = field_at<&Config::o2ib, &O2ibConfig::queue_depth>.get,
    .set_for_net =
        [](Config& config, Net net, int64_t credits) {
          peer_credits.set_for_net(config, net, credits);
          set_queue_depth(config.o2ib, credits);
        },
    .net_override = peer_credits.net_override};

constexpr FieldAccessor require_privileged_port{
    .set =
        [](Config& config, int64_t enabled) {
          config.o2ib.accept = enabled != 0 ? Accept::secure : Accept::all;
        },
    .get = [](const Config& config) { return load_field(config.o2ib.accept == Accept::secure); }};

constexpr auto router = &Config::router;
constexpr auto tcp = &Config::tcp;
constexpr auto o2ib = &Config::o2ib;
constexpr auto sender_credits = field_at<router, &RouterConfig::sender_credits>;

// Unsupported parameters are listed so that they can be converted to lnet.conf.
// clang-format off
constexpr auto parameter_table = std::to_array<ModuleParameter>({
    {"lnet", "accept", none, "", field_at<tcp, &TcpConfig::accept>, 0, 1},
    {"lnet", "accept_port", none, "", field_at<tcp, &TcpConfig::port>, 1, 65535},
    {"lnet", "live_router_check_interval", none, "", field_at<&Config::check_interval>, 1, max_seconds},
    {"lnet", "alive_router_check_interval", none, "", field_at<&Config::check_interval>, 1, max_seconds},
    {"lnet", "router_ping_timeout", none, "", field_at<&Config::check_timeout>, 1, max_seconds},
    {"lnet", "avoid_asym_router_failure", none, "", field_at<&Config::avoid_asym_router_failure>, 0, 1},
    {"lnet", "peer_buffer_credits", none, "", sender_credits, 1},

    {"lnet", "tiny_router_buffers", buffers, "tiny", field_at<router, &RouterConfig::tiny_buffers>, 1, max_buffers},
    {"lnet", "small_router_buffers", buffers, "small", field_at<router, &RouterConfig::small_buffers>, 1, max_buffers},
    {"lnet", "large_router_buffers", buffers, "large", field_at<router, &RouterConfig::large_buffers>, 1, max_buffers},

    {"lnet", "lnet_numa_range", global, "numa_range"},
    {"lnet", "lnet_interfaces_max", global, "max_interfaces"},
    {"lnet", "lnet_peer_discovery_disabled", global, "discovery", field_at<&Config::discovery>, 0, 1},
    {"lnet", "lnet_drop_asym_route", global, "drop_asym_route", field_at<&Config::drop_asym_route>, 0, 1},
    {"lnet", "lnet_retry_count", global, "retry_count"},
    {"lnet", "lnet_transaction_timeout", global, "transaction_timeout", field_at<&Config::timeout>, 1, max_seconds},
    {"lnet", "lnet_health_sensitivity", global, "health_sensitivity"},
    {"lnet", "lnet_recovery_interval", global, "recovery_interval"},
    {"lnet", "router_sensitivity_percentage", global, "router_sensitivity"},
    {"lnet", "lnet_response_tracking", global, "response_tracking"},
    {"lnet", "lnet_recovery_limit", global, "recovery_limit"},
    {"lnet", "lnet_max_recovery_ping_interval", global, "max_recovery_ping_interval"},

    {"ksocklnd", "peer_timeout", tunables, "peer_timeout"},
    {"ksocklnd", "peer_credits", tunables, "peer_credits", peer_credits, 1},
    {"ksocklnd", "peer_buffer_credits", tunables, "peer_buffer_credits", sender_credits, 1},
    {"ksocklnd", "credits", tunables, "credits", interface_credits, 1},
    {"ksocklnd", "conns_per_peer", lnd_tunables, "conns_per_peer", field_at<tcp, &TcpConfig::connections_per_peer>, 1, 127},
    {"ksocklnd", "sock_timeout", lnd_tunables, "timeout", field_at<tcp, &TcpConfig::timeout>, 1, max_seconds},
    {"ksocklnd", "tos", lnd_tunables, "tos"},
    {"ksocklnd", "keepalive", none, "", field_at<tcp, &TcpConfig::keepalive>, 1, max_seconds},

    {"ko2iblnd", "peer_timeout", tunables, "peer_timeout"},
    {"ko2iblnd", "peer_credits", tunables, "peer_credits", o2ib_peer_credits, 1},
    {"ko2iblnd", "peer_buffer_credits", tunables, "peer_buffer_credits", sender_credits, 1},
    {"ko2iblnd", "credits", tunables, "credits", interface_credits, 1},
    {"ko2iblnd", "peer_credits_hiw", lnd_tunables, "peercredits_hiw"},
    {"ko2iblnd", "map_on_demand", lnd_tunables, "map_on_demand"},
    {"ko2iblnd", "concurrent_sends", lnd_tunables, "concurrent_sends"},
    {"ko2iblnd", "fmr_pool_size", lnd_tunables, "fmr_pool_size"},
    {"ko2iblnd", "fmr_flush_trigger", lnd_tunables, "fmr_flush_trigger"},
    {"ko2iblnd", "fmr_cache", lnd_tunables, "fmr_cache"},
    {"ko2iblnd", "ntx", lnd_tunables, "ntx"},
    {"ko2iblnd", "conns_per_peer", lnd_tunables, "conns_per_peer", field_at<o2ib, &O2ibConfig::connections_per_peer>, 1, 127},
    {"ko2iblnd", "timeout", lnd_tunables, "timeout", field_at<o2ib, &O2ibConfig::timeout>, 1, max_seconds},
    {"ko2iblnd", "tos", lnd_tunables, "tos"},
    {"ko2iblnd", "service", none, "", field_at<o2ib, &O2ibConfig::port>, 1, 65535},
    {"ko2iblnd", "keepalive", none, "", field_at<o2ib, &O2ibConfig::keepalive>, 1, max_seconds},
    {"ko2iblnd", "require_privileged_port", none, "", require_privileged_port, 0, 1},
});
// clang-format on

template <class Predicate>
const ModuleParameter* find_matching_parameter(Predicate predicate) {
  const auto* const match = std::ranges::find_if(parameter_table, predicate);
  return match == parameter_table.end() ? nullptr : match;
}

}  // namespace

std::span<const ModuleParameter> get_module_parameters() { return parameter_table; }

const ModuleParameter* find_parameter(std::string_view module, std::string_view name) {
  return find_matching_parameter([&](const ModuleParameter& parameter) {
    return parameter.module == module && parameter.name == name;
  });
}

const ModuleParameter* find_key(Section section, std::string_view key, NetType type) {
  if (key == "max_intf") key = "max_interfaces";
  return find_matching_parameter([&](const ModuleParameter& parameter) {
    return parameter.section == section && parameter.key == key &&
           (!parameter.is_per_net() || parameter.module == get_driver_module(type));
  });
}

std::string_view get_driver_module(NetType type) {
  if (type == NetType::tcp) return "ksocklnd";
  return type == NetType::o2ib ? "ko2iblnd" : "";
}

int64_t ModuleParameter::get_value(const Config& config, Net net) const {
  const auto entry = config.net_credits.find(net);
  if (has_net_override() && entry != config.net_credits.end()) {
    if (const auto credits = entry->second.*field.net_override) return load_field(*credits);
  }
  return field.get(config);
}

std::optional<std::string> describe_difference(const ModuleParameter& parameter,
                                               const Config& actual, const Config& requested) {
  if (!parameter.is_supported()) return std::nullopt;
  const auto compare_on = [&](Net net, std::string_view scope) -> std::optional<std::string> {
    const int64_t actual_value = parameter.get_value(actual, net);
    const int64_t requested_value = parameter.get_value(requested, net);
    if (actual_value == requested_value) return std::nullopt;
    return std::format("{} {}{} is {}, but {} is requested", parameter.module, parameter.name,
                       scope, actual_value, requested_value);
  };
  if (!parameter.has_net_override()) return compare_on({}, "");
  for (const Net net : std::views::keys(requested.net_credits)) {
    if (get_driver_module(net.type) != parameter.module) continue;
    if (auto difference = compare_on(net, std::format(" on net {}", net))) return difference;
  }
  return std::nullopt;
}

Result<int64_t> ModuleParameter::parse_value(std::string_view text) const {
  if (name == "accept") {
    if (text == "secure") return static_cast<int64_t>(Accept::secure);
    if (text == "all") return static_cast<int64_t>(Accept::all);
    return fail(Errc::invalid_argument,
                std::format("accept must be secure or all, got {:?}", text));
  }
  // From Lustre 2.16, an export has this parameter as a Boolean.
  if (name == "map_on_demand") {
    if (const auto flag = parse_integer(key, text, 0, 1)) return flag;
  }
  if (min_value == 1 && (text == "0" || text == "-1")) return 0;
  return parse_integer(key.empty() ? name : key, text, min_value, max_value);
}

Result<int64_t> parse_integer(std::string_view name, std::string_view text, int64_t min_value,
                              int64_t max_value) {
  constexpr auto true_words = std::to_array<std::string_view>({"true", "yes", "on", "y"});
  constexpr auto false_words = std::to_array<std::string_view>({"false", "no", "off", "n"});
  std::string word(text.substr(0, 64));
  for (char& character : word) character = static_cast<char>(std::tolower(character));
  if (max_value == 1 && std::ranges::contains(true_words, word)) return 1;
  if (max_value == 1 && std::ranges::contains(false_words, word)) return 0;

  const bool is_hexadecimal = word.starts_with("0x");
  const std::string_view digits = text.substr(is_hexadecimal ? 2 : 0);
  int64_t value = 0;
  const auto [end, error] =
      std::from_chars(digits.begin(), digits.end(), value, is_hexadecimal ? 16 : 10);
  if (error == std::errc{} && end == digits.end() && min_value <= value && value <= max_value) {
    return value;
  }
  return fail(Errc::invalid_argument, std::format("{} must be an integer from {} to {}, got {:?}",
                                                  name, min_value, max_value, text));
}

}  // namespace ulnet::config
