// Extracts the line prefixes that loggers and mail clients add, also from lines that were joined.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "triage/dump.hpp"

namespace ulnet::triage {

struct LinePrefix {
  /// The position in the text at which the prefix ends.
  std::size_t end = 0;
  Timestamp timestamp;
  std::string host;
  /// The CPU or thread that printed the line, with CONFIG_PRINTK_CALLER.
  std::string caller;
};

/// Overwrites the prefixes in `text` from `start` with spaces, and appends their values to
/// `prefixes`.
void extract_prefixes(std::string& text, std::size_t start, std::vector<LinePrefix>& prefixes);

}  // namespace ulnet::triage
