// Scans text token by token. Recognition depends little on line breaks, so wrapped and joined lines
// need no reconstruction.
#pragma once

#include <cstdio>
#include <ulnet/error.hpp>

#include "triage/dump.hpp"

namespace ulnet::triage {

/// Reads `file` to its end, in bounded memory.
Result<Dump> scan_file(std::FILE* file);

}  // namespace ulnet::triage
