// Formats target reports in the layouts of `lfs df` and `lfs check`.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "lustre/status/target_query.hpp"

namespace ulnet::cli {

struct DfStyle {
  bool human_readable = false;
  bool inodes = false;
};

/// Returns one letter for each statfs state flag that is set in `usage`, as `lfs df` does.
std::string format_state_flags(const lustre::Statfs& usage);

std::string format_targets(std::span<const lustre::TargetReport> reports);
std::string format_df(std::span<const lustre::TargetReport> reports, std::string_view mounted_on,
                      DfStyle style);
std::string format_check(std::span<const lustre::TargetReport> reports);

}  // namespace ulnet::cli
