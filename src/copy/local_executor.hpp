// Performs a copy's requests on local files, with the identity and umask of this process.
#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "copy/executor.hpp"

namespace ulnet::copy {

/// `stop` interrupts the waits for a device or a FIFO. The destructor discards uncommitted files.
std::unique_ptr<Executor> make_local_executor(std::string operand, const Policy& policy,
                                              std::stop_token stop);

}  // namespace ulnet::copy
