#pragma once

#include <sys/auxv.h>
#include <unistd.h>

#include <ulnet/error.hpp>

namespace ulnet::daemon {

/// Fails if the process has privilege that the user who started it lacks. A router would forward
/// that user's own messages, with any uid in them, from a privileged port.
inline Result<void> check_routing_privilege() {
  if (getauxval(AT_SECURE) == 0 || getuid() == 0) return {};
  return fail(Errc::refused,
              "routing is refused, because an ordinary user started this program and its file has "
              "capabilities; start it as root, or with the systemd unit");
}

}  // namespace ulnet::daemon
