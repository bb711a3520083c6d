#pragma once

#include "cli/callers/caller.hpp"
#include "daemon/daemon.hpp"
#include "daemon/listener.hpp"
#include "daemon/reply_writer.hpp"

namespace ulnet::cli {

/// The server side of the control socket. Runs each command on its connection's thread.
class ControlServer {
 public:
  /// Declares the commands that a caller may run.
  using DeclareCommands = void (*)(Flags program, Caller& caller);

  ControlServer(daemon::Socket listen_socket, daemon::Daemon& daemon,
                DeclareCommands declare_commands);

 private:
  /// Separate, so that other users cannot delay root.
  daemon::ReplySlots trusted_slots_{2};
  daemon::ReplySlots untrusted_slots_{2};
  daemon::Listener listener_;
};

}  // namespace ulnet::cli
