// A block of the page cache, and the index of one object's blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <memory_resource>
#include <span>

#include "base/condition_variable.hpp"
#include "base/list.hpp"
#include "lustre/osc/object.hpp"

namespace ulnet::fs {

class BlockMap;

/// Readers share it, so that a read which found it can finish after it has been dropped.
class CacheBlock : public base::Hook<>, base::Immovable {
 public:
  static constexpr std::size_t max_bytes = std::size_t{1} << 20U;
  enum class State : std::uint8_t { loading, loaded, failed };

  /// Adds its cost to `used_bytes` for as long as it exists.
  CacheBlock(lustre::ByteRange object_range, std::shared_ptr<std::size_t> used_bytes);
  ~CacheBlock();

  /// Returns the memory that a block of `size_bytes` takes.
  static std::size_t get_cost(std::size_t size_bytes);

  [[nodiscard]] std::span<std::byte> get_bytes() const { return {bytes_, range.get_size()}; }
  /// Fills the part of `buffer` that overlaps the block.
  void copy_to(const lustre::ObjectBuffer& buffer) const {
    buffer.copy_from(range.start, get_bytes());
  }

  const lustre::ByteRange range;
  State state = State::loading;
  base::ConditionVariable state_changed;
  /// Null once the block has been dropped.
  BlockMap* map = nullptr;

 private:
  [[nodiscard]] std::pmr::memory_resource& get_memory_resource() const;

  std::shared_ptr<std::size_t> used_bytes_;
  std::byte* bytes_;
};

class BlockMap final : public lustre::osc::ObjectCache {
 public:
  ~BlockMap() override { drop({0, lustre::max_file_bytes}); }

  /// Creates it on first use.
  static BlockMap& get_for(lustre::osc::Object& object);

  /// Returns the block that contains `offset`, or null.
  [[nodiscard]] std::shared_ptr<CacheBlock> find(std::uint64_t offset) const;
  /// Returns the first part of `range` that no block covers, which may be empty.
  [[nodiscard]] lustre::ByteRange find_gap(lustre::ByteRange range) const;
  /// `block` must overlap no other.
  void insert(std::shared_ptr<CacheBlock> block);
  /// Drops every block that overlaps `range`.
  void drop(lustre::ByteRange range) override;

 private:
  /// Keyed by the end of the range, so upper_bound() finds the first block that reaches an offset.
  std::map<std::uint64_t, std::shared_ptr<CacheBlock>> blocks_;
};

}  // namespace ulnet::fs
