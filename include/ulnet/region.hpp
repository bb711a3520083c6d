// The target side: memory that peers may write with PUT or read with GET.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ulnet/callback.hpp>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/operations.hpp>
#include <utility>

namespace ulnet {

class Worker;
namespace portals {
class MatchEntry;
}

enum class Access : std::uint8_t { put = 1, get = 2 };

constexpr Access operator|(Access a, Access b) {
  return static_cast<Access>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr bool allows(Access allowed, Access requested) {
  return (static_cast<unsigned>(allowed) & static_cast<unsigned>(requested)) != 0;
}

/// Determines the offset of a message within a region.
enum class Placement : std::uint8_t {
  remote_offset,  ///< The offset in the message header.
  append,         ///< The end of the previous message.
};

/// Where a region is inserted in its worker's match list. The first matching region receives a
/// message.
enum class Position : std::uint8_t { back, front };

/// The match criteria and options of a region.
struct Exposure {
  Portal portal = 0;
  std::uint64_t match_bits = 0;
  /// Bits in which a message may differ from `match_bits`.
  std::uint64_t ignore_bits = 0;
  /// Any sender by default. A NID matches all known NIDs of the same node, and all its processes
  /// unless a PID other than `lustre_pid` is given.
  ProcessId from{};
  Access allow = Access::put;
  Placement placement = Placement::remote_offset;
  /// The region is exhausted after this many messages.
  std::optional<std::uint64_t> threshold{};
  /// The maximum size of one message. An appending region is exhausted when less space remains.
  std::optional<std::size_t> max_size{};
  /// Truncate a message that does not fit, instead of dropping it.
  bool truncate = false;
  /// Acknowledge PUTs that request an ACK.
  bool acknowledge = true;
  Position position = Position::back;
};

/// Reports that a PUT was stored in a region, or that a GET was served from it.
struct Event {
  Access kind = Access::put;
  /// The sending process. It has the node's primary NID, or for a client (see NodeRole) `source`.
  ProcessId initiator;
  /// The sender's NID and the local NID that the message used. Send replies over this pair, to
  /// the PID of `initiator`.
  Nid source;
  Nid destination;
  std::uint64_t match_bits = 0;
  std::uint64_t header_data = 0;
  /// The part of the region that was written or read.
  std::size_t offset = 0;
  std::size_t size_bytes = 0;
  /// More than `size_bytes` if the message was truncated.
  std::size_t requested_bytes = 0;
  /// Set if the transfer failed. After a failed PUT, the contents of that part of the region are
  /// undefined.
  const Error* error = nullptr;
  /// The region is exhausted and was unlinked automatically. This is its last event.
  bool unlinked = false;
};

/// Runs on the worker that exposed the region, one event at a time, before a PUT is acknowledged.
using EventHandler = Callback<void(const Event&)>;

/// Keeps memory exposed until the Region or its node is destroyed.
class [[nodiscard]] Region {
 public:
  Region() = default;
  Region(Region&& other) noexcept
      : worker_(other.worker_), entry_(std::exchange(other.entry_, nullptr)) {}
  Region& operator=(Region&& other) noexcept {
    Region previous(std::move(*this));
    worker_ = other.worker_;
    entry_ = std::exchange(other.entry_, nullptr);
    return *this;
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() { unlink(); }

  /// Revokes access to the memory. After this returns, the memory is not accessed and the handler
  /// is not called. Returns the number of transfers that were in flight: each such PUT is aborted
  /// and not acknowledged, and each such GET is served completely or not at all.
  /// Call it on the region's worker, including from its handler, or on a thread that is not a
  /// worker.
  std::size_t unlink();

  /// Leaves the region exposed until it is exhausted or the node stops. The handler is destroyed
  /// afterwards, so it may own the memory. The threading rules of unlink() apply.
  void detach();

  explicit operator bool() const { return entry_ != nullptr; }

 private:
  friend class Worker;
  Region(Worker& worker, portals::MatchEntry& entry) : worker_(&worker), entry_(&entry) {}

  Worker* worker_ = nullptr;
  portals::MatchEntry* entry_ = nullptr;
};

}  // namespace ulnet
