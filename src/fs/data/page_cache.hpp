// The cached data of all objects, in blocks of whole pages, and only under their locks.
//
// Blocks belong to objects and not to files, because locks and RPCs do. A block is as large as the
// read that missed, up to 1 MiB: random reads fetch no more than they need, and read-ahead has
// large blocks. RPCs transfer straight into them.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <memory>
#include <stop_token>

#include "base/list.hpp"
#include "fs/data/cache_block.hpp"
#include "lustre/osc/object.hpp"

namespace ulnet::fs {

class PageCache : base::Immovable {
 public:
  PageCache(Worker& worker, std::size_t capacity_bytes);

  /// Fills `buffer`, with zeros past the end of the object. It never waits for memory: if all of
  /// the cache is being loaded, it bypasses the cache.
  Task<Result<void>> read(lustre::osc::Object& object, lustre::ObjectBuffer buffer,
                          std::stop_token stop);
  /// Loads what it can of `range` without revoking another client's lock.
  Task<Result<void>> prefetch(lustre::osc::Object& object, lustre::ByteRange range,
                              std::stop_token stop);

  [[nodiscard]] std::size_t get_capacity_bytes() const { return capacity_bytes_; }
  [[nodiscard]] std::size_t get_used_bytes() const { return *used_bytes_; }

 private:
  using Blocks = boost::container::small_vector<std::shared_ptr<CacheBlock>, 4>;

  /// Awaits `function(part)` concurrently for the parts of `range` that each fill one RPC.
  template <class Function>
  Task<Result<void>> for_each_part(lustre::ByteRange range, Function function) const;
  Task<Result<void>> read_part(lustre::osc::Object& object, lustre::ObjectBuffer buffer,
                               std::stop_token stop);
  /// Serves the start of `buffer`, which is not cached. Returns the offset that it has reached.
  Task<Result<std::uint64_t>> read_missing(lustre::osc::Object& object, lustre::ObjectBuffer buffer,
                                           std::stop_token stop);
  Task<Result<void>> prefetch_part(lustre::osc::Object& object, lustre::ByteRange range,
                                   std::stop_token stop);

  /// Inserts blocks for as much of the start of `gap` as memory allows.
  Blocks insert_blocks(BlockMap& map, lustre::ByteRange gap);
  /// Fills `blocks`, which are consecutive, or removes them if that fails.
  Task<Result<void>> load_blocks(lustre::osc::Object& object, const Blocks& blocks,
                                 const lustre::LockReference& lock, std::stop_token stop);
  void mark_as_used(CacheBlock& block);

  Worker& worker_;
  const std::size_t capacity_bytes_;
  /// A power of two.
  const std::size_t max_load_bytes_;
  /// Blocks update it, and may outlive the cache.
  const std::shared_ptr<std::size_t> used_bytes_ = std::make_shared<std::size_t>(0);
  /// The loaded blocks, least recently used first.
  base::List<CacheBlock> evictable_blocks_;
  std::size_t copied_bytes_since_yield_ = 0;
};

}  // namespace ulnet::fs
