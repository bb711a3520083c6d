#include "fs/data/page_cache.hpp"

#include <bit>

#include "base/task_group.hpp"

namespace ulnet::fs {
namespace {

using lustre::ByteRange;
using lustre::ObjectBuffer;
using lustre::osc::Locking;
using lustre::osc::Object;

/// The usual RPC size of an OST.
constexpr std::size_t max_load_bytes = std::size_t{4} << 20U;
constexpr std::size_t max_concurrent_loads = 16;
/// Cache hits do not suspend, and a reader on the worker must not keep lock callbacks waiting.
constexpr std::size_t max_copied_bytes_per_turn = std::size_t{4} << 20U;

}  // namespace

PageCache::PageCache(Worker& worker, std::size_t capacity_bytes)
    : worker_(worker),
      capacity_bytes_(capacity_bytes),
      max_load_bytes_(
          std::bit_floor(std::clamp(capacity_bytes / 4, CacheBlock::max_bytes, max_load_bytes))) {}

template <class Function>
Task<Result<void>> PageCache::for_each_part(ByteRange range, Function function) const {
  const std::uint64_t origin = lustre::round_down(range.start, max_load_bytes_);
  const std::size_t count =
      (lustre::round_up(range.end, max_load_bytes_) - origin) / max_load_bytes_;
  return base::for_each_concurrently(count, max_concurrent_loads, [=, this](std::size_t index) {
    const std::uint64_t start = origin + (index * max_load_bytes_);
    return function(range.intersect({start, start + max_load_bytes_}));
  });
}

Task<Result<void>> PageCache::read(Object& object, ObjectBuffer buffer, std::stop_token stop) {
  co_return co_await for_each_part(buffer.get_range(), [&](ByteRange part) {
    return read_part(object, buffer.slice(part), stop);
  });
}

Task<Result<void>> PageCache::read_part(Object& object, ObjectBuffer buffer, std::stop_token stop) {
  const BlockMap& map = BlockMap::get_for(object);
  ByteRange rest = buffer.get_range();
  while (!rest.is_empty()) {
    const std::shared_ptr<CacheBlock> block = map.find(rest.start);
    if (!block) {
      const auto reached = co_await read_missing(object, buffer.slice(rest), stop);
      if (!reached) co_return fail(reached.error());
      rest.start = *reached;
      continue;
    }
    if (block->state == CacheBlock::State::loading && !co_await block->state_changed.wait(stop)) {
      co_return fail(object.make_interruption_error());
    }
    // After a failure the block has been dropped, so this call loads it and gets its own error.
    if (block->state != CacheBlock::State::loaded) continue;
    block->copy_to(buffer.slice(rest));
    mark_as_used(*block);
    rest.start = block->range.end;
  }
  copied_bytes_since_yield_ += buffer.get_range().widen_to_pages().get_size();
  if (copied_bytes_since_yield_ > max_copied_bytes_per_turn) {
    copied_bytes_since_yield_ = 0;
    co_await resume_on(worker_);
  }
  co_return {};
}

Task<Result<std::uint64_t>> PageCache::read_missing(Object& object, ObjectBuffer buffer,
                                                    std::stop_token stop) {
  const ByteRange pages = buffer.get_range().widen_to_pages();
  Result<lustre::LockReference> lock = object.match_lock(pages);
  if (!*lock) lock = co_await object.acquire_lock(pages, stop);
  if (!lock) co_return fail(lock.error());

  BlockMap& map = BlockMap::get_for(object);
  const ByteRange gap = map.find_gap(pages);
  // Another call may have started to load it during the enqueue.
  if (gap.start != pages.start) co_return buffer.get_range().start;
  const Blocks blocks = insert_blocks(map, gap);
  if (blocks.empty()) {
    *lock = {};
    const auto bypassed = co_await object.read(buffer, Locking::by_server, stop);
    if (!bypassed) co_return fail(bypassed.error());
    co_return buffer.get_range().end;
  }
  const auto loaded = co_await load_blocks(object, blocks, *lock, stop);
  if (!loaded) co_return fail(loaded.error());
  for (const auto& block : blocks) block->copy_to(buffer);
  co_return blocks.back()->range.end;
}

Task<Result<void>> PageCache::prefetch(Object& object, ByteRange range, std::stop_token stop) {
  if (!object.match_lock(range)) {
    const auto attributes = co_await object.get_attributes(stop);
    if (!attributes) co_return fail(attributes.error());
  }
  range = range.intersect({0, object.get_known_minimum_size()});
  if (range.is_empty()) co_return {};
  co_return co_await for_each_part(
      range.widen_to_pages(), [&](ByteRange part) { return prefetch_part(object, part, stop); });
}

Task<Result<void>> PageCache::prefetch_part(Object& object, ByteRange range, std::stop_token stop) {
  BlockMap& map = BlockMap::get_for(object);
  for (ByteRange gap = map.find_gap(range); !gap.is_empty(); gap = map.find_gap(range)) {
    const lustre::LockReference lock = object.match_lock(gap);
    if (!lock) break;
    const Blocks blocks = insert_blocks(map, gap);
    if (blocks.empty()) break;
    if (auto loaded = co_await load_blocks(object, blocks, lock, stop); !loaded) co_return loaded;
    range.start = blocks.back()->range.end;
  }
  co_return {};
}

PageCache::Blocks PageCache::insert_blocks(BlockMap& map, ByteRange gap) {
  Blocks blocks;
  while (!gap.is_empty()) {
    const ByteRange range = gap.intersect({gap.start, gap.start + CacheBlock::max_bytes});
    const std::size_t cost = CacheBlock::get_cost(range.get_size());
    if (cost > capacity_bytes_) break;
    while (*used_bytes_ + cost > capacity_bytes_ && !evictable_blocks_.empty()) {
      const CacheBlock& oldest = evictable_blocks_.front();
      oldest.map->drop(oldest.range);
    }
    if (*used_bytes_ + cost > capacity_bytes_) break;
    map.insert(blocks.emplace_back(std::make_shared<CacheBlock>(range, used_bytes_)));
    gap.start = range.end;
  }
  return blocks;
}

Task<Result<void>> PageCache::load_blocks(Object& object, const Blocks& blocks,
                                          const lustre::LockReference& lock, std::stop_token stop) {
  ObjectBuffer buffer(blocks.front()->range.start);
  for (const auto& block : blocks) buffer.append(block->get_bytes());
  Result<void> result = co_await object.read(buffer, Locking::by_client, stop);
  if (!lock.is_valid()) result = fail(object.make_lost_lock_error());

  for (const auto& block : blocks) {
    block->state = result ? CacheBlock::State::loaded : CacheBlock::State::failed;
    block->state_changed.notify_all();
    if (result) {
      mark_as_used(*block);
    } else if (block->map != nullptr) {
      block->map->drop(block->range);
    }
  }
  co_return result;
}

void PageCache::mark_as_used(CacheBlock& block) {
  if (block.map == nullptr) return;
  block.unlink();
  evictable_blocks_.push_back(block);
}

}  // namespace ulnet::fs
