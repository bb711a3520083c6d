#include "portals/partition.hpp"

#include <format>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

namespace ulnet::portals {
namespace {

std::optional<std::string> validate_exposure(const ConstBuffers& memory, const Exposure& exposure) {
  if (exposure.portal >= portal_count) {
    return std::format("exposure.portal must be at most {}, got {}", portal_count - 1,
                       exposure.portal);
  }
  if (memory.piece_count() > max_pieces) {
    return std::format("a region may have at most {} pieces, got {}", max_pieces,
                       memory.piece_count());
  }
  if (!allows(exposure.allow, Access::put | Access::get)) {
    return "exposure.allow must include Access::put or Access::get";
  }
  if (exposure.threshold == 0U) return "exposure.threshold must be positive, got 0";
  if (exposure.max_size && *exposure.max_size > memory.size()) {
    return std::format("exposure.max_size {} exceeds the region size {}", *exposure.max_size,
                       memory.size());
  }
  return std::nullopt;
}

}  // namespace

Partition::~Partition() {
  close_all();
  while (MatchEntry* entry = base::pop(closed_entries_)) entry->orphaned_ = true;
}

Result<MatchEntry*> Partition::expose(const ConstBuffers& memory, const Exposure& exposure,
                                      EventHandler handler) {
  if (auto error = validate_exposure(memory, exposure)) {
    return fail(Errc::invalid_argument, std::move(*error));
  }
  MatchEntry& entry = pool_.make(memory, exposure, std::move(handler));
  open_entries_.push_back(entry);

  const std::lock_guard lock(lock_);
  tables_[exposure.portal].insert(entry);
  if (!has_entries(exposure.portal)) active_portals_ |= get_portal_bit(exposure.portal);
  return &entry;
}

void Partition::remove_from_table(MatchEntry& entry) {
  const Portal portal = entry.exposure_.portal;
  tables_[portal].remove(entry);
  // A stale bit only costs a reader a lookup, so clearing one needs no memory ordering.
  if (tables_[portal].empty()) {
    active_portals_.store(active_portals_ & ~get_portal_bit(portal), std::memory_order_relaxed);
  }
}

Match Partition::match(const Request& request, EntryReference& reference) {
  if (!has_entries(request.portal)) return Match::none;
  const std::lock_guard lock(lock_);
  MatchEntry* const entry = tables_[request.portal].find(request);
  if (entry == nullptr) return Match::none;
  const auto extent = entry->reserve(request);
  if (!extent) return Match::no_space;
  if (entry->is_exhausted()) remove_from_table(*entry);

  reference.entry = entry;
  reference.owner = index_;
  reference.extent = *extent;
  reference.buffer->open(
      request.kind == Access::put ? TransferBuffer::Role::sink : TransferBuffer::Role::source,
      entry->memory_, extent->offset, extent->size);
  entry->references_.push_back(reference);
  return Match::matched;
}

bool Partition::complete(EntryReference& reference, Event& event) {
  MatchEntry& entry = *reference.entry;
  {
    const std::lock_guard lock(lock_);
    reference.unlink();
    entry.drained_ = entry.next_ == nullptr && entry.references_.empty();
  }
  const bool acknowledge = !entry.closed_ && entry.exposure_.acknowledge;
  if (!entry.closed_ && entry.handler_) {
    event.unlinked = entry.drained_;
    entry.in_handler_ = true;
    entry.handler_(event);
    entry.in_handler_ = false;
  }
  reclaim(entry);
  return acknowledge;
}

std::size_t Partition::close(MatchEntry& entry) {
  if (std::exchange(entry.closed_, true)) return 0;
  entry.unlink();
  closed_entries_.push_back(entry);
  {
    const std::lock_guard lock(lock_);
    if (entry.next_ != nullptr) remove_from_table(entry);
  }
  // An entry that is not in the table gains no references, and only this thread removes them.
  std::size_t aborted_count = 0;
  for (const EntryReference& reference : entry.references_) {
    reference.buffer->revoke();
    ++aborted_count;
  }
  entry.drained_ = aborted_count == 0;
  return aborted_count;
}

void Partition::close_all() {
  while (!open_entries_.empty()) {
    MatchEntry& entry = open_entries_.front();
    close(entry);
    reclaim(entry);
  }
}

void Partition::retire(MatchEntry& entry) {
  {
    const std::lock_guard lock(lock_);
    if (entry.next_ != nullptr) remove_from_table(entry);
    entry.drained_ = entry.references_.empty();
  }
  reclaim(entry);
}

void Partition::release(MatchEntry& entry) {
  entry.has_region_ = false;
  reclaim(entry);
}

void Partition::reclaim(MatchEntry& entry) {
  if (entry.in_handler_ || !(entry.closed_ || entry.drained_)) return;
  // Destroy the handler last, because it may own the Region and so re-enter this function.
  const EventHandler handler = std::move(entry.handler_);
  if (entry.drained_ && !entry.has_region_) pool_.recycle(entry);
}

}  // namespace ulnet::portals
