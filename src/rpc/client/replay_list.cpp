#include "rpc/client/replay_list.hpp"

#include <cassert>
#include <utility>

namespace ulnet::rpc {

void ReplayList::insert(const std::shared_ptr<ReplayEntry>& entry) {
  assert(entry->list == nullptr);
  if (entry->transno <= last_committed_ && !entry->is_pinned) return;
  if (entries_.try_emplace(entry->transno, entry).second) entry->list = this;
}

void ReplayList::erase(ReplayEntry& entry) {
  assert(entry.list == this);
  entry.list = nullptr;
  entry.bulk_owner.reset();
  entries_.erase(entries_.find(entry.transno));
}

void ReplayList::erase_if_committed(ReplayEntry& entry) {
  if (entry.transno <= last_committed_ && !entry.is_pinned) erase(entry);
}

void ReplayList::set_last_committed(Transno last_committed) {
  auto next = entries_.upper_bound(std::exchange(last_committed_, last_committed));
  while (next != entries_.end() && next->first <= last_committed) {
    erase_if_committed(*(next++)->second);
  }
}

void ReplayList::clear() {
  while (!entries_.empty()) erase(*entries_.begin()->second);
}

std::shared_ptr<ReplayEntry> ReplayList::find_next(Transno transno) const {
  const auto next = entries_.upper_bound(transno);
  return next != entries_.end() ? next->second : nullptr;
}

}  // namespace ulnet::rpc
