// The internal form of a region: LNet's match entry and memory descriptor combined.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <ulnet/buffers.hpp>
#include <ulnet/region.hpp>
#include <utility>

#include "base/immovable.hpp"
#include "base/list.hpp"
#include "portals/transfer_buffer.hpp"

namespace ulnet::portals {

/// An incoming PUT or GET to be matched.
struct Request {
  Access kind = Access::put;
  Portal portal = 0;
  std::uint64_t match_bits = 0;
  /// All NIDs of the sending node. An entry restricted to any of them matches.
  std::span<const Nid> sender_nids;
  Pid sender_pid = lustre_pid;
  std::size_t offset = 0;
  std::size_t size = 0;
};

/// A byte range within a region.
struct Extent {
  std::size_t offset = 0;
  std::size_t size = 0;
  friend bool operator==(const Extent&, const Extent&) = default;
};

/// One transfer's reference to an entry, held from the match until its event has been delivered.
struct EntryReference : base::Hook<EntryReference> {
  explicit EntryReference(TransferBuffer& transfer_buffer) : buffer(&transfer_buffer) {}

  TransferBuffer* buffer;
  MatchEntry* entry = nullptr;
  /// The index of the partition, and therefore the worker, that owns `entry`.
  std::size_t owner = 0;
  Extent extent;
};

class MatchEntry : public base::Hook<>, base::Immovable {
 public:
  MatchEntry(const ConstBuffers& memory, const Exposure& exposure, EventHandler handler)
      : memory_(memory), exposure_(exposure), handler_(std::move(handler)) {}

  /// Reserves space for `request` and decrements the threshold. Returns nullopt if it does not fit.
  std::optional<Extent> reserve(const Request& request) {
    const bool append = exposure_.placement == Placement::append;
    const std::size_t offset = append ? append_offset_ : request.offset;
    if (offset > memory_.size()) return std::nullopt;
    const std::size_t available =
        std::min(memory_.size() - offset, exposure_.max_size.value_or(~0UL));
    if (request.size > available && !exposure_.truncate) return std::nullopt;

    const Extent extent{.offset = offset, .size = std::min(request.size, available)};
    if (append) append_offset_ += extent.size;
    if (exposure_.threshold) --*exposure_.threshold;
    return extent;
  }

  [[nodiscard]] bool is_exhausted() const {
    return exposure_.threshold == 0U || exposure_.max_size > memory_.size() - append_offset_;
  }

  /// Returns true if the node has been destroyed, so the Region must delete this entry.
  [[nodiscard]] bool is_orphaned() const { return orphaned_; }

 private:
  friend class MatchTable;
  friend class Partition;

  // Guarded by the partition's lock.
  ConstBuffers memory_;
  Exposure exposure_;
  std::size_t append_offset_ = 0;
  /// A circular list of the entries with the same key, in match order. Null when not in the table.
  MatchEntry* next_ = nullptr;
  MatchEntry* previous_ = nullptr;
  std::int64_t rank_ = 0;
  base::List<EntryReference, EntryReference> references_;

  // Used only on the owning worker.
  EventHandler handler_;
  bool has_region_ = true;
  bool in_handler_ = false;
  bool closed_ = false;
  /// Not in the table and without references, so no further event can occur.
  bool drained_ = false;
  bool orphaned_ = false;
};

}  // namespace ulnet::portals
