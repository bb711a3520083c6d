// Blocking sockets for the daemon's low-rate control and HTTP connections.
#pragma once

#include <sys/socket.h>
#include <sys/types.h>

#include <span>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/time.hpp>

#include "runtime/descriptor.hpp"

namespace ulnet::daemon {

inline constexpr Instant no_deadline = Instant::max();

/// A Unix socket's path may start with `@`, for a name in the abstract namespace.
class Socket {
 public:
  explicit Socket(runtime::Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  /// Any user may connect. Replaces a stale socket file at `path`.
  static Result<Socket> listen_unix(const std::string& path);
  /// Does not block. Fails with Errc::busy if the listener's backlog is full.
  static Result<Socket> connect_unix(const std::string& path, int type = SOCK_STREAM);
  /// `endpoint` is `ADDRESS:PORT`, `[IPV6]:PORT`, or `:PORT` for every IPv4 and IPv6 address.
  static Result<Socket> listen_tcp(const std::string& endpoint);

  [[nodiscard]] int get_fd() const { return descriptor_.get(); }
  /// Returns the UID of the peer process of a Unix socket.
  [[nodiscard]] uid_t get_peer_uid() const;

  /// Passes a copy of `descriptor` over a Unix socket, with one byte of the stream. Does not block.
  [[nodiscard]] bool send_descriptor(const runtime::Descriptor& descriptor) const;
  /// The result is empty on an error.
  [[nodiscard]] runtime::Descriptor receive_descriptor(Instant deadline) const;

  /// Returns the number of bytes read: 0 at end of stream, on an error, or at `deadline`.
  [[nodiscard]] std::size_t read_some(std::span<char> buffer, Instant deadline) const;
  /// Returns false if the peer has closed, or if `bytes` is not fully written by `deadline`.
  [[nodiscard]] bool write(std::string_view bytes, Instant deadline) const;
  /// Writes without blocking, and removes what was written from `bytes`. Returns false if the peer
  /// has closed.
  [[nodiscard]] bool write_available(std::string_view& bytes) const;
  /// Returns false at `deadline`.
  [[nodiscard]] bool wait_until_writable(Instant deadline) const;

 private:
  runtime::Descriptor descriptor_;
};

inline Instant get_deadline_after(Duration delay) {
  return std::chrono::steady_clock::now() + delay;
}

}  // namespace ulnet::daemon
