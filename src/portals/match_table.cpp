#include "portals/match_table.hpp"

#include <span>
#include <utility>

namespace ulnet::portals {
namespace {

constexpr Nid any_nid;

/// A Nid converts to a ProcessId with `lustre_pid`, and then stands for the whole node.
bool has_specific_pid(const Exposure& exposure) {
  return exposure.from.pid != any_pid && exposure.from.pid != lustre_pid;
}

}  // namespace

MatchTable::MatchCriteria MatchTable::get_criteria(const Exposure& exposure) {
  return {.ignore_bits = exposure.ignore_bits,
          .by_nid = !exposure.from.nid.is_any(),
          .by_pid = has_specific_pid(exposure),
          .allow = exposure.allow};
}

MatchTable::Key MatchTable::get_key(const Exposure& exposure) {
  return {.bits = exposure.match_bits & ~exposure.ignore_bits,
          .nid = exposure.from.nid.is_any() ? any_nid : exposure.from.nid,
          .pid = has_specific_pid(exposure) ? exposure.from.pid : any_pid};
}

MatchTable::Group& MatchTable::get_or_add_group(const Exposure& exposure) {
  const MatchCriteria criteria = get_criteria(exposure);
  for (Group& group : std::span(groups_).first(active_group_count_)) {
    if (group.criteria == criteria) return group;
  }
  if (active_group_count_ == groups_.size()) groups_.emplace_back();
  Group& group = groups_[active_group_count_++];
  group.criteria = criteria;
  return group;
}

void MatchTable::insert(MatchEntry& entry) {
  const bool front = entry.exposure_.position == Position::front;
  ++insert_count_;
  entry.rank_ = front ? -insert_count_ : insert_count_;

  MatchEntry*& first = get_or_add_group(entry.exposure_).heads[get_key(entry.exposure_)];
  entry.next_ = first != nullptr ? first : &entry;
  entry.previous_ = first != nullptr ? first->previous_ : &entry;
  entry.next_->previous_ = &entry;
  entry.previous_->next_ = &entry;
  if (first == nullptr || front) first = &entry;
}

void MatchTable::remove(MatchEntry& entry) {
  Group& group = get_or_add_group(entry.exposure_);
  const auto ring = group.heads.find(get_key(entry.exposure_));
  if (entry.next_ == &entry) {
    group.heads.erase(ring);
  } else {
    if (ring->second == &entry) ring->second = entry.next_;
    entry.next_->previous_ = entry.previous_;
    entry.previous_->next_ = entry.next_;
  }
  entry.next_ = entry.previous_ = nullptr;

  if (group.heads.empty()) {
    Group& last = groups_[--active_group_count_];
    if (&group != &last) std::swap(group, last);
  }
}

MatchEntry* MatchTable::find(const Request& request) const {
  MatchEntry* best = nullptr;
  for (const auto& [criteria, heads] : std::span(groups_).first(active_group_count_)) {
    if (!allows(criteria.allow, request.kind)) continue;
    for (const Nid& nid : request.sender_nids) {
      const auto ring = heads.find(KeyView{.bits = request.match_bits & ~criteria.ignore_bits,
                                           .nid = criteria.by_nid ? nid : any_nid,
                                           .pid = criteria.by_pid ? request.sender_pid : any_pid});
      if (ring != heads.end() && (best == nullptr || ring->second->rank_ < best->rank_)) {
        best = ring->second;
      }
      if (!criteria.by_nid) break;
    }
  }
  return best;
}

}  // namespace ulnet::portals
