// The JSON output of `ulnet fs`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lustre/status/target_query.hpp"

namespace ulnet::cli {

/// `reports` is the result of lustre::query_targets(), whose first element describes the MGS.
std::string format_fs_json(std::string_view fs_name, lustre::QueryType query_type,
                           const Result<std::vector<lustre::TargetReport>>& reports);

}  // namespace ulnet::cli
