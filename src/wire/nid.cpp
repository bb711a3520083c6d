#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <ostream>
#include <ulnet/format.hpp>
#include <ulnet/nid.hpp>
#include <utility>

#include "wire/nid_text.hpp"

namespace ulnet {
namespace {

struct NetTypeInfo {
  NetType type;
  std::string_view name;
  bool uses_ip;
};

constexpr std::array<NetTypeInfo, 9> net_types{{
    {.type = NetType::tcp, .name = "tcp", .uses_ip = true},
    {.type = NetType::o2ib, .name = "o2ib", .uses_ip = true},
    {.type = NetType::lo, .name = "lo", .uses_ip = false},
    {.type = NetType::gni, .name = "gni", .uses_ip = false},
    {.type = NetType::gip, .name = "gip", .uses_ip = true},
    {.type = NetType::ptlf, .name = "ptlf", .uses_ip = false},
    {.type = NetType::kfi, .name = "kfi", .uses_ip = false},
    {.type = NetType::efa, .name = "efa", .uses_ip = true},
    {.type = NetType::bxi3f, .name = "bxi3f", .uses_ip = false},
}};

const NetTypeInfo* find_net_type(NetType type) {
  const auto* entry = std::ranges::find(net_types, type, &NetTypeInfo::type);
  return entry == net_types.end() ? nullptr : entry;
}

std::optional<Nid> parse_ip(Net net, const std::string& text) {
  const bool is_ipv6 = text.contains(':');
  Nid::Address address{};
  if (inet_pton(is_ipv6 ? AF_INET6 : AF_INET, text.c_str(), address.data()) != 1) {
    return std::nullopt;
  }
  for (std::uint32_t& word : address) word = ntohl(word);
  return Nid(net, address, is_ipv6 ? 16 : 4);
}

bool is_letter(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z');
}

/// As in Lustre, a name begins with a letter, so getaddrinfo() never reads it as an abbreviated
/// address. A numeric last label also indicates a mistyped address.
bool is_host_name(std::string_view text) {
  constexpr std::size_t max_host_name_bytes = 253;
  if (text.empty() || !is_letter(text.front()) || text.contains("..")) return false;
  if (text.ends_with('.')) text.remove_suffix(1);
  const auto is_allowed = [](char character) {
    return is_letter(character) || std::string_view("0123456789-_.").contains(character);
  };
  return text.size() <= max_host_name_bytes && std::ranges::all_of(text, is_allowed) &&
         std::ranges::any_of(text.substr(text.rfind('.') + 1), is_letter);
}

}  // namespace

bool wire::uses_ip_addresses(NetType type) {
  const NetTypeInfo* info = find_net_type(type);
  return info != nullptr && info->uses_ip;
}

std::optional<std::uint32_t> wire::parse_number(std::string_view text, std::uint32_t max_value) {
  const bool is_hexadecimal = text.starts_with("0x") || text.starts_with("0X");
  if (is_hexadecimal) text.remove_prefix(2);
  std::uint32_t value = 0;
  const auto [end, error] =
      std::from_chars(text.begin(), text.end(), value, is_hexadecimal ? 16 : 10);
  if (error != std::errc{} || end != text.end() || value > max_value) return std::nullopt;
  return value;
}

std::vector<std::string_view> wire::split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  std::size_t start = 0;
  bool in_brackets = false;
  for (std::size_t index = 0; index < text.size(); ++index) {
    if (text[index] == '[' || text[index] == ']') in_brackets = text[index] == '[';
    if (in_brackets || !separators.contains(text[index])) continue;
    parts.push_back(text.substr(start, index - start));
    start = index + 1;
  }
  parts.push_back(text.substr(start));
  return parts;
}

Result<wire::NidText> wire::split_nid(std::string_view text) {
  const std::size_t index = text.find('@');
  if (index == std::string_view::npos) {
    return NidText{.address = text, .net = {.type = NetType::tcp}};
  }
  return Net::parse(text.substr(index + 1)).transform([&](Net net) {
    return NidText{.address = text.substr(0, index), .net = net};
  });
}

bool wire::has_host_name(std::string_view text) {
  if (!is_host_name(text.substr(0, text.find('@')))) return false;
  const auto parts = split_nid(text);
  return parts && uses_ip_addresses(parts->net.type);
}

Result<Net> Net::parse(std::string_view text) {
  for (const NetTypeInfo& info : net_types) {
    if (!text.starts_with(info.name)) continue;
    const std::string_view digits = text.substr(info.name.size());
    const auto number = digits.empty() ? 0 : wire::parse_number(digits, 0xffff);
    if (number && (info.type != NetType::lo || digits.empty())) {
      return Net{.type = info.type, .number = static_cast<std::uint16_t>(*number)};
    }
  }
  return fail(Errc::invalid_argument,
              std::format("{:?} is not a net; expected a value such as tcp, tcp1 or o2ib", text));
}

Result<Nid> Nid::parse(std::string_view text) {
  const auto parts = wire::split_nid(text);
  if (!parts) return fail(parts.error());
  const auto [address, net] = *parts;

  const bool uses_ip = wire::uses_ip_addresses(net.type);
  if (uses_ip && !address.contains('\0')) {
    if (const auto nid = parse_ip(net, std::string(address))) return *nid;
  } else if (const auto number = wire::parse_number(address, net.type == NetType::lo ? 0 : ~0U)) {
    return Nid(net, *number);
  }
  return fail(Errc::invalid_argument,
              std::format("{:?} is not a NID; expected a value such as {}@{}{}", text,
                          uses_ip ? "192.0.2.7" : "0", net,
                          wire::has_host_name(text) ? " (resolve_nid() accepts a host name)" : ""));
}

std::string to_string(Net net) {
  const NetTypeInfo* info = find_net_type(net.type);
  if (info == nullptr) return std::format("<{}:{}>", std::to_underlying(net.type), net.number);
  return net.number == 0 ? std::string(info->name) : std::format("{}{}", info->name, net.number);
}

std::string address_to_string(const Nid& nid) {
  const NetTypeInfo* info = find_net_type(nid.net().type);
  if (info != nullptr && info->uses_ip && (nid.address_bytes() == 4 || nid.address_bytes() == 16)) {
    Nid::Address address = nid.address();
    for (std::uint32_t& word : address) word = htonl(word);
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(nid.is_large() ? AF_INET6 : AF_INET, address.data(), text.data(), text.size());
  }
  if (nid.is_large()) {
    const auto words = nid.address();
    return std::format("{:08x}{:08x}{:08x}{:08x}", words[0], words[1], words[2], words[3]);
  }
  return info != nullptr ? std::to_string(nid.address()[0]) : std::format("{:x}", nid.address()[0]);
}

std::string to_string(const Nid& nid) {
  return nid.is_any() ? "<?>" : std::format("{}@{}", address_to_string(nid), nid.net());
}

std::string to_string(const ProcessId& process) {
  constexpr Pid user_flag = 0x80000000;
  if (process.pid == any_pid) return std::format("LNET_PID_ANY-{}", process.nid);
  return std::format("{}{}-{}", (process.pid & user_flag) != 0 ? "U" : "", process.pid & ~user_flag,
                     process.nid);
}

std::ostream& operator<<(std::ostream& out, const Nid& nid) { return out << to_string(nid); }

}  // namespace ulnet
