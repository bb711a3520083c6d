// Carries a copy's requests from the daemon to the user's process, over a stream socket, so that
// the daemon never touches a user's local files.
#pragma once

#include <memory>
#include <stop_token>

#include "copy/executor.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::copy {

/// For the daemon. It sends a whole batch before it reads the responses, and `stop` ends any wait.
std::unique_ptr<Executor> make_channel_executor(runtime::Descriptor socket, std::stop_token stop);

/// For the user's process. Passes each request to `executor` until the daemon closes `socket`.
void serve_channel(runtime::Descriptor socket, Executor& executor);

}  // namespace ulnet::copy
