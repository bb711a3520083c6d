#include "drivers/o2ib/protocol.hpp"

#include <algorithm>
#include <bit>

namespace ulnet::o2ib {
namespace {

using wire::NidForm;
using wire::Reader;
using wire::Writer;

constexpr std::uint32_t magic = 0x0be91b91;
constexpr std::uint32_t lnet_magic = 0x45726963;
constexpr std::size_t message_header_bytes = 48;
constexpr std::size_t length_offset = 8;
constexpr std::size_t checksum_offset = 12;
constexpr std::size_t lnet_header_bytes = wire::get_header_size(NidForm::narrow);
constexpr std::size_t fragment_bytes = 12;
constexpr std::size_t rejection_bytes = 24;

/// Returns the message size without payload and fragments, or zero for an unknown `type`.
std::size_t get_fixed_size(Type type) {
  switch (type) {
    case Type::noop:
      return message_header_bytes;
    case Type::connect_request:
    case Type::connect_ack:
      return message_header_bytes + 8;
    case Type::immediate:
      return message_header_bytes + lnet_header_bytes;
    case Type::put_request:
      return message_header_bytes + lnet_header_bytes + 8;
    case Type::get_request:
      return message_header_bytes + lnet_header_bytes + 16;
    case Type::put_ack:
      return message_header_bytes + 24;
    case Type::put_nak:
    case Type::put_done:
    case Type::get_done:
      return message_header_bytes + 12;
  }
  return 0;
}

bool has_header(Type type) {
  return type == Type::immediate || type == Type::put_request || type == Type::get_request;
}

/// The kernel sums the bytes as `char`, whose signedness depends on its build.
template <class Char>
std::uint32_t compute_checksum(std::span<const std::byte> bytes) {
  std::uint32_t sum = 0;
  for (std::size_t index = 0; index < bytes.size(); ++index) {
    const bool is_checksum_field = index / 4 == checksum_offset / 4;
    sum = std::rotl(sum, 1) +
          (is_checksum_field ? 0 : static_cast<std::uint32_t>(Char(bytes[index])));
  }
  return std::max(sum, 1U);
}

void write_parameters(const ConnectionParameters& parameters, Writer& out) {
  out.write_u16(parameters.queue_depth);
  out.write_u16(parameters.max_fragment_count);
  out.write_u32(parameters.max_message_size);
}

ConnectionParameters read_parameters(Reader& in) {
  return {.queue_depth = in.read_u16(),
          .max_fragment_count = in.read_u16(),
          .max_message_size = in.read_u32()};
}

void write_sink(std::span<const Fragment> sink, Writer& out) {
  out.write_u32(sink.front().remote.key);
  out.write_u32(static_cast<std::uint32_t>(sink.size()));
  for (const Fragment& fragment : sink) {
    out.write_u32(fragment.size);
    out.write_u64(fragment.remote.address);
  }
}

Result<void> read_sink(Reader& in, std::size_t remaining_bytes, std::vector<Fragment>& sink) {
  const std::uint32_t key = in.read_u32();
  const std::uint32_t count = in.read_u32();
  if (count == 0 || count > max_rdma_fragments) {
    return make_violation("a fragment count of {}, expected 1 to {}", count, max_rdma_fragments);
  }
  if (count * fragment_bytes > remaining_bytes) {
    return make_violation("a fragment count of {} in a message that holds {}", count,
                          remaining_bytes / fragment_bytes);
  }
  sink.resize(count);
  for (Fragment& fragment : sink) {
    fragment.size = in.read_u32();
    fragment.remote = {.key = key, .address = in.read_u64()};
  }
  return {};
}

/// A cookie is opaque to its receiver, so it is never byte-swapped.
std::uint64_t read_cookie(Reader& in) {
  const std::uint64_t cookie = Reader(in.get_position()).read_u64();
  in.skip(sizeof cookie);
  return cookie;
}

/// `trailing_bytes` holds the bytes after the fixed-size part.
Result<void> read_body(Reader& in, std::span<const std::byte> trailing_bytes, Message& message) {
  if (has_header(message.type)) {
    wire::decode(in.get_position(), NidForm::narrow, message.header);
    in.skip(lnet_header_bytes);
  }
  message.payload = {};
  switch (message.type) {
    case Type::noop:
      break;
    case Type::connect_request:
    case Type::connect_ack:
      message.parameters = read_parameters(in);
      break;
    case Type::immediate:
      if (message.header.payload_bytes > trailing_bytes.size()) {
        return make_violation("a payload length of {} in a message with {} payload bytes",
                              message.header.payload_bytes, trailing_bytes.size());
      }
      message.payload = trailing_bytes.first(message.header.payload_bytes);
      break;
    case Type::put_request:
      message.cookie = read_cookie(in);
      break;
    case Type::get_request:
      message.cookie = read_cookie(in);
      return read_sink(in, trailing_bytes.size(), message.sink);
    case Type::put_ack:
      message.cookie = read_cookie(in);
      message.sink_cookie = read_cookie(in);
      return read_sink(in, trailing_bytes.size(), message.sink);
    case Type::put_nak:
    case Type::put_done:
    case Type::get_done:
      message.cookie = read_cookie(in);
      message.status = in.read<std::int32_t>();
      break;
  }
  return {};
}

void write_body(const Message& message, Writer& out) {
  if (has_header(message.type)) wire::encode(message.header, NidForm::narrow, out);
  switch (message.type) {
    case Type::noop:
    case Type::immediate:
      break;
    case Type::connect_request:
    case Type::connect_ack:
      write_parameters(message.parameters, out);
      break;
    case Type::put_request:
      out.write_u64(message.cookie);
      break;
    case Type::get_request:
    case Type::put_ack:
      out.write_u64(message.cookie);
      if (message.type == Type::put_ack) out.write_u64(message.sink_cookie);
      write_sink(message.sink, out);
      break;
    case Type::put_nak:
    case Type::put_done:
    case Type::get_done:
      out.write_u64(message.cookie);
      out.write(message.status);
      break;
  }
}

}  // namespace

std::string_view get_type_name(Type type) {
  switch (type) {
    case Type::connect_request:
      return "CONNREQ";
    case Type::connect_ack:
      return "CONNACK";
    case Type::noop:
      return "NOOP";
    case Type::immediate:
      return "IMMEDIATE";
    case Type::put_request:
      return "PUT_REQ";
    case Type::put_nak:
      return "PUT_NAK";
    case Type::put_ack:
      return "PUT_ACK";
    case Type::put_done:
      return "PUT_DONE";
    case Type::get_request:
      return "GET_REQ";
    case Type::get_done:
      return "GET_DONE";
  }
  return "unknown";
}

std::size_t encode(const Message& message, std::byte* output) {
  Writer out(output);
  out.write_u32(magic);
  out.write_u16(protocol_version);
  out.write_u8(std::to_underlying(message.type));
  out.write_u8(message.credits);
  out.write_zeros(8);  // The length is written last. A zero checksum means no checksum.
  for (const EndpointId& endpoint : {message.source, message.destination}) {
    out.write_u64(endpoint.packed_nid);
    out.write_u64(endpoint.incarnation);
  }
  write_body(message, out);

  const auto size = static_cast<std::uint32_t>(out.get_position() - output);
  const std::uint32_t payload = message.type == Type::immediate ? message.header.payload_bytes : 0;
  Writer(output + length_offset).write_u32(size + payload);
  return size;
}

Result<void> decode(std::span<const std::byte> bytes, Message& message) {
  if (bytes.size() < message_header_bytes) {
    return make_violation("a message of {} bytes, expected at least {}", bytes.size(),
                          message_header_bytes);
  }
  const auto order = wire::detect_byte_order(bytes.data(), magic);
  if (!order) {
    return make_violation("magic {:#010x}, expected o2iblnd's {:#010x}",
                          Reader(bytes.data()).read_u32(), magic);
  }
  Reader in(bytes.data() + sizeof magic, *order);
  if (const std::uint16_t version = in.read_u16(); version != protocol_version) {
    return make_violation("o2iblnd version {:#x}, expected {:#x}", version, protocol_version);
  }
  message.type = static_cast<Type>(in.read_u8());
  message.credits = in.read_u8();
  const std::size_t length = in.read_u32();
  const std::uint32_t sum = in.read_u32();
  message.source = {.packed_nid = in.read_u64(), .incarnation = in.read_u64()};
  message.destination = {.packed_nid = in.read_u64(), .incarnation = in.read_u64()};

  const std::size_t fixed_size = get_fixed_size(message.type);
  if (fixed_size == 0) {
    return make_violation("a message of unknown type {:#x}", std::to_underlying(message.type));
  }
  if (length < fixed_size || length > bytes.size()) {
    return make_violation("{} with length {}, expected {} to {}", get_type_name(message.type),
                          length, fixed_size, bytes.size());
  }
  bytes = bytes.first(length);
  if (sum != 0 && sum != compute_checksum<signed char>(bytes) &&
      sum != compute_checksum<unsigned char>(bytes)) {
    return make_violation("{} with the wrong checksum {:#x}", get_type_name(message.type), sum);
  }
  return read_body(in, bytes.subspan(fixed_size), message);
}

std::vector<std::byte> encode(const Rejection& rejection) {
  std::vector<std::byte> bytes(rejection_bytes);
  Writer out(bytes.data());
  out.write_u32(magic);
  out.write_u16(rejection.version);
  out.write_u8(std::to_underlying(rejection.reason));
  out.write_zeros(1);
  out.write_u64(rejection.incarnation);
  write_parameters(rejection.limits, out);
  return bytes;
}

std::optional<Rejection> decode_rejection(std::span<const std::byte> bytes) {
  if (bytes.size() < rejection_bytes) return std::nullopt;
  std::optional<std::endian> order = wire::detect_byte_order(bytes.data(), magic);
  if (!order) order = wire::detect_byte_order(bytes.data(), lnet_magic);
  if (!order) return std::nullopt;

  Reader in(bytes.data() + sizeof magic, *order);
  Rejection rejection;
  rejection.version = in.read_u16();
  rejection.reason = static_cast<RejectReason>(in.read_u8());
  in.skip(1);
  rejection.incarnation = in.read_u64();
  rejection.limits = read_parameters(in);
  return rejection;
}

}  // namespace ulnet::o2ib
