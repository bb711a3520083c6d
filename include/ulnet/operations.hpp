// The parameters and results of the operations that an initiator starts.
//
// The option types own no resources, so they are trivially copyable and safe as temporaries in a
// co_await expression.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <ulnet/callback.hpp>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/time.hpp>
#include <vector>

namespace ulnet {

/// Selects a service on a node, like a port number. Portal 0 is reserved for LNet.
using Portal = std::uint32_t;
inline constexpr Portal portal_count = 64;

/// The address of memory that a peer has exposed.
struct Remote {
  ProcessId peer;
  Portal portal = 0;
  std::uint64_t match_bits = 0;
  /// Used only by regions exposed with `Placement::remote_offset`.
  std::uint32_t offset = 0;
  /// The local NID to send from. With the wildcard, the node balances messages over all rails. With
  /// a NID, another rail is used only if the rail from that NID has failed.
  Nid source{};
  /// For a GET: declares that the reply fills the buffer, which saves a round trip on o2ib. On o2ib
  /// a shorter reply is then an error.
  bool whole_reply = false;
  /// Allows a resend on another path after the message was transmitted, so it may arrive twice. If
  /// false, only messages that were never transmitted are resent.
  bool allow_duplicates = false;
  /// Sends the message ahead of those that wait for a credit, as for a ping. For occasional
  /// messages that must not time out on a busy path.
  bool urgent = false;
  /// Uses only `peer.nid` and, unless it is the wildcard, `source`. If that rail fails, so does the
  /// operation. For measuring or checking one rail.
  bool pinned = false;
};

/// The timeout and cancellation of an operation.
struct Limits {
  /// `Config::timeout` if unset.
  std::optional<Duration> timeout{};
  /// Cancels the operation, from any thread. The token is copied when the operation starts.
  const std::stop_token* stop = nullptr;
};

struct PutOptions {
  /// Complete when the peer acknowledges that it has stored the data, not when the data has been
  /// sent.
  bool ack = false;
  /// Eight bytes carried in the header and delivered as `Event::header_data`.
  std::uint64_t header_data = 0;
  std::optional<Duration> timeout{};
  const std::stop_token* stop = nullptr;
};

struct Transferred {
  /// Less than the buffer size if the peer reported that it truncated the message.
  std::size_t size_bytes = 0;
};

/// The contents of a node's ping buffer.
struct PeerInfo {
  struct Interface {
    Nid nid;
    bool up = true;
    friend bool operator==(const Interface&, const Interface&) = default;
  };

  /// The node's identity in events and in Lustre.
  Nid primary;
  /// Primary first, excluding `0@lo`.
  std::vector<Interface> interfaces;
  bool multi_rail = false;
  bool discovery = false;
  bool routing = false;
  /// Incremented whenever the node's interfaces change.
  std::uint32_t sequence = 0;

  friend bool operator==(const PeerInfo&, const PeerInfo&) = default;
};

/// Called exactly once with the result of an operation, on the worker on which the operation was
/// started.
template <class T>
using Completion = Callback<void(Result<T>)>;

}  // namespace ulnet
