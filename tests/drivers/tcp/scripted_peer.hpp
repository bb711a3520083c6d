// Encoders and sockets for a scripted peer. They follow the protocol specification and share no
// code with the driver, so that a driver bug cannot mask itself.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <ulnet/nid.hpp>

#include "runtime/descriptor.hpp"
#include "support/capture.hpp"

namespace ulnet::test {

Bytes encode_integer(std::uint64_t value, std::size_t size, bool big_endian = false);
Bytes make_payload(std::size_t size, std::uint64_t seed = 0);

struct WireFormat {
  std::uint32_t version = 3;
  bool big_endian = false;
};

/// Connection types, from the point of view of the hello's sender.
inline constexpr std::uint32_t control = 1;
inline constexpr std::uint32_t bulk_in = 2;
inline constexpr std::uint32_t bulk_out = 3;
inline constexpr std::uint32_t refusal = 0xffffffff;

struct HelloFields {
  Nid from;
  Nid to;
  std::uint32_t type = control;
  std::uint64_t incarnation = 1;
  WireFormat format{};
  std::uint32_t address_count = 0;
  std::uint32_t to_pid = 12345;
};

Bytes encode_request(const Nid& listener, bool big_endian = false);
Bytes encode_hello(const HelloFields& fields);

inline constexpr std::uint32_t lnet_ack = 0;
inline constexpr std::uint32_t lnet_put = 1;
inline constexpr std::uint32_t lnet_get = 2;
inline constexpr std::uint32_t lnet_reply = 3;

struct Message {
  std::uint32_t type = lnet_put;
  Bytes handle = Bytes(16, '\xff');
  std::uint32_t portal = 1;
  std::uint64_t match_bits = 0;
  std::uint32_t offset = 0;
  /// The sink length of a GET, or the stored length of an ACK.
  std::uint32_t length = 0;
  std::uint64_t cookie = 0;
  Bytes payload{};
  /// Overrides the payload length in the header.
  std::optional<std::uint32_t> declared_length{};
};

Bytes encode_frame(const Nid& from, const Nid& to, const Message& message, WireFormat format = {});
Bytes encode_noop(std::uint64_t first, std::uint64_t second);

/// A received frame.
struct Frame {
  Bytes bytes;
  /// The offset of the LNet header's type field, which depends on the size of the preceding NIDs.
  std::size_t type_offset = 48;

  [[nodiscard]] std::uint64_t get_type() const { return read_integer(bytes, type_offset, 4); }
  [[nodiscard]] Bytes get_handle() const { return bytes.substr(type_offset + 8, 16); }
  [[nodiscard]] Bytes get_payload() const { return bytes.substr(type_offset + 48); }
};

/// A blocking socket. Operations throw after a timeout of 20 s.
class Socket {
 public:
  static Socket listen(const Nid& enabled, std::uint16_t port);
  static Socket connect(const Nid& from, const Nid& to, std::uint16_t port,
                        std::uint16_t source_port = 0);
  [[nodiscard]] Socket accept() const;

  void send(const Bytes& bytes) const;
  /// Like send(), but ignores errors, such as a connection that the node has closed.
  void try_send(const Bytes& bytes) const;
  [[nodiscard]] Bytes read(std::size_t size) const;
  [[nodiscard]] Frame read_frame(std::uint32_t version = 3) const;
  /// Reads until the node closes the connection. Returns the bytes read.
  [[nodiscard]] Bytes read_to_end() const;
  /// Returns true if no data, connection or EOF arrives within `duration`.
  [[nodiscard]] bool is_idle_for(std::chrono::milliseconds duration = default_idle_duration) const;
  [[nodiscard]] std::uint16_t get_remote_port() const;
  void close() { descriptor_ = {}; }

 private:
  static constexpr std::chrono::milliseconds default_idle_duration{50};

  explicit Socket(int descriptor);
  [[nodiscard]] Bytes read_up_to(std::size_t size) const;

  runtime::Descriptor descriptor_;
};

}  // namespace ulnet::test
