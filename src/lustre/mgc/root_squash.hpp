// Root squash, from the parameters `llite.root_squash` and `llite.nosquash_nids`.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <ulnet/nid_range.hpp>
#include <vector>

namespace ulnet::lustre {

/// The identity that replaces root's in permission checks. A uid of 0 disables root squash.
struct RootSquash {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
};

struct RootSquashSettings {
  /// `parameters` is a result of ConfigLog::get_parameters(). An invalid `root_squash` is ignored,
  /// and an invalid `nosquash_nids` exempts no NID.
  void apply_parameters(std::span<const std::string> parameters, std::string_view fs_name);
  [[nodiscard]] bool is_exempt(const Nid& nid) const;

  RootSquash identity;
  std::vector<NidRange> exempt_nids;
};

}  // namespace ulnet::lustre
