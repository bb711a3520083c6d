// Errors that several parts of the fabric report.
#pragma once

#include <format>
#include <ulnet/error.hpp>

namespace ulnet::fabric {

inline Error make_stopped_error() {
  return {.code = Errc::stopped, .message = "the node is stopping"};
}

inline Error make_cancelled_error() { return {.code = Errc::cancelled, .message = "cancelled"}; }

inline Error make_disconnected_client_error(Pid pid) {
  return {.code = Errc::connection_lost,
          .message = std::format("the client process with PID {:#x} is not connected, and it "
                                 "accepts no connections",
                                 pid)};
}

}  // namespace ulnet::fabric
