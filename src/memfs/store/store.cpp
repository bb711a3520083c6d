#include "memfs/store/store.hpp"

#include <algorithm>
#include <chrono>
#include <format>
#include <ulnet/fs/error.hpp>

#include "memfs/store/file_data.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

/// FID_SEQ_NORMAL.
constexpr std::uint64_t first_sequence = 0x200000400;
/// LUSTRE_SEQ_SUPER_WIDTH. Each target has one range of this size; those of OSTs follow the MDTs'.
constexpr std::uint64_t sequences_per_target = std::uint64_t{1} << 30U;
constexpr std::uint64_t first_ost_range = 0x10000;
/// LUSTRE_METADATA_SEQ_MAX_WIDTH.
constexpr std::uint64_t fids_per_sequence = 0x20000;
constexpr std::uint64_t directory_bytes = 4096;

constexpr std::uint64_t get_range_start(std::uint64_t range_index) {
  return first_sequence + (range_index * sequences_per_target);
}

fs::Fid make_fid(std::uint64_t range_index, std::uint64_t serial_number) {
  return {.sequence = get_range_start(range_index) + (serial_number / fids_per_sequence),
          .object_id = static_cast<std::uint32_t>(serial_number % fids_per_sequence) + 1};
}

}  // namespace

std::optional<lustre::SequenceRange> find_sequence_range(std::uint64_t sequence) {
  if (sequence == root_fid.sequence) return {{.start = sequence, .end = sequence + 1}};
  if (sequence < first_sequence || sequence >= get_range_start(first_ost_range)) return {};
  const std::uint64_t index = (sequence - first_sequence) / sequences_per_target;
  return {{.start = get_range_start(index),
           .end = get_range_start(index + 1),
           .target_index = static_cast<std::uint32_t>(index)}};
}

TargetId get_mdt(const fs::Fid& fid) {
  return {TargetKind::mdt,
          find_sequence_range(fid.sequence).value_or(lustre::SequenceRange{}).target_index};
}

std::int64_t get_current_time() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

const Object* Volume::find(const lustre::Resource& resource) const {
  const auto entry = objects_.find(resource);
  return entry != objects_.end() ? &entry->second : nullptr;
}

void Volume::destroy(const fs::ObjectId& id) {
  update(id, [](Object& object) { object.data.truncate(0); });
  objects_.erase(lustre::to_resource(id));
}

Volume& Store::add_volume(const TargetId& id, bool is_allocatable) {
  if (id.kind == TargetKind::mdt) ++mdt_count_;
  if (id.kind == TargetKind::ost && is_allocatable) {
    ost_indexes_.insert(std::ranges::upper_bound(ost_indexes_, id.index), id.index);
  }
  return volumes_[id];
}

Inode* Store::find_inode(const fs::Fid& fid) {
  const auto entry = inodes_.find(fid);
  return entry != inodes_.end() ? &entry->second : nullptr;
}

fs::Fid Store::allocate_fid(std::uint32_t mdt_index) {
  if (inodes_.empty()) return root_fid;
  return make_fid(mdt_index, get_volume({TargetKind::mdt, mdt_index}).allocated_count++);
}

Result<Inode*> Store::create_inode(std::uint32_t mdt_index, std::uint32_t mode) {
  if (mdt_index >= mdt_count_) {
    return fs::fail_with_errno(ENODEV, std::format("there is no MDT with index {}; the count is {}",
                                                   mdt_index, mdt_count_));
  }
  if (const auto reserved = capacity.reserve(inode_cost_bytes); !reserved) {
    return fail(reserved.error());
  }
  const fs::Fid fid = allocate_fid(mdt_index);
  const std::int64_t now = get_current_time();
  Inode& inode = inodes_[fid];
  inode = {.fid = fid, .mode = mode, .times = {now, now, now}, .birth_time = now};
  if (S_ISDIR(mode)) {
    inode.directory = std::make_unique<Directory>();
    inode.directory->layout.mdt_index = mdt_index;
    inode.size_bytes = directory_bytes;
    inode.block_count = directory_bytes / 512;
  }
  ++get_volume(get_mdt(fid)).inode_count;
  return &inode;
}

void Store::destroy_if_unused(Inode& inode) {
  if (inode.link_count > 0 || inode.open_count > 0) return;
  if (inode.is_regular_file()) destroy_objects(*this, get_layout(inode));
  if (inode.directory) {
    for (const fs::DirectoryStripe& stripe : inode.directory->layout.stripes) {
      erase_inode(get_inode(stripe.fid));
    }
  }
  erase_inode(inode);
}

void Store::erase_inode(Inode& inode) {
  capacity.release(inode_cost_bytes);
  for (const fs::Xattr& xattr : inode.xattrs) capacity.release(get_cost(xattr));
  const fs::Fid fid = inode.fid;
  --get_volume(get_mdt(fid)).inode_count;
  inodes_.erase(fid);
}

/// From the upper half of the MDT's range.
lustre::SequenceRange Store::allocate_sequence(std::uint32_t mdt_index) {
  constexpr std::uint64_t half = sequences_per_target / 2;
  const std::uint64_t start = get_range_start(mdt_index) + half + (client_sequence_count_++ % half);
  return {.start = start, .end = start + 1, .target_index = mdt_index};
}

std::size_t Store::choose_first_ost(std::size_t stripe_count) {
  const std::size_t position = next_ost_position_ % ost_indexes_.size();
  next_ost_position_ = position + stripe_count;
  return position;
}

/// OSTs with odd indexes use sequence 0, as old ones do, so that clients meet both encodings.
fs::ObjectId Store::create_object(std::uint32_t ost_index) {
  Volume& volume = get_volume({TargetKind::ost, ost_index});
  const std::uint64_t serial_number = volume.allocated_count++;
  const fs::ObjectId id =
      ost_index % 2 == 1 ? fs::ObjectId{.first_word = serial_number + 1}
                         : fs::to_object_id(make_fid(first_ost_range + ost_index, serial_number));
  volume.create(id);
  return id;
}

/// FNV-1a, with a multiplication that mixes the last bytes into the high bits.
std::uint64_t Store::hash_name(std::string_view name) const {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : name) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  hash = (hash ^ (hash >> 32U)) * 0x9e3779b97f4a7c15;
  // The top bit stays clear, because a cookie is also a file offset.
  const std::uint64_t kept = hash >> (64 - directory_hash_bits_) << (63 - directory_hash_bits_);
  return std::max<std::uint64_t>(kept, 2);
}

}  // namespace ulnet::memfs
