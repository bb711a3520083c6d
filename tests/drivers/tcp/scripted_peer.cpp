#include "drivers/tcp/scripted_peer.hpp"

#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <stdexcept>

#include "support/nodes.hpp"
#include "wire/socket_address.hpp"

namespace ulnet::test {
namespace {

Bytes encode_nid(const Nid& nid, bool large, bool big_endian) {
  Bytes bytes = encode_integer(nid.address_bytes() - 4, 1) +
                encode_integer(static_cast<std::uint64_t>(nid.net().type), 1) +
                encode_integer(nid.net().number, 2, true);
  for (const std::uint32_t word : nid.address()) bytes += encode_integer(word, 4, true);
  if (large) return bytes;
  bytes.resize(8);
  if (!big_endian) std::ranges::reverse(bytes);
  return bytes;
}

void check_system_call(bool succeeded, const char* description) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), description);
}

int open_bound_socket(const Nid& nid, std::uint16_t port) {
  const wire::SocketAddress address(nid, port);
  const int descriptor = socket(address.get_family(), SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int enabled = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &enabled, sizeof enabled);
  check_system_call(bind(descriptor, address.get(), address.size()) == 0, "bind");
  return descriptor;
}

}  // namespace

Bytes encode_integer(std::uint64_t value, std::size_t size, bool big_endian) {
  Bytes bytes;
  for (; bytes.size() < size; value >>= 8U) bytes += static_cast<char>(value);
  if (big_endian) std::ranges::reverse(bytes);
  return bytes;
}

Bytes make_payload(std::size_t size, std::uint64_t seed) {
  const auto bytes = make_pattern(size, seed);
  return {reinterpret_cast<const char*>(bytes.data()), size};
}

Bytes encode_request(const Nid& listener, bool big_endian) {
  return encode_integer(0xacce7100, 4, big_endian) +
         encode_integer(listener.is_large() ? 2 : 1, 4, big_endian) +
         encode_nid(listener, listener.is_large(), big_endian);
}

Bytes encode_hello(const HelloFields& fields) {
  const auto [version, big] = fields.format;
  Bytes bytes = encode_integer(0x45726963, 4, big) + encode_integer(version, 4, big) +
                encode_nid(fields.from, version == 4, big) +
                encode_nid(fields.to, version == 4, big) + encode_integer(12345, 4, big) +
                encode_integer(fields.to_pid, 4, big) + encode_integer(fields.incarnation, 8, big) +
                encode_integer(0, 8) + encode_integer(fields.type, 4, big) +
                encode_integer(fields.address_count, 4, big);
  for (std::uint32_t index = 0; index < fields.address_count; ++index) {
    bytes += encode_integer(0x7f000001 + index, 4, big);
  }
  return bytes;
}

Bytes encode_frame(const Nid& from, const Nid& to, const Message& message, WireFormat format) {
  Bytes type_fields = encode_integer(message.match_bits, 8);
  if (message.type == lnet_put) type_fields += encode_integer(0, 8);
  if (message.type != lnet_ack) {
    type_fields += encode_integer(message.portal, 4) + encode_integer(message.offset, 4);
  }
  type_fields += encode_integer(message.length, 4);
  if (message.type == lnet_reply) type_fields.clear();
  type_fields.resize(24);

  const auto [version, big] = format;
  return encode_integer(0xc1, 4, big) + encode_integer(0, 4) +
         encode_integer(message.cookie, 8, big) + encode_integer(0, 8) +
         encode_nid(to, version == 4, false) + encode_nid(from, version == 4, false) +
         encode_integer(12345, 4) + encode_integer(12345, 4) + encode_integer(message.type, 4) +
         encode_integer(message.declared_length.value_or(message.payload.size()), 4) +
         message.handle + type_fields + message.payload;
}

Bytes encode_noop(std::uint64_t first, std::uint64_t second) {
  return encode_integer(0xc0, 8) + encode_integer(first, 8) + encode_integer(second, 8);
}

Socket::Socket(int descriptor) : descriptor_(descriptor) {
  check_system_call(descriptor >= 0, "accept");
  const timeval timeout{.tv_sec = 20, .tv_usec = 0};
  const int enabled = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &enabled, sizeof enabled);
}

Socket Socket::listen(const Nid& enabled, std::uint16_t port) {
  Socket socket(open_bound_socket(enabled, port));
  check_system_call(::listen(socket.descriptor_.get(), 16) == 0, "listen");
  return socket;
}

Socket Socket::connect(const Nid& from, const Nid& to, std::uint16_t port,
                       std::uint16_t source_port) {
  Socket socket(open_bound_socket(from, source_port));
  const wire::SocketAddress address(to, port);
  check_system_call(::connect(socket.descriptor_.get(), address.get(), address.size()) == 0,
                    "connect");
  return socket;
}

Socket Socket::accept() const {
  return Socket(accept4(descriptor_.get(), nullptr, nullptr, SOCK_CLOEXEC));
}

void Socket::send(const Bytes& bytes) const {
  check_system_call(
      ::send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes),
      "send");
}

void Socket::try_send(const Bytes& bytes) const {
  ::send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

Bytes Socket::read_up_to(std::size_t size) const {
  Bytes bytes(size, 0);
  const ssize_t bytes_read = recv(descriptor_.get(), bytes.data(), size, 0);
  check_system_call(bytes_read >= 0 || errno != EAGAIN, "recv timed out");
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(bytes_read, 0)));
  return bytes;
}

Bytes Socket::read(std::size_t size) const {
  Bytes bytes;
  while (bytes.size() < size) {
    const Bytes chunk = read_up_to(size - bytes.size());
    if (chunk.empty()) throw std::runtime_error("the node closed the connection");
    bytes += chunk;
  }
  return bytes;
}

Frame Socket::read_frame(std::uint32_t version) const {
  Frame received_frame{.bytes = read(24), .type_offset = version == 4 ? 72U : 48U};
  if (read_integer(received_frame.bytes, 0, 4) == 0xc0) return received_frame;
  received_frame.bytes += read(received_frame.type_offset + 24);
  received_frame.bytes +=
      read(read_integer(received_frame.bytes, received_frame.type_offset + 4, 4));
  return received_frame;
}

Bytes Socket::read_to_end() const {
  Bytes bytes;
  for (Bytes chunk; !(chunk = read_up_to(65536)).empty();) bytes += chunk;
  return bytes;
}

bool Socket::is_idle_for(std::chrono::milliseconds duration) const {
  pollfd poll_descriptor{.fd = descriptor_.get(), .events = POLLIN, .revents = 0};
  return poll(&poll_descriptor, 1, static_cast<int>(duration.count())) == 0;
}

std::uint16_t Socket::get_remote_port() const {
  wire::SocketAddress address;
  getpeername(descriptor_.get(), address.get(), address.get_size_pointer());
  return address.port();
}

}  // namespace ulnet::test
