// The selftest messages. Each fields() lists the members in wire order; see codec.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <ulnet/nid.hpp>
#include <ulnet/operations.hpp>
#include <ulnet/packed.hpp>

namespace ulnet::selftest {

inline constexpr Portal test_portal = 50;
inline constexpr Portal framework_portal = 51;
/// For replies and all bulk data.
inline constexpr Portal reply_portal = 52;

/// The match bits of a request. Distinct from the message type.
enum class ServiceId : std::uint32_t {  // NOLINT(performance-enum-size)
  debug = 0,
  make_session = 1,
  remove_session = 2,
  batch = 3,
  test = 4,
  stat = 5,
  brw = 11,
  ping = 12,
};

constexpr Portal get_request_portal(ServiceId service) {
  return service < ServiceId::brw ? framework_portal : test_portal;
}

/// A positive Linux errno.
enum class Status : std::uint32_t {  // NOLINT(performance-enum-size)
  ok = 0,
  no_entry = 2,
  no_session = 3,
  no_memory = 12,
  busy = 16,
  invalid = 22,
  protocol = 71,
  corrupt = 74,
  /// ENETUNREACH: a client never sends from the pinned source NID to the destination.
  no_rail = 101,
};

/// Session feature bits. The only one, LST_FEAT_BULK_LEN, selects lengths in bytes instead of
/// pages.
using Features = std::uint32_t;
inline constexpr Features known_features = 1;

using Name = std::array<char, 32>;

/// Marks ulnet's extension for pinning a client to one rail. It occupies the last 16 bytes of a
/// message, which a kernel ignores and may fill with stale data.
inline constexpr std::uint64_t pinning_magic = 0x6c69'6172'2e6e'6c75;

/// The 64-bit NID form (lnet_nid_t), the only one that selftest supports.
struct PackedNid {
  static constexpr PackedNid from_nid(const Nid& nid) {
    return {(static_cast<std::uint64_t>(nid.net().type) << 48U) |
            (std::uint64_t{nid.net().number} << 32U) | nid.address()[0]};
  }
  [[nodiscard]] constexpr Nid unpack() const {
    const Net net{.type = static_cast<NetType>(bits >> 48U),
                  .number = static_cast<std::uint16_t>(bits >> 32U)};
    return net.type == NetType::any ? Nid{} : Nid{net, static_cast<std::uint32_t>(bits)};
  }
  auto fields() { return std::tie(bits); }
  friend bool operator==(const PackedNid&, const PackedNid&) = default;

  std::uint64_t bits = ~std::uint64_t{0};
};

/// The default value means "no session".
struct SessionId {
  PackedNid console{};
  std::int64_t stamp = -1;
  [[nodiscard]] bool is_none() const { return console == PackedNid{}; }
  auto fields() { return std::tie(console, stamp); }
  friend bool operator==(const SessionId&, const SessionId&) = default;
};

/// One entry of the destination list that a client fetches from the console.
struct Destination {
  static constexpr std::size_t bytes = 12;
  PackedNid nid{};
  Pid pid = lustre_pid;
  auto fields() { return std::tie(nid, pid); }
};

// Replies. `session` is the node's current session, not a copy of the request's.

struct GenericReply {
  Status status{};
  SessionId session{};
  auto fields() { return std::tie(status, session); }
};

struct MakeSessionReply {
  Status status{};
  SessionId session{};
  std::uint32_t timeout_seconds = 0;
  /// With Status::busy, the name of the existing session.
  Name name{};
  /// `pinning_magic` if the node supports the extension.
  std::uint64_t extension = 0;
  auto fields() { return std::tie(status, session, timeout_seconds, name, padding<64>, extension); }
};

struct DebugReply {
  Status status{};
  SessionId session{};
  std::uint32_t timeout_seconds = 0;
  std::uint32_t unused = 0;
  Name name{};
  auto fields() { return std::tie(status, session, timeout_seconds, unused, name); }
};

struct BatchReply {
  Status status{};
  SessionId session{};
  std::uint32_t active = 0;
  auto fields() { return std::tie(status, session, active); }
};

struct SessionCounters {
  std::uint32_t running_ms = 0, active_batches = 0, zombie_sessions = 0;
  std::uint32_t brw_errors = 0, ping_errors = 0;
  auto fields() {
    return std::tie(running_ms, active_batches, zombie_sessions, brw_errors, ping_errors);
  }
};

/// Cumulative since the node started. `sent` and `received` count requests, including the
/// console's.
struct RpcCounters {
  std::uint32_t errors = 0, sent = 0, received = 0, dropped = 0, expired = 0;
  std::uint64_t bulk_get = 0, bulk_put = 0;
  auto fields() { return std::tie(errors, sent, received, dropped, expired, bulk_get, bulk_put); }
};

struct LnetCounters {
  std::uint32_t allocated = 0, max_allocated = 0, errors = 0;
  std::uint32_t sent = 0, received = 0, routed = 0, dropped = 0;
  std::uint64_t sent_bytes = 0, received_bytes = 0, routed_bytes = 0, dropped_bytes = 0;
  auto fields() {
    return std::tie(allocated, max_allocated, errors, sent, received, routed, dropped, sent_bytes,
                    received_bytes, routed_bytes, dropped_bytes);
  }
};

struct StatReply {
  Status status{};
  SessionId session{};
  SessionCounters tests{};
  RpcCounters rpcs{};
  LnetCounters lnet{};
  auto fields() { return std::tie(status, session, tests, rpcs, lnet); }
};

inline constexpr std::uint32_t ping_magic = 0xbabeface;

struct PingReply {
  Status status{};
  std::uint32_t magic = ping_magic;
  std::uint32_t sequence = 0;
  auto fields() { return std::tie(status, magic, sequence); }
};

struct BrwReply {
  Status status{};
  auto fields() { return std::tie(status); }
};

// Requests. A reply's type is its request's type plus 1.

template <ServiceId Id, std::uint32_t Type, class ReplyType>
struct RequestTraits {
  static constexpr ServiceId service = Id;
  static constexpr std::uint32_t type = Type;
  using Reply = ReplyType;
};

struct MakeSession : RequestTraits<ServiceId::make_session, 0, MakeSessionReply> {
  std::uint64_t reply_id = 0;
  SessionId session{};
  std::uint32_t force = 0;
  Name name{};
  auto fields() { return std::tie(reply_id, session, force, name); }
};

struct RemoveSession : RequestTraits<ServiceId::remove_session, 2, GenericReply> {
  std::uint64_t reply_id = 0;
  SessionId session{};
  auto fields() { return std::tie(reply_id, session); }
};

struct Debug : RequestTraits<ServiceId::debug, 10, DebugReply> {
  std::uint64_t reply_id = 0;
  SessionId session{};
  auto fields() { return std::tie(reply_id, session); }
};

struct Stat : RequestTraits<ServiceId::stat, 6, StatReply> {
  std::uint64_t reply_id = 0;
  SessionId session{};
  auto fields() { return std::tie(reply_id, session); }
};

struct Batch : RequestTraits<ServiceId::batch, 4, BatchReply> {
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Opcode : std::uint32_t { none = 0, run = 1, stop = 2, query = 3 };

  std::uint64_t reply_id = 0;
  SessionId session{};
  std::uint64_t batch = 0;
  Opcode opcode{};
  /// For Opcode::query: 0 for the whole batch, or a 1-based test index.
  std::uint32_t test_index = 0;
  /// For Opcode::stop: nonzero cancels the RPCs in flight.
  std::uint32_t abort = 0;
  auto fields() { return std::tie(reply_id, session, batch, opcode, test_index, abort); }
};

inline constexpr std::uint16_t brw_read = 1;
inline constexpr std::uint16_t brw_write = 2;
/// LST_BRW_CHECK_DISCARD. Treated as Check::none on receipt, and never sent: it halts Lustre 2.16.
inline constexpr std::uint16_t check_discard = 4;

struct BrwInBytes {
  std::uint16_t direction = 0, check = 0;
  std::uint32_t length = 0, offset = 0;
  auto fields() { return std::tie(direction, check, length, offset); }
};

/// The brw parameters of a session with features 0.
struct BrwInPages {
  std::uint32_t direction = 0, pages = 0, check = 0;
  auto fields() { return std::tie(direction, pages, check); }
};

template <class Parameters>
struct BasicAddTest : RequestTraits<ServiceId::test, 8, GenericReply> {
  std::uint64_t reply_id = 0;
  std::uint64_t bulk_id = 0;
  SessionId session{};
  std::uint64_t batch = 0;
  ServiceId test{};
  /// Client: the RPC count per unit, negative for unlimited. Server: a hint for the buffer count.
  std::int32_t loops = 0;
  std::uint32_t concurrency = 0;
  std::uint8_t is_client = 0;
  std::uint8_t stop_on_error = 0;
  std::uint32_t destination_count = 0;
  Parameters brw{};
  /// With `pinning_magic`, a client sends only from `source`, and only to the listed NIDs.
  std::uint64_t extension = 0;
  PackedNid source{};
  auto fields() {
    return std::tie(reply_id, bulk_id, session, batch, test, loops, concurrency, is_client,
                    stop_on_error, destination_count, brw, padding<50>, extension, source);
  }
};
using AddTest = BasicAddTest<BrwInBytes>;

struct Ping : RequestTraits<ServiceId::ping, 14, PingReply> {
  std::uint64_t reply_id = 0;
  std::uint32_t magic = ping_magic;
  std::uint32_t sequence = 0;
  /// The send time. Servers ignore it.
  std::uint64_t seconds = 0, nanoseconds = 0;
  auto fields() { return std::tie(reply_id, magic, sequence, seconds, nanoseconds); }
};

struct Brw : RequestTraits<ServiceId::brw, 12, BrwReply> {
  std::uint64_t reply_id = 0;
  std::uint64_t bulk_id = 0;
  std::uint32_t direction = 0, length = 0, check = 0;
  auto fields() { return std::tie(reply_id, bulk_id, direction, length, check); }
};

}  // namespace ulnet::selftest
