// Errors are values: a function that can fail returns Result<T>. Only allocation failure throws.
#pragma once

#include <cstdint>
#include <expected>
#include <iosfwd>
#include <string>
#include <ulnet/nid.hpp>
#include <utility>

namespace ulnet {

enum class Errc : std::uint8_t {
  // Errors of the call.
  invalid_argument,
  busy,  ///< A queue is full. Retry after an operation has completed.
  cancelled,
  stopped,  ///< The node is shutting down. Do not retry.

  // Errors of the local host.
  nid_in_use,
  system,  ///< A system call or a device operation failed.
  no_route,

  // Connection errors.
  unreachable,          ///< The peer's host cannot be reached.
  no_listener,          ///< The host is reachable, but nothing listens on the port.
  source_port_refused,  ///< The peer requires a privileged source port, and none could be bound.
  wrong_nid,            ///< The listener does not own the requested NID.
  refused,              ///< The peer repeatedly rejected the connection.

  // Transfer errors.
  timed_out,
  connection_lost,
  protocol,  ///< The peer sent an invalid message.
  remote,    ///< The peer processed the request and reported a failure.

  file_system,  ///< The file system client found the error itself; see fs::get_errno().
};

/// Distinguishes causes that share an Errc.
enum class Cause : std::uint8_t {
  unspecified,
  no_connect_response,       ///< Errc::timed_out: the transport connection was not established.
  no_handshake_response,     ///< Errc::timed_out: the port is open, but the handshake did not end.
  invalid_ping_buffer,       ///< Errc::protocol.
  wrong_nid_or_source_port,  ///< Errc::wrong_nid: the peer rejects both in the same way.
  evicted,                   ///< Errc::connection_lost: a Lustre target has evicted the client.
};

struct Error {
  Errc code = Errc::invalid_argument;
  /// The cause and, where there is one, the remedy.
  std::string message;
  /// The peer involved, or the wildcard if there is none.
  Nid peer{};
  /// If false, the message was never transmitted, so resending it cannot create a duplicate.
  bool may_have_arrived = false;
  /// With Errc::remote or Errc::file_system, the errno, if any. Otherwise 0.
  int remote_errno = 0;
  Cause cause = Cause::unspecified;
};

/// For `return fail(...)` in a function that returns a Result.
inline std::unexpected<Error> fail(Error error) { return std::unexpected<Error>(std::move(error)); }
inline std::unexpected<Error> fail(Errc code, std::string message, const Nid& peer = {}) {
  return fail({.code = code, .message = std::move(message), .peer = peer});
}

/// Formats the peer, the cause and whether the message may have arrived, on one line.
std::string to_string(const Error& error);
std::ostream& operator<<(std::ostream& out, const Error& error);

}  // namespace ulnet
