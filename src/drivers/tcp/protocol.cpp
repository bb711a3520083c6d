#include "drivers/tcp/protocol.hpp"

#include <array>
#include <format>
#include <optional>
#include <tuple>
#include <ulnet/packed.hpp>

namespace ulnet::tcp {
namespace {

constexpr std::uint32_t request_magic = 0xacce7100;
constexpr std::uint32_t hello_magic = 0x45726963;
constexpr std::uint32_t narrow_request_version = 1;
constexpr std::uint32_t large_request_version = 2;
/// A hello before version 4 may list up to this many IPv4 addresses. They are obsolete.
constexpr std::size_t max_address_count = 16;

/// The start of a request or a hello, which determines the byte order and layout of the rest.
struct Preamble {
  std::uint32_t magic = 0;
  std::uint32_t version = 0;
  std::endian order = std::endian::little;  ///< Derived from `magic`.

  auto fields(this auto& self) { return std::tie(self.magic, self.version); }
};

/// `lnet_nid_t`
struct NarrowNid {
  std::uint64_t value = 0;

  static NarrowNid encode(const Nid& nid) { return {wire::pack_nid(nid)}; }
  [[nodiscard]] Nid decode() const { return wire::unpack_nid(value); }
  auto fields(this auto& self) { return std::tie(self.value); }
};

/// `struct lnet_nid`, which is big-endian regardless of the enclosing structure.
struct LargeNid {
  static constexpr std::size_t word_count = std::tuple_size_v<Nid::Address>;
  std::array<std::byte, wire::get_nid_size(wire::NidForm::large)> bytes{};

  static LargeNid encode(const Nid& nid) {
    LargeNid encoded;
    wire::Writer(encoded.bytes.data()).write_large_nid(nid, word_count);
    return encoded;
  }
  [[nodiscard]] Nid decode() const { return wire::Reader(bytes.data()).read_large_nid(word_count); }
  auto fields(this auto& self) { return std::tie(self.bytes); }
};

/// `struct lnet_acceptor_connreq` or `lnet_acceptor_connreq_v2`
template <class WireNid>
struct WireRequest {
  Preamble preamble;
  WireNid listener;

  auto fields(this auto& self) { return std::tie(self.preamble, self.listener); }
};

/// `struct ksock_hello_msg_nid4` or `ksock_hello_msg`, without the address list.
template <class WireNid>
struct WireHello {
  Preamble preamble;
  WireNid source_nid;
  WireNid destination_nid;
  std::uint32_t source_pid = 0;
  std::uint32_t destination_pid = 0;
  std::uint64_t source_incarnation = 0;
  std::uint64_t destination_incarnation = 0;  ///< No implementation checks it.
  ConnectionType type = ConnectionType::any;
  std::uint32_t address_count = 0;

  auto fields(this auto& self) {
    return std::tie(self.preamble, self.source_nid, self.destination_nid, self.source_pid,
                    self.destination_pid, self.source_incarnation, self.destination_incarnation,
                    self.type, self.address_count);
  }
};

static_assert(packed_bytes<WireRequest<NarrowNid>> == 16);
static_assert(packed_bytes<WireRequest<LargeNid>> == 28);
static_assert(packed_bytes<WireHello<NarrowNid>> == 56);
static_assert(packed_bytes<WireHello<LargeNid>> == 80);

template <Packable T>
std::vector<std::byte> pack_to_vector(const T& value) {
  std::vector<std::byte> bytes(packed_bytes<T>);
  pack(bytes.data(), value);
  return bytes;
}

/// Returns a value-initialized T if `bytes` is too short.
template <Packable T>
T unpack_or_default(std::span<const std::byte> bytes, std::endian order) {
  T value{};
  std::ignore = unpack_front(bytes, value, order);
  return value;
}

/// Returns nullopt unless `bytes` starts with a complete preamble with `magic` in either order.
std::optional<Preamble> decode_preamble(std::span<const std::byte> bytes, std::uint32_t magic) {
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    Preamble preamble{.order = order};
    if (unpack_front(bytes, preamble, order) && preamble.magic == magic) return preamble;
  }
  return std::nullopt;
}

/// Version 2 has the layout of version 3. It is decoded so that it can be refused with a reply.
bool has_known_layout(std::uint32_t version) { return version >= 2 && version <= large_version; }

std::unexpected<Error> make_bad_magic_error(std::span<const std::byte> bytes) {
  return fail(Errc::protocol,
              std::format("peer does not use the LNet protocol (magic {:#010x})",
                          unpack_or_default<std::uint32_t>(bytes, std::endian::little)));
}

template <class WireNid>
std::vector<std::byte> pack_request(std::uint32_t version, const Nid& listener) {
  return pack_to_vector(
      WireRequest<WireNid>{.preamble = {.magic = request_magic, .version = version},
                           .listener = WireNid::encode(listener)});
}

template <class WireNid>
std::vector<std::byte> pack_hello(const Hello& hello) {
  return pack_to_vector(
      WireHello<WireNid>{.preamble = {.magic = hello_magic, .version = hello.version},
                         .source_nid = WireNid::encode(hello.source.nid),
                         .destination_nid = WireNid::encode(hello.destination.nid),
                         .source_pid = hello.source.pid,
                         .destination_pid = hello.destination.pid,
                         .source_incarnation = hello.incarnation,
                         .type = hello.type});
}

template <class WireNid>
Result<Hello> unpack_hello(std::span<const std::byte> bytes, std::endian order) {
  const auto hello = unpack_or_default<WireHello<WireNid>>(bytes, order);
  if (hello.address_count > max_address_count) {
    return fail(Errc::protocol, std::format("hello address count {} exceeds the maximum of {}",
                                            hello.address_count, max_address_count));
  }
  return Hello{.version = hello.preamble.version,
               .source = {hello.source_nid.decode(), hello.source_pid},
               .destination = {hello.destination_nid.decode(), hello.destination_pid},
               .incarnation = hello.source_incarnation,
               .type = hello.type,
               .order = order};
}

}  // namespace

std::vector<std::byte> encode_request(const Nid& listener) {
  return listener.is_large() ? pack_request<LargeNid>(large_request_version, listener)
                             : pack_request<NarrowNid>(narrow_request_version, listener);
}

std::vector<std::byte> encode_version_reply() { return encode_request(wire::unpack_nid(0)); }

std::vector<std::byte> encode_hello(const Hello& hello) {
  return hello.version == large_version ? pack_hello<LargeNid>(hello)
                                        : pack_hello<NarrowNid>(hello);
}

std::size_t get_request_bytes(std::span<const std::byte> prefix) {
  switch (decode_preamble(prefix, request_magic).value_or(Preamble{}).version) {
    case narrow_request_version:
      return packed_bytes<WireRequest<NarrowNid>>;
    case large_request_version:
      return packed_bytes<WireRequest<LargeNid>>;
    default:
      return packed_bytes<Preamble>;
  }
}

std::size_t get_hello_bytes(std::span<const std::byte> prefix) {
  const auto preamble = decode_preamble(prefix, hello_magic);
  if (!preamble || !has_known_layout(preamble->version)) return packed_bytes<Preamble>;
  if (preamble->version == large_version) return packed_bytes<WireHello<LargeNid>>;
  const std::size_t address_count =
      unpack_or_default<WireHello<NarrowNid>>(prefix, preamble->order).address_count;
  // decode_hello() rejects an excessive count, so that list is not read.
  return packed_bytes<WireHello<NarrowNid>> +
         (address_count <= max_address_count ? address_count * sizeof(std::uint32_t) : 0);
}

Result<Nid> decode_request(std::span<const std::byte> bytes) {
  // A future protocol version would start with `hello_magic`.
  if (decode_preamble(bytes, hello_magic)) return Nid{};
  const auto preamble = decode_preamble(bytes, request_magic);
  if (!preamble) return make_bad_magic_error(bytes);
  switch (preamble->version) {
    case narrow_request_version:
      return unpack_or_default<WireRequest<NarrowNid>>(bytes, preamble->order).listener.decode();
    case large_request_version:
      return unpack_or_default<WireRequest<LargeNid>>(bytes, preamble->order).listener.decode();
    default:
      return Nid{};
  }
}

Result<Hello> decode_hello(std::span<const std::byte> bytes) {
  const auto preamble = decode_preamble(bytes, hello_magic);
  if (!preamble) return make_bad_magic_error(bytes);
  if (!has_known_layout(preamble->version)) {
    return Hello{.version = preamble->version, .source = {}, .order = preamble->order};
  }
  return preamble->version == large_version ? unpack_hello<LargeNid>(bytes, preamble->order)
                                            : unpack_hello<NarrowNid>(bytes, preamble->order);
}

}  // namespace ulnet::tcp
