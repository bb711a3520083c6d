// Finds the first entry of one portal that matches a request, without a linear search.
//
// Entries are grouped by MatchCriteria: which bits they compare, and whether they compare the NID
// and the PID. Within a group, all entries that match a request have the same key, so one hash
// lookup finds them in order. The cost is proportional to the number of groups.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <vector>

#include "portals/match_entry.hpp"

namespace ulnet::portals {

class MatchTable {
 public:
  void insert(MatchEntry& entry);
  void remove(MatchEntry& entry);
  [[nodiscard]] MatchEntry* find(const Request& request) const;
  [[nodiscard]] bool empty() const { return active_group_count_ == 0; }

 private:
  struct Key {
    std::uint64_t bits;
    Nid nid;
    Pid pid;
  };
  /// A lookup key that refers to the NID, to avoid a copy per message.
  struct KeyView {
    std::uint64_t bits;
    const Nid& nid;
    Pid pid;
  };
  struct Hash {
    using is_transparent = void;
    std::size_t operator()(const auto& key) const {
      return key.bits ^ ((hash_value(key.nid) + key.pid) * 0xff51afd7ed558ccdU);
    }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(const auto& a, const auto& b) const {
      return a.bits == b.bits && a.pid == b.pid && a.nid == b.nid;
    }
  };

  struct MatchCriteria {
    std::uint64_t ignore_bits = 0;
    bool by_nid = false;
    bool by_pid = false;
    Access allow = Access::put;

    friend bool operator==(const MatchCriteria&, const MatchCriteria&) = default;
  };

  struct Group {
    MatchCriteria criteria;
    boost::unordered_flat_map<Key, MatchEntry*, Hash, Equal> heads;
  };

  static MatchCriteria get_criteria(const Exposure& exposure);
  static Key get_key(const Exposure& exposure);
  Group& get_or_add_group(const Exposure& exposure);

  /// Empty groups stay at the end and keep their memory, so inserting and removing one entry does
  /// not allocate.
  std::vector<Group> groups_;
  std::size_t active_group_count_ = 0;
  std::int64_t insert_count_ = 0;
};

}  // namespace ulnet::portals
