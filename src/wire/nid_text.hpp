// Parsing helpers shared by NIDs, NID ranges and routes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/route.hpp>
#include <vector>

namespace ulnet::wire {

struct NidText {
  std::string_view address;
  Net net;
};

/// Splits `text` at the `@`. The net defaults to `tcp`.
Result<NidText> split_nid(std::string_view text);

/// Returns true if `text` is a NID on an IP net whose address has the syntax of a host name.
bool has_host_name(std::string_view text);

/// Nid::parse(), or a function that also resolves host names.
using NidParser = std::function<Result<Nid>(std::string_view)>;

// The implementations of parse_nids() and Route::parse(). Host names are passed to `parse_nid`.
Result<std::vector<Nid>> parse_nid_list(std::string_view list, std::size_t limit,
                                        const NidParser& parse_nid);
Result<Route> parse_route(std::string_view text, const NidParser& parse_nid);

/// Returns true if addresses of net type `type` are IP addresses, false if they are single numbers.
bool uses_ip_addresses(NetType type);

/// Parses a decimal or `0x`-prefixed hexadecimal number of at most `max_value`.
std::optional<std::uint32_t> parse_number(std::string_view text, std::uint32_t max_value);

/// Splits `text` at each character of `separators` that is outside square brackets.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

}  // namespace ulnet::wire
