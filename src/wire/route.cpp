#include <charconv>
#include <limits>
#include <ulnet/format.hpp>
#include <ulnet/route.hpp>

#include "wire/nid_text.hpp"

namespace ulnet {
namespace {

/// Removes and returns the part of `text` before `separator`, or all of `text` if there is none.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view token = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(token.size() + 1, text.size()));
  return token;
}

template <class Number>
Result<void> parse_option(std::string_view name, std::string_view text, Number min_value,
                          Number& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error == std::errc() && end == text.end() && value >= min_value) return {};
  return fail(Errc::invalid_argument, std::format("{} must be {} to {}, got {:?}", name, min_value,
                                                  std::numeric_limits<Number>::max(), text));
}

Result<void> parse_option(std::string_view option, Route& route) {
  const std::string_view name = take_until(option, '=');
  if (name == "hops") return parse_option<std::uint8_t>(name, option, 1, route.hops);
  if (name == "priority") return parse_option<std::uint32_t>(name, option, 0, route.priority);
  return fail(Errc::invalid_argument,
              std::format("unknown route option {:?}; expected hops=N or priority=N", name));
}

}  // namespace

Result<Route> Route::parse(std::string_view text) { return wire::parse_route(text, Nid::parse); }

Result<Route> wire::parse_route(std::string_view text, const NidParser& parse_nid) {
  if (!text.substr(0, text.find(',')).contains('=')) {
    return fail(
        Errc::invalid_argument,
        std::format("{:?} is not a route; expected NET=GATEWAY, such as o2ib=192.0.2.1@tcp,hops=1",
                    text));
  }
  const auto net = Net::parse(take_until(text, '='));
  if (!net) return fail(net.error());
  const auto gateway = parse_nid(take_until(text, ','));
  if (!gateway) return fail(gateway.error());

  Route route{.net = *net, .gateway = *gateway};
  while (!text.empty()) {
    if (auto result = parse_option(take_until(text, ','), route); !result) {
      return fail(result.error());
    }
  }
  return route;
}

std::string to_string(const Route& route) {
  std::string text = std::format("{}={}", route.net, route.gateway);
  if (route.hops != 0) text += std::format(",hops={}", route.hops);
  if (route.priority != 0) text += std::format(",priority={}", route.priority);
  return text;
}

}  // namespace ulnet
