// Blocking socklnd connections, for checks that need control of the TCP socket.
#pragma once

#include <ulnet/config.hpp>
#include <ulnet/error.hpp>

#include "drivers/tcp/protocol.hpp"
#include "drivers/tcp/socket.hpp"
#include "lustre/status/deadline.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::probe {

struct TcpPath {
  Nid source;
  Nid peer;
  TcpConfig config;
};

/// Returns false if `deadline` expires or is stopped before poll() reports one of `events`.
bool wait_for_socket(const runtime::Descriptor& socket, short events,
                     const lustre::Deadline& deadline);

/// Connects to the peer of `path`, sends `hello`, and reads the peer's hello.
Result<runtime::Descriptor> open_probe_connection(const TcpPath& path, const tcp::Hello& hello,
                                                  const lustre::Deadline& deadline,
                                                  const tcp::SocketPreparer& prepare = {});

/// Returns true if the peer closes a connection on which nothing was sent. An acceptor does so only
/// for a source port that it refuses; it rejects a wrong NID after it has read the request.
Result<bool> is_source_port_refused(const TcpPath& path, const lustre::Deadline& deadline);

}  // namespace ulnet::probe
