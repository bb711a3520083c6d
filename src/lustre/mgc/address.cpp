#include <algorithm>
#include <ulnet/format.hpp>
#include <ulnet/fs/address.hpp>

#include "base/text.hpp"
#include "wire/nid_text.hpp"

namespace ulnet::fs {
namespace {

constexpr std::size_t max_name_bytes = 8;
constexpr std::size_t max_mgs_nids = 64;

bool is_name_character(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') ||
         (character >= '0' && character <= '9') || character == '-' || character == '_';
}

/// Distinguishes `fd00::1@tcp` from a list of host names such as `mgs1:mgs2@tcp` or `db1:db2`.
bool starts_with_ipv6_address(std::string_view list) {
  constexpr std::size_t max_group_digits = 4;
  const std::string_view address = list.substr(0, list.find_first_of(",@"));
  const std::string_view first_group = address.substr(0, address.find(':'));
  return std::ranges::count(address, ':') >= 2 && first_group.size() <= max_group_digits &&
         first_group.find_first_not_of("0123456789abcdefABCDEF") == std::string_view::npos;
}

/// An IPv6 address contains colons, so it must be followed by `@net`.
std::string_view get_first_nid(std::string_view list) {
  return list.substr(0,
                     list.find_first_of(",:", starts_with_ipv6_address(list) ? list.find('@') : 0));
}

Result<Address> parse_mount_source(std::string_view text, const wire::NidParser& parse_nid) {
  const std::size_t slash = text.find(":/");
  if (slash == std::string_view::npos) {
    return fail(Errc::invalid_argument,
                std::format("invalid file system address {:?}; expected NID:/name, such as "
                            "192.0.2.1@tcp:/scratch",
                            text));
  }
  Address address;
  const std::string_view path =
      text.substr(std::min(text.find_first_not_of('/', slash + 1), text.size()));
  address.fs_name = path.substr(0, path.find('/'));
  if (address.fs_name.empty() || address.fs_name.size() > max_name_bytes ||
      !std::ranges::all_of(address.fs_name, is_name_character)) {
    return fail(Errc::invalid_argument,
                std::format("invalid file system name {:?}; expected 1 to 8 letters, digits, "
                            "hyphens and underscores",
                            address.fs_name));
  }
  // Slashes at either end are dropped.
  const std::string_view subdirectory = path.substr(address.fs_name.size());
  if (const std::size_t start = subdirectory.find_first_not_of('/');
      start != std::string_view::npos) {
    address.subdirectory =
        subdirectory.substr(start, subdirectory.find_last_not_of('/') + 1 - start);
  }

  for (std::string_view list = text.substr(0, slash);;) {
    const std::string_view token = get_first_nid(list);
    const auto nid = parse_nid(token);
    if (!nid) return fail(nid.error());
    if (!std::ranges::contains(address.mgs_nids, *nid)) address.mgs_nids.push_back(*nid);
    if (address.mgs_nids.size() > max_mgs_nids) {
      return fail(Errc::invalid_argument,
                  std::format("the file system address has more than {} MGS NIDs", max_mgs_nids));
    }
    if (token.size() == list.size()) return address;
    list.remove_prefix(token.size() + 1);
  }
}

}  // namespace

Result<Address> Address::parse(std::string_view text) {
  return parse_mount_source(text, Nid::parse);
}

Result<Address> Address::resolve(std::string_view text, NidResolver& resolver) {
  return parse_mount_source(text, std::bind_front(&NidResolver::resolve_nid, &resolver));
}

std::string to_string(const Address& address) {
  return std::format("{}:/{}", base::join(address.mgs_nids, ":"), address.fs_name);
}

}  // namespace ulnet::fs
