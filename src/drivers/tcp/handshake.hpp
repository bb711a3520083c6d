// Socket I/O for the connection request and the hellos.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "drivers/tcp/protocol.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::tcp {

/// A socket on which the peer's hello has been received.
struct Handshake {
  runtime::Descriptor socket;
  Hello peer_hello;
  /// True if the initiator's source port is below 1024.
  bool privileged = false;
};

/// Sends a request or a hello, which always fits in the send buffer of a new connection.
bool send_handshake(const runtime::Descriptor& socket, std::span<const std::byte> bytes);

enum class ReadStatus : std::uint8_t { incomplete, complete, closed };

/// Reads until `bytes` has the size that `get_required_bytes` returns. Never reads more, because
/// frames may follow.
ReadStatus read_handshake(const runtime::Descriptor& socket, std::vector<std::byte>& bytes,
                          std::size_t (*get_required_bytes)(std::span<const std::byte>));

}  // namespace ulnet::tcp
