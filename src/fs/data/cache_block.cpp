#include "fs/data/cache_block.hpp"

#include <ulnet/buffer_pool.hpp>

namespace ulnet::fs {
namespace {

/// An estimate of a block's object, map node and allocator headers.
constexpr std::size_t block_overhead_bytes = 256;

/// buffer_pool() keeps each size class's memory forever, so using one class bounds the total.
bool is_pooled_size(std::size_t size_bytes) { return size_bytes > CacheBlock::max_bytes / 2; }

}  // namespace

CacheBlock::CacheBlock(lustre::ByteRange object_range, std::shared_ptr<std::size_t> used_bytes)
    : range(object_range),
      used_bytes_(std::move(used_bytes)),
      bytes_(static_cast<std::byte*>(get_memory_resource().allocate(range.get_size()))) {
  *used_bytes_ += get_cost(range.get_size());
}

CacheBlock::~CacheBlock() {
  *used_bytes_ -= get_cost(range.get_size());
  get_memory_resource().deallocate(bytes_, range.get_size());
}

std::size_t CacheBlock::get_cost(std::size_t size_bytes) {
  return (is_pooled_size(size_bytes) ? max_bytes : size_bytes) + block_overhead_bytes;
}

std::pmr::memory_resource& CacheBlock::get_memory_resource() const {
  return is_pooled_size(range.get_size()) ? buffer_pool() : *std::pmr::new_delete_resource();
}

BlockMap& BlockMap::get_for(lustre::osc::Object& object) {
  if (!object.cache) object.cache = std::make_unique<BlockMap>();
  return static_cast<BlockMap&>(*object.cache);  // NOLINT(*-static-cast-downcast)
}

std::shared_ptr<CacheBlock> BlockMap::find(std::uint64_t offset) const {
  const auto next = blocks_.upper_bound(offset);
  return next != blocks_.end() && next->second->range.start <= offset ? next->second : nullptr;
}

lustre::ByteRange BlockMap::find_gap(lustre::ByteRange range) const {
  auto next = blocks_.upper_bound(range.start);
  for (; next != blocks_.end() && next->second->range.start <= range.start; ++next) {
    range.start = next->first;
    if (range.is_empty()) return {range.end, range.end};
  }
  if (next != blocks_.end()) range.end = std::min(range.end, next->second->range.start);
  return range;
}

void BlockMap::insert(std::shared_ptr<CacheBlock> block) {
  block->map = this;
  const std::uint64_t end = block->range.end;
  blocks_.emplace(end, std::move(block));
}

void BlockMap::drop(lustre::ByteRange range) {
  auto next = blocks_.upper_bound(range.start);
  while (next != blocks_.end() && next->second->range.start < range.end) {
    next->second->map = nullptr;
    next->second->unlink();
    next = blocks_.erase(next);
  }
}

}  // namespace ulnet::fs
