#pragma once

#include "config/document.hpp"
#include "triage/findings.hpp"

namespace ulnet::cli {

/// Long lists are truncated unless `list_all` is set.
config::Document findings_to_json(const triage::Dump& dump, const triage::Findings& findings,
                                  bool list_all);

}  // namespace ulnet::cli
