// Encoding and decoding of o2iblnd version 2 messages. No I/O and no state.
#pragma once

#include <cstddef>
#include <cstdint>
#include <format>
#include <optional>
#include <span>
#include <string_view>
#include <ulnet/error.hpp>
#include <utility>
#include <vector>

#include "wire/header.hpp"

namespace ulnet::o2ib {

inline constexpr std::uint16_t protocol_version = 0x12;
inline constexpr std::size_t max_message_bytes = 4096;
/// The largest payload that fits in a message after the o2iblnd and LNet headers. Larger payloads
/// use RDMA.
inline constexpr std::size_t max_immediate_payload = 3976;
/// The size of the largest message without payload that this driver sends.
inline constexpr std::size_t max_control_bytes = 148;
inline constexpr std::size_t max_rdma_fragments = 257;

enum class Type : std::uint8_t {
  connect_request = 0xc0,
  connect_ack = 0xc1,
  noop = 0xd0,
  immediate = 0xd1,
  put_request = 0xd2,
  put_nak = 0xd3,
  put_ack = 0xd4,
  put_done = 0xd5,
  get_request = 0xd6,
  get_done = 0xd7,
};

/// Returns o2iblnd's name for `type`, such as "PUT_ACK".
std::string_view get_type_name(Type type);

/// Identifies one endpoint of a connection.
struct EndpointId {
  std::uint64_t packed_nid = 0;
  /// Changes when the node restarts.
  std::uint64_t incarnation = 0;
  friend bool operator==(const EndpointId&, const EndpointId&) = default;
};

struct ConnectionParameters {
  std::uint16_t queue_depth = 0;
  std::uint16_t max_fragment_count = 0;
  std::uint32_t max_message_size = max_message_bytes;
};

/// The destination of an RDMA write: an rkey and an address in the peer's memory.
struct RemoteAddress {
  std::uint32_t key = 0;
  std::uint64_t address = 0;
};

/// The fragments of a sink form one byte stream (kib_rdma_frag).
struct Fragment {
  RemoteAddress remote;
  std::uint32_t size = 0;
};

/// kib_msg. Each type uses only some of the fields after `destination`.
struct Message {
  Type type = Type::noop;
  /// Credits returned to the receiver of this message.
  std::uint8_t credits = 0;
  EndpointId source;
  EndpointId destination;

  ConnectionParameters parameters{};
  wire::Header header{};
  /// Identifies the transfer: the sender's cookie in a request, otherwise the receiver's cookie.
  std::uint64_t cookie = 0;
  /// In a `put_ack`, the cookie that `put_done` must carry.
  std::uint64_t sink_cookie = 0;
  /// A byte count, or a negative Linux errno.
  std::int32_t status = 0;
  std::vector<Fragment> sink{};
  /// Set by decode(): a subspan of its input.
  std::span<const std::byte> payload{};
};

/// Writes `message` to `output`, except for the payload, which must follow directly. Returns the
/// number of bytes written.
std::size_t encode(const Message& message, std::byte* output);

/// Fails with Errc::protocol if `bytes` is not a valid message. Trailing padding is allowed.
Result<void> decode(std::span<const std::byte> bytes, Message& message);

/// Returns the Errc::protocol failure "the peer sent DESCRIPTION".
template <class... Arguments>
[[gnu::cold, gnu::noinline]] std::unexpected<Error> make_violation(
    std::format_string<const Arguments&...> description, const Arguments&... arguments) {
  return fail(Errc::protocol, "the peer sent " + std::format(description, arguments...));
}

enum class RejectReason : std::uint8_t {
  connection_race = 1,
  no_resources = 2,
  fatal = 3,
  incompatible = 4,
  stale = 5,
  fragments = 6,
  queue_depth = 7,
  invalid_service = 8,
  early = 9,
};

/// kib_rej: the reason for rejecting a connection, and the acceptor's limits.
struct Rejection {
  RejectReason reason = RejectReason::fatal;
  std::uint16_t version = protocol_version;
  /// Zero if the acceptor does not have the requested NID.
  std::uint64_t incarnation = 0;
  ConnectionParameters limits{};
};

std::vector<std::byte> encode(const Rejection& rejection);
std::optional<Rejection> decode_rejection(std::span<const std::byte> bytes);

}  // namespace ulnet::o2ib
