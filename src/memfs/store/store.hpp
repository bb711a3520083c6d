// The inodes and objects of all targets. It knows nothing of locks, clients or the network: each
// function changes the state at once, and its caller has revoked the locks that cover it.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_map.hpp>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "lustre/wire/lock.hpp"
#include "lustre/wire/mdt.hpp"
#include "lustre/wire/target.hpp"
#include "memfs/store/inode.hpp"

namespace ulnet::memfs {

using lustre::TargetKind;

inline constexpr fs::Fid root_fid{.sequence = 0x200000007, .object_id = 1};
/// What one inode counts against the capacity: about the memory of it, its name and one object.
inline constexpr std::uint64_t inode_cost_bytes = 768;

struct TargetId {
  TargetKind kind = TargetKind::mgs;
  std::uint32_t index = 0;
  friend auto operator<=>(const TargetId&, const TargetId&) = default;
};

/// Returns the range of an MDT that holds `sequence`, whether or not that MDT exists.
std::optional<lustre::SequenceRange> find_sequence_range(std::uint64_t sequence);
/// Returns the MDT of an inode that exists.
TargetId get_mdt(const fs::Fid& fid);

/// In seconds since the epoch.
std::int64_t get_current_time();

struct Object {
  SparseData data;
  Times times;
};

/// The objects of one OST, or the data of one MDT's files.
class Volume {
 public:
  /// Returns null if there is none. The result is valid until an object is created or destroyed.
  [[nodiscard]] const Object* find(const lustre::Resource& resource) const;

  void create(const fs::ObjectId& id) { objects_.try_emplace(lustre::to_resource(id)); }
  void destroy(const fs::ObjectId& id);
  /// Calls `change` with the object, which exists.
  template <class Change>
  void update(const fs::ObjectId& id, const Change& change) {
    Object& object = objects_.at(lustre::to_resource(id));
    stored_bytes_ -= object.data.get_stored_bytes();
    change(object);
    stored_bytes_ += object.data.get_stored_bytes();
  }

  [[nodiscard]] std::uint64_t get_stored_bytes() const { return stored_bytes_; }
  [[nodiscard]] std::uint64_t get_object_count() const { return objects_.size(); }

  std::uint64_t inode_count = 0;
  /// The number of FIDs or object IDs that have been allocated.
  std::uint64_t allocated_count = 0;

 private:
  boost::unordered_flat_map<lustre::Resource, Object> objects_;
  std::uint64_t stored_bytes_ = 0;
};

class Store : base::Immovable {
 public:
  Store(std::uint64_t capacity_bytes, unsigned directory_hash_bits)
      : capacity(capacity_bytes), directory_hash_bits_(directory_hash_bits) {}

  /// MDTs are added in index order. New files use only OSTs that are `is_allocatable`.
  Volume& add_volume(const TargetId& id, bool is_allocatable);
  [[nodiscard]] Volume& get_volume(const TargetId& id) { return volumes_.at(id); }
  [[nodiscard]] std::uint32_t get_mdt_count() const { return mdt_count_; }
  [[nodiscard]] const std::vector<std::uint32_t>& get_ost_indexes() const { return ost_indexes_; }

  /// Returns null if there is none.
  [[nodiscard]] Inode* find_inode(const fs::Fid& fid);
  [[nodiscard]] Inode& get_inode(const fs::Fid& fid) { return inodes_.at(fid); }
  /// The inode has no links. The first one is the root.
  Result<Inode*> create_inode(std::uint32_t mdt_index, std::uint32_t mode);
  /// Destroys the inode, its stripes and its objects, if it has no link and is not open.
  void destroy_if_unused(Inode& inode);

  /// Returns a sequence that no inode uses, for a client.
  lustre::SequenceRange allocate_sequence(std::uint32_t mdt_index);
  /// Returns the index in get_ost_indexes() of the first stripe of a new component.
  std::size_t choose_first_ost(std::size_t stripe_count);
  fs::ObjectId create_object(std::uint32_t ost_index);

  /// Never 0 or 1, which are those of `.` and `..`.
  [[nodiscard]] std::uint64_t hash_name(std::string_view name) const;

  Capacity capacity;
  /// `mdt_max_mdsize`: the size of the largest layout so far.
  std::uint32_t max_layout_bytes = 128;

 private:
  fs::Fid allocate_fid(std::uint32_t mdt_index);
  void erase_inode(Inode& inode);

  const unsigned directory_hash_bits_;
  std::map<TargetId, Volume> volumes_;
  boost::unordered_map<fs::Fid, Inode> inodes_;
  std::uint32_t mdt_count_ = 0;
  std::vector<std::uint32_t> ost_indexes_;
  std::size_t next_ost_position_ = 0;
  std::uint64_t client_sequence_count_ = 0;
};

}  // namespace ulnet::memfs
