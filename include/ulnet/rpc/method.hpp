// Declarations that a client and a service share. Put them in a header that both include.
#pragma once

#include <cstddef>
#include <cstdint>
#include <expected>
#include <string>
#include <tuple>
#include <ulnet/buffers.hpp>
#include <ulnet/error.hpp>
#include <ulnet/operations.hpp>
#include <ulnet/rpc/contents.hpp>

namespace ulnet::rpc {

/// The maximum size of one call's bulk data.
inline constexpr std::size_t max_bulk_bytes = 64 * max_payload_bytes;
/// The maximum length of a target name.
inline constexpr std::size_t max_name_bytes = 38;

/// The portals and limits of a service. Services on one node must use distinct portals.
struct Protocol {
  Portal request_portal = 40;
  Portal reply_portal = 41;
  Portal bulk_portal = 42;
  /// Includes about 224 bytes of headers. At most 1 MiB.
  std::size_t max_request_bytes = std::size_t{64} << 10U;

  // These differ between Lustre's services. Other services can keep the defaults.
  std::uint32_t connect_opcode = 0x10000;
  std::uint32_t disconnect_opcode = 0x10001;
  /// The client's role in Lustre's security rules (`lustre_sec_part`).
  std::uint8_t role = 0;
};

/// The direction of a call's bulk data, which moves directly between client and server memory.
enum class Bulk : std::uint8_t { none, to_client, to_server };

/// One procedure, and the types of its request and reply; see <ulnet/rpc/contents.hpp>.
template <class Request = void, class Reply = void>
struct Method {
  std::uint32_t opcode = 0;
  Bulk bulk = Bulk::none;
  /// The method is idempotent. Only then may the handler run twice for one call, which lets the
  /// call survive a restart or failover of the server.
  bool repeatable = false;
  /// The space reserved for a reply's strings and vectors. A larger reply costs a second round
  /// trip.
  std::uint32_t reply_bytes = 1024;
  /// Overrides Protocol::request_portal, unless 0.
  Portal portal = 0;
  /// A service rejects a request whose version differs from its own for the method.
  std::uint16_t version = 0;
  /// For lock traffic and other short calls that must not wait: they bypass
  /// `ClientOptions::max_in_flight`, the service's back-pressure and queued messages.
  bool urgent = false;
  /// Override the portals of the Protocol, unless 0.
  Portal reply_portal = 0;
  Portal bulk_portal = 0;
};

/// Every service implements this method.
inline constexpr Method<Nothing, Nothing> ping{
    .opcode = 400, .repeatable = true, .version = 1, .urgent = true};

/// The features that a client offers when it connects; the service replies with the subset that it
/// accepts. This is Lustre's `obd_connect_data`. The RPC layer adds the flags that it needs itself.
struct Features {
  std::uint64_t flags = 0;
  std::uint64_t flags2 = 0;
  /// One byte each for major, minor, patch and fix.
  std::uint32_t version = 0;
  std::uint32_t max_io_bytes = 0;
  std::uint64_t lock_bits = 0;

  // Only Lustre's targets use the remaining fields, each under one of the flags.
  std::uint32_t grant_bytes = 0;
  std::uint32_t target_index = 0;
  /// The base-2 logarithms of the target's block size and inode size.
  std::uint8_t grant_block_bits = 0;
  std::uint8_t grant_inode_bits = 0;
  std::uint16_t grant_extent_tax_kib = 0;
  std::uint32_t grant_max_extent_blocks = 0;
  /// The first transaction that the client will replay.
  std::uint64_t transno = 0;
  std::uint32_t checksum_types = 0;
  /// `ocd_max_easize`: the maximum size of a layout or another extended attribute.
  std::uint32_t max_xattr_bytes = 0;
  /// Changes each time that the target starts.
  std::uint32_t instance = 0;
  std::uint64_t max_object_bytes = 0;
  std::uint16_t max_modifying_rpcs = 0;

  auto fields() {
    return std::tie(flags, version, grant_bytes, target_index, max_io_bytes, lock_bits,
                    grant_block_bits, grant_inode_bits, grant_extent_tax_kib,
                    grant_max_extent_blocks, transno, padding<4>, checksum_types, max_xattr_bytes,
                    instance, max_object_bytes, max_modifying_rpcs, padding<6>, flags2,
                    padding<104>);
  }
};

/// For `return rpc::refuse(ENOENT, "no such block")` in a handler. The caller gets Errc::remote
/// with `error_number` and `message`.
inline std::unexpected<Error> refuse(int error_number, std::string message = {}) {
  return fail({.code = Errc::remote, .message = std::move(message), .remote_errno = error_number});
}

namespace detail {

/// Returns `method` without its types. In the result, `reply_bytes` covers all of a reply's
/// buffers.
template <class Request, class Reply>
constexpr Method<> erase_types(const Method<Request, Reply>& method) {
  using Shape = ShapeOf<Reply>;
  auto erased = std::bit_cast<Method<>>(method);
  erased.reply_bytes = static_cast<std::uint32_t>((4 * Shape::count) + Shape::min_bytes +
                                                  (Shape::has_fixed_size ? 0 : method.reply_bytes));
  return erased;
}

}  // namespace detail
}  // namespace ulnet::rpc
