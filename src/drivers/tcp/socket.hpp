// Socket operations that follow LNet's conventions. All sockets are non-blocking.
#pragma once

#include <cstdint>
#include <functional>
#include <ulnet/config.hpp>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>

#include "runtime/descriptor.hpp"

namespace ulnet::tcp {

/// By default, kernel LNet accepts connections only from privileged source ports.
constexpr bool is_privileged(std::uint16_t port) { return port < 1024; }

/// Fails if no interface of this host has the NID's address.
Result<void> check_address(const Nid& local_nid);

Result<runtime::Descriptor> open_listener(const Nid& local_nid, std::uint16_t port);

/// Returns true if a socket listens on `port` of the NID's address, or if this process lacks the
/// privilege to find out.
bool may_have_listener(const Nid& local_nid, std::uint16_t port);

using SocketPreparer = std::function<void(const runtime::Descriptor&)>;

struct ConnectAttempt {
  runtime::Descriptor socket;
  bool privileged = false;
};

/// Starts a connect from a privileged source port. Uses an ephemeral port if this process lacks the
/// privilege, or if no privileged port is free and `config.accept` is `all`. Calls `prepare`, if
/// set, on each socket before it connects.
Result<ConnectAttempt> start_connect_attempt(const ProcessId& source, const Nid& peer,
                                             const TcpConfig& config,
                                             const SocketPreparer& prepare = {});

/// Converts an errno value from connect() to an Error that includes a remedy.
Error make_connect_error(int error_number, const Nid& peer, std::uint16_t port);

/// Sets TCP_NODELAY.
void disable_nagle(const runtime::Descriptor& socket);
/// Sets SO_REUSEPORT, so that this connection and its TIME_WAIT state do not prevent kernel LNet
/// from binding the port.
void enable_port_reuse(const runtime::Descriptor& connection);
/// Lets the source port of an established connection be reused for the same peer as soon as the
/// connection is closed.
void avoid_time_wait(const runtime::Descriptor& connection);
/// Makes close() discard unsent output, which might otherwise be delivered minutes later.
void enable_abortive_close(const runtime::Descriptor& socket);

/// The state of a socket's output, from TCP_INFO.
struct SendStatus {
  /// Some output is unsent or unacknowledged.
  bool outstanding = false;
  /// The peer has not acknowledged the latest segment or window probes. A peer whose receive window
  /// is merely closed does acknowledge them.
  bool ack_overdue = false;
  Duration time_since_ack{};
};
SendStatus get_send_status(const runtime::Descriptor& socket);

}  // namespace ulnet::tcp
