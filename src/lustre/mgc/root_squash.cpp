#include "lustre/mgc/root_squash.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <optional>
#include <ranges>
#include <utility>

namespace ulnet::lustre {
namespace {

/// Like the kernel, accepts octal and hexadecimal too.
std::optional<std::uint32_t> parse_squash_id(const std::string& text) {
  char* end = nullptr;
  const auto id = std::strtoull(text.c_str(), &end, 0);
  if (text.empty() || *end != '\0' || !std::in_range<std::uint32_t>(id)) return std::nullopt;
  return static_cast<std::uint32_t>(id);
}

std::optional<RootSquash> parse_root_squash(const std::string& text) {
  const std::size_t separator = text.find(':');
  if (separator == std::string::npos) return std::nullopt;
  const auto uid = parse_squash_id(text.substr(0, separator));
  const auto gid = parse_squash_id(text.substr(separator + 1));
  if (!uid || !gid) return std::nullopt;
  return RootSquash{.uid = *uid, .gid = *gid};
}

/// Returns no range if any is invalid, which includes Lustre's `NONE` and `clear`.
std::vector<NidRange> parse_exempt_nids(std::string_view list) {
  std::vector<NidRange> ranges;
  for (const auto item : list | std::views::split(' ')) {
    if (item.empty()) continue;
    auto range = NidRange::parse(std::string_view(item));
    if (!range) return {};
    ranges.push_back(std::move(*range));
  }
  return ranges;
}

}  // namespace

void RootSquashSettings::apply_parameters(std::span<const std::string> parameters,
                                          std::string_view fs_name) {
  for (const std::string& parameter : parameters) {
    const std::size_t separator = parameter.find('=');
    if (separator == std::string::npos) continue;
    const std::string pattern = parameter.substr(0, separator);
    const std::string value = parameter.substr(separator + 1);
    const auto matches_name = [&](std::string_view name) {
      // A client's device name ends with the address of its superblock.
      const std::string path = std::format("llite.{}-ffff000000000000.{}", fs_name, name);
      return fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
    };
    if (matches_name("root_squash")) identity = parse_root_squash(value).value_or(identity);
    if (matches_name("nosquash_nids")) exempt_nids = parse_exempt_nids(value);
  }
}

bool RootSquashSettings::is_exempt(const Nid& nid) const {
  return std::ranges::any_of(exempt_nids,
                             [&nid](const NidRange& range) { return range.contains(nid); });
}

}  // namespace ulnet::lustre
