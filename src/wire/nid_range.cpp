#include <algorithm>
#include <ulnet/format.hpp>
#include <ulnet/nid_range.hpp>
#include <unordered_set>

#include "wire/nid_text.hpp"

namespace ulnet {
namespace {

using Stride = NidRange::Stride;
using Field = NidRange::Field;
using Fields = std::vector<Field>;

std::uint32_t get_address_byte(const Nid& nid, std::size_t index) {
  return (nid.address()[index / 4] >> (24 - (8 * (index % 4)))) & 0xffU;
}

/// Parses `n`, `low-high` or `low-high/step`.
std::optional<Stride> parse_stride(std::string_view text, std::uint32_t max_value) {
  const auto range_and_step = wire::split(text, "/");
  const auto bounds = wire::split(range_and_step.front(), "-");
  if (range_and_step.size() > bounds.size() || bounds.size() > 2) return std::nullopt;
  const auto first = wire::parse_number(bounds.front(), max_value);
  const auto last = wire::parse_number(bounds.back(), max_value);
  const auto step =
      range_and_step.size() == 1 ? 1 : wire::parse_number(range_and_step.back(), max_value);
  if (!first || !last || !step || *first > *last || *step == 0) return std::nullopt;
  return Stride{.first = *first, .last = *last, .step = *step};
}

/// Parses `n`, `*` or `[STRIDE,...]`.
std::optional<Field> parse_field(std::string_view text, std::uint32_t max_value) {
  if (text == "*") return Field{{.first = 0, .last = max_value}};
  if (const auto number = wire::parse_number(text, max_value)) {
    return Field{{.first = *number, .last = *number}};
  }
  if (!text.starts_with('[') || !text.ends_with(']')) return std::nullopt;
  Field field;
  for (std::string_view item : wire::split(text.substr(1, text.size() - 2), ",")) {
    item.remove_prefix(std::min(item.find_first_not_of(' '), item.size()));
    const auto stride = parse_stride(item.substr(0, item.find_last_not_of(' ') + 1), max_value);
    if (!stride) return std::nullopt;
    field.push_back(*stride);
  }
  return field;
}

/// Parses an IP address with an optional prefix length into one range per address byte.
std::optional<Fields> parse_prefix(std::string_view text, Net net) {
  const auto parts = wire::split(text, "/");
  const auto nid = Nid::parse(std::format("{}@{}", parts.front(), net));
  if (!nid || parts.size() > 2) return std::nullopt;
  const auto address_bits = static_cast<std::uint32_t>(8 * nid->address_bytes());
  const auto prefix_length =
      parts.size() == 1 ? address_bits : wire::parse_number(parts.back(), address_bits);
  if (!prefix_length) return std::nullopt;

  Fields fields;
  for (std::uint32_t bit = 0; bit < address_bits; bit += 8) {
    const std::uint32_t host_mask =
        0xffU >> std::min(*prefix_length - std::min(*prefix_length, bit), 8U);
    const std::uint32_t byte = get_address_byte(*nid, bit / 8);
    fields.push_back({{.first = byte & ~host_mask, .last = byte | host_mask}});
  }
  return fields;
}

std::optional<Fields> parse_fields(std::string_view text, Net net) {
  if (text == "*") return Fields{};
  const bool uses_ip = wire::uses_ip_addresses(net.type);
  if (uses_ip && text.find_first_of("[*") == std::string_view::npos) return parse_prefix(text, net);

  const std::uint32_t max_number = net.type == NetType::lo ? 0 : ~0U;
  Fields fields;
  for (const std::string_view part : wire::split(text, ".")) {
    auto field = parse_field(part, uses_ip ? 0xff : max_number);
    if (!field) return std::nullopt;
    fields.push_back(std::move(*field));
  }
  if (fields.size() != (uses_ip ? 4U : 1U)) return std::nullopt;
  return fields;
}

std::uint64_t count_values(const Field& field) {
  std::uint64_t total = 0;
  for (const Stride& stride : field) total += ((stride.last - stride.first) / stride.step) + 1ULL;
  return total;
}

std::unexpected<Error> make_limit_error(std::size_t limit) {
  return fail(Errc::invalid_argument,
              std::format("the NID expression expands to more than {} NIDs", limit));
}

Result<std::vector<Nid>> expand_list_item(std::string_view item, std::size_t limit,
                                          const wire::NidParser& parse_nid) {
  if (wire::has_host_name(item)) {
    return parse_nid(item).transform([](const Nid& nid) { return std::vector{nid}; });
  }
  return NidRange::parse(item).and_then([&](const NidRange& range) { return range.expand(limit); });
}

}  // namespace

Result<NidRange> NidRange::parse(std::string_view text) {
  const auto parts = wire::split_nid(text);
  if (!parts) return fail(parts.error());
  auto fields = parse_fields(parts->address, parts->net);
  if (!fields) {
    return fail(Errc::invalid_argument,
                std::format("{:?} is not a NID or a range; expected a value such as "
                            "192.0.2.7@tcp or 192.0.2.[1-9]@tcp",
                            text));
  }
  NidRange range;
  range.net_ = parts->net;
  range.fields_ = std::move(*fields);
  return range;
}

bool NidRange::contains(const Nid& nid) const {
  if (nid.net() != net_) return false;
  if (fields_.empty()) return true;
  if (nid.address_bytes() != std::max<std::size_t>(fields_.size(), 4)) return false;
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    const std::uint32_t value =
        fields_.size() == 1 ? nid.address()[0] : get_address_byte(nid, index);
    const auto contains_value = [value](const Stride& stride) {
      return stride.first <= value && value <= stride.last &&
             (value - stride.first) % stride.step == 0;
    };
    if (std::ranges::none_of(fields_[index], contains_value)) return false;
  }
  return true;
}

Result<std::vector<Nid>> NidRange::expand(std::size_t limit) const {
  if (fields_.empty()) return make_limit_error(limit);
  std::uint64_t total = 1;
  for (const Field& field : fields_) {
    if (count_values(field) > limit / total) return make_limit_error(limit);
    total *= count_values(field);
  }

  std::vector<Nid> nids{Nid(net_, {}, std::max<std::size_t>(fields_.size(), 4))};
  for (std::size_t index = 0; index < fields_.size(); ++index) {
    std::vector<Nid> extended;
    for (const Nid& prefix : nids) {
      for (const Stride& stride : fields_[index]) {
        for (std::uint64_t value = stride.first; value <= stride.last; value += stride.step) {
          Nid::Address address = prefix.address();
          address[index / 4] = (address[index / 4] << 8U) | static_cast<std::uint32_t>(value);
          extended.emplace_back(net_, address, prefix.address_bytes());
        }
      }
    }
    nids = std::move(extended);
  }
  return nids;
}

Result<std::vector<Nid>> parse_nids(std::string_view list, std::size_t limit) {
  return wire::parse_nid_list(list, limit, Nid::parse);
}

Result<std::vector<Nid>> wire::parse_nid_list(std::string_view list, std::size_t limit,
                                              const NidParser& parse_nid) {
  std::vector<Nid> nids;
  std::unordered_set<Nid> unique_nids;
  for (const std::string_view item : wire::split(list, ", \t\r\n")) {
    if (item.empty()) continue;
    const auto expanded = expand_list_item(item, limit, parse_nid);
    if (!expanded) return fail(expanded.error());
    for (const Nid& nid : *expanded) {
      if (unique_nids.insert(nid).second) nids.push_back(nid);
    }
    if (nids.size() > limit) return make_limit_error(limit);
  }
  if (nids.empty()) return fail(Errc::invalid_argument, "the list contains no NID");
  return nids;
}

}  // namespace ulnet
