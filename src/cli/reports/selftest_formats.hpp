// The output formats of `ulnet selftest`. `run` must have at least one outcome.
#pragma once

#include <string>

#include "probe/selftest_run.hpp"

namespace ulnet::cli {

/// Formats the results for a terminal. Errors are reported separately, by list_problems().
std::string to_text(const probe::SelftestRun& run);
std::string to_json(const probe::SelftestRun& run);
/// Returns a self-contained page without scripts.
std::string to_html(const probe::SelftestRun& run);

}  // namespace ulnet::cli
