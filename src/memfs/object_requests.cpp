// The requests for objects, which are on an OST or on an MDT.
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "lustre/wire/ost.hpp"
#include "memfs/requests.hpp"

namespace ulnet::memfs {
namespace {

using lustre::Niobuf;
using lustre::Obdo;
using lustre::page_bytes;

Result<const Object*> find_object(const Request& request, const fs::ObjectId& id) {
  const Object* const object = request.target.volume.find(lustre::to_resource(id));
  if (object == nullptr) return fs::fail_with_errno(ENOENT);
  return object;
}

Result<lustre::LockScope> get_data_scope(const Request& request, const fs::ObjectId& id,
                                         const lustre::Extent& extent) {
  if (request.target.id.kind == TargetKind::ost) return lustre::LockScope::for_extent(id, extent);
  return lustre::LockScope::for_inode(lustre::to_fid(lustre::to_resource(id)),
                                      lustre::inode_bit::dom);
}

/// For a getattr or seek: takes the lock that `obdo` asks for, if any.
Task<Result<LocalLock>> lock_object(const Request& request, const Obdo& obdo) {
  if (!obdo.has_flag(lustre::obdo_flag::server_lock)) co_return LocalLock();
  const bool should_flush = obdo.has_flag(lustre::obdo_flag::flush);
  co_return co_await request.acquire_lock(
      get_data_scope(request, obdo.object, {}),
      should_flush ? LockMode::protected_write : LockMode::protected_read);
}

/// The data of a read, cut into the parts of its bulk transfer. A part that is contiguous in the
/// store is not copied.
class ReadData {
 public:
  ReadData(const SparseData& data, std::span<const Niobuf> niobufs) {
    // Each part has 256 pages, a partial one counting as whole.
    constexpr std::size_t pages_per_part = max_payload_bytes / page_bytes;
    std::vector<Niobuf> ranges;
    std::size_t free_page_count = pages_per_part;
    for (const Niobuf& niobuf : niobufs) {
      const std::uint64_t end = std::min(niobuf.offset + niobuf.size_bytes, data.get_size());
      for (std::uint64_t offset = niobuf.offset; offset < end;) {
        const std::uint64_t first_page = offset / page_bytes;
        const std::uint64_t next = std::min(end, (first_page + free_page_count) * page_bytes);
        ranges.push_back(
            {.offset = offset, .size_bytes = static_cast<std::uint32_t>(next - offset)});
        free_page_count -= ((next - 1) / page_bytes) - first_page + 1;
        offset = next;
        if (free_page_count > 0) continue;
        add_part(data, std::exchange(ranges, {}));
        free_page_count = pages_per_part;
      }
    }
    if (!ranges.empty()) add_part(data, ranges);
  }

  [[nodiscard]] std::span<const Bytes> get_parts() const { return parts_; }

  void corrupt() {
    if (parts_.empty()) return;
    lustre::Bytes& copy = copies_.emplace_back(parts_.front().begin(), parts_.front().end());
    copy[copy.size() / 2] = ~copy[copy.size() / 2];
    parts_.front() = copy;
  }

 private:
  void add_part(const SparseData& data, std::span<const Niobuf> ranges) {
    if (auto slice = data.find_contiguous(ranges[0].offset, ranges[0].size_bytes);
        slice && ranges.size() == 1) {
      parts_.push_back(slices_.emplace_back(std::move(*slice)).bytes);
      return;
    }
    lustre::Bytes& copy = copies_.emplace_back();
    for (const Niobuf& range : ranges) {
      copy.resize(copy.size() + range.size_bytes);
      data.read(range.offset, std::span(copy).last(range.size_bytes));
    }
    parts_.emplace_back(copy);
  }

  std::vector<Bytes> parts_;
  std::vector<Slice> slices_;
  std::vector<lustre::Bytes> copies_;
};

Result<void> validate_read(const Request& request, const lustre::ost::ReadRequest& read) {
  if (const auto valid_read = read.validate(); !valid_read) {
    return request.trap(std::format("an invalid read: {}", valid_read.error().message));
  }
  const Obdo& obdo = read.get_obdo();
  const bool is_inline = obdo.has_flag(lustre::obdo_flag::short_io);
  constexpr std::uint32_t max_inline_bytes = 256U << 10U;
  if (read.get_total_bytes() >
      (is_inline ? max_inline_bytes : request.client.features.max_io_bytes)) {
    return request.trap(std::format("a read of {} bytes", read.get_total_bytes()));
  }
  if (obdo.has(lustre::valid::lock_handle)) {
    const Lock* const lock = request.target.locks.find_lock(obdo.lock_handle);
    if (lock != nullptr && lock->holder != &request.client) {
      return request.trap("the lock handle of another connection");
    }
  }
  return {};
}

/// Takes the lock of a lockless read, or checks that the client has one.
Task<Result<LocalLock>> lock_read(const Request& request, const lustre::ost::ReadRequest& read) {
  const Niobuf& first = read.get_niobufs().front();
  const Niobuf& last = read.get_niobufs().back();
  const Result<lustre::LockScope> scope =
      get_data_scope(request, read.get_obdo().object,
                     {.first = first.offset, .last = last.offset + last.size_bytes - 1});
  if ((first.flags & lustre::niobuf_flag::server_lock) != 0 || !scope) {
    co_return co_await request.acquire_lock(scope, LockMode::protected_read);
  }
  if (request.target.id.kind == TargetKind::ost &&
      !request.target.locks.has_granted_lock(request.client, *scope)) {
    co_return fs::fail_with_errno(ESTALE);
  }
  co_return LocalLock();
}

}  // namespace

/// Targets share the capacity, so each reports what it stores and an equal part of what is free.
Task<Result<void>> handle_statfs(Request& request) {
  const Store& store = request.cluster.store;
  const Volume& volume = request.target.volume;
  const bool is_mdt = request.target.id.kind == TargetKind::mdt;
  const std::uint64_t target_count =
      is_mdt ? store.get_mdt_count() : store.get_ost_indexes().size();
  const std::uint64_t free_bytes =
      store.capacity.get_free_bytes() / std::max<std::uint64_t>(target_count, 1);
  const std::uint64_t used_bytes =
      volume.get_stored_bytes() + (volume.inode_count * inode_cost_bytes);
  const std::uint64_t free_blocks = free_bytes / page_bytes;
  const std::uint64_t free_inodes = free_bytes / inode_cost_bytes;
  constexpr std::uint32_t non_rotational = 0x200;  // OS_STATFS_NONROT
  co_return request.reply(lustre::Statfs{
      .blocks = free_blocks + ((used_bytes + page_bytes - 1) / page_bytes),
      .free_blocks = free_blocks,
      .available_blocks = free_blocks,
      .inodes = free_inodes + (is_mdt ? volume.inode_count : volume.get_object_count()),
      .free_inodes = free_inodes,
      .block_bytes = page_bytes,
      .state = non_rotational,
      .max_name_bytes = lustre::max_name_bytes,
      .max_object_bytes = max_object_bytes});
}

Task<Result<void>> handle_object_getattr(Request& request) {
  const auto obdo = request.decode<Obdo>();
  if (!obdo) co_return fail(obdo.error());
  const Result<LocalLock> lock = co_await lock_object(request, *obdo);
  if (!lock) co_return fail(lock.error());
  const Result<const Object*> found = find_object(request, obdo->object);
  if (!found) co_return fail(found.error());
  const Object& object = **found;
  Obdo reply = lustre::make_obdo(obdo->object);
  reply.valid |= lustre::valid::size | lustre::valid::blocks | lustre::valid::times;
  reply.size_bytes = object.data.get_size();
  reply.block_count = object.data.get_block_count();
  reply.access_time = object.times.access;
  reply.modification_time = object.times.modification;
  reply.change_time = object.times.change;
  reply.add_flags(lustre::obdo_flag::flush);
  co_return request.reply(reply);
}

/// As in Lustre, the status is 0 even if the result is -ENXIO.
Task<Result<void>> handle_seek(Request& request) {
  auto obdo = request.decode<Obdo>();
  if (!obdo) co_return fail(obdo.error());
  const std::uint64_t offset = obdo->size_bytes;
  if ((obdo->mode != SEEK_DATA && obdo->mode != SEEK_HOLE) || offset > max_object_bytes) {
    co_return fs::fail_with_errno(EPROTO);
  }
  const Result<LocalLock> lock = co_await lock_object(request, *obdo);
  if (!lock) co_return fail(lock.error());
  const Result<const Object*> object = find_object(request, obdo->object);
  if (!object) co_return fail(object.error());
  const SparseData& data = (*object)->data;
  obdo->size_bytes = obdo->mode == SEEK_HOLE
                         ? data.seek_hole(offset)
                         : data.seek_data(offset).value_or(static_cast<std::uint64_t>(-ENXIO));
  co_return request.reply(*obdo);
}

Task<Result<void>> handle_sync_object(Request& request) {
  co_return request.decode<Obdo>().and_then(
      [&](const Obdo& obdo) { return request.reply(lustre::make_obdo(obdo.object)); });
}

Task<Result<void>> handle_read(Request& request) {
  const auto read = request.decode<lustre::ost::ReadRequest>();
  if (!read) co_return fail(read.error());
  if (auto valid_read = validate_read(request, *read); !valid_read) co_return valid_read;
  const Obdo& obdo = read->get_obdo();
  Result<LocalLock> lock = co_await lock_read(request, *read);
  const Result<const Object*> object = find_object(request, obdo.object);
  if (!object) co_return fail(object.error());
  if (!lock) co_return fail(lock.error());
  ReadData data((*object)->data, read->get_niobufs());
  lock->reset();  // Later changes do not affect `data`.

  lustre::ost::ReadReply reply{.obdo = lustre::make_obdo(obdo.object)};
  if (const std::optional<lustre::ChecksumType> type = obdo.get_checksum_type()) {
    lustre::Checksum checksum(*type);
    for (const Bytes part : data.get_parts()) checksum.add(part);
    reply.obdo.set_checksum(*type, checksum.get_value());
  }
  if (request.should_corrupt_bulk) data.corrupt();
  const rpc::TransferMemory memory{.parts = data.get_parts()};
  if (obdo.has_flag(lustre::obdo_flag::short_io)) {
    for (const Bytes part : memory.parts) reply.inline_data.append_range(part);
  } else if (auto pushed = co_await request.push(memory); !pushed) {
    co_return pushed;
  }
  request.cluster.report.read_bytes += memory.get_size();
  co_return request.reply(reply, static_cast<std::int32_t>(memory.get_size()));
}

}  // namespace ulnet::memfs
