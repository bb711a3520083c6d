// The entries that one worker has exposed. Any worker may match against them, under a lock that is
// held for one hash lookup. Only the owning worker adds and removes entries and runs their
// handlers.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/immovable.hpp"
#include "base/pool.hpp"
#include "portals/match_entry.hpp"
#include "portals/match_table.hpp"
#include "runtime/spin_lock.hpp"

namespace ulnet::portals {

enum class Match : std::uint8_t {
  none,      ///< No entry matches.
  no_space,  ///< The first matching entry has no space for the request, which ends the search.
  matched,   ///< The reference is set and its buffer is open.
};

constexpr std::uint64_t get_portal_bit(Portal portal) { return std::uint64_t{1} << portal; }

class alignas(64) Partition : base::Immovable {
 public:
  explicit Partition(std::size_t index) : index_(index) {}
  ~Partition();

  // Thread-safe.

  Match match(const Request& request, EntryReference& reference);
  /// Returns true if `portal` has any entry. Lock-free.
  [[nodiscard]] bool has_entries(Portal portal) const {
    return (active_portals_ & get_portal_bit(portal)) != 0;
  }

  // Only on the owning worker.

  /// The returned entry stays valid until it is passed to release().
  Result<MatchEntry*> expose(const ConstBuffers& memory, const Exposure& exposure,
                             EventHandler handler);
  /// Stops matches and events and revokes the memory. Returns the number of transfers aborted.
  std::size_t close(MatchEntry& entry);
  void close_all();
  /// Stops matches, but lets transfers in progress complete.
  void retire(MatchEntry& entry);
  /// Frees `entry` as soon as it can have no further event.
  void release(MatchEntry& entry);
  /// Ends a transfer: drops `reference` and runs the entry's handler. Returns true if the transfer
  /// should be acknowledged.
  bool complete(EntryReference& reference, Event& event);

 private:
  void remove_from_table(MatchEntry& entry);
  void reclaim(MatchEntry& entry);

  std::size_t index_;
  runtime::SpinLock lock_;
  std::atomic<std::uint64_t> active_portals_{0};
  std::array<MatchTable, portal_count> tables_;

  base::Pool<MatchEntry> pool_;
  base::List<MatchEntry> open_entries_;
  base::List<MatchEntry> closed_entries_;
};

}  // namespace ulnet::portals
