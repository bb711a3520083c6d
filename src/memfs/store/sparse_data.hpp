// The bytes of one object. They are slices of immutable blocks, so a transfer can use them in place
// while the object changes, and the stripes and mirrors of one write share one block.
#pragma once

#include <boost/container/flat_map.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <ulnet/error.hpp>
#include <utility>
#include <vector>

#include "base/immovable.hpp"

namespace ulnet::memfs {

using Bytes = std::span<const std::byte>;

class Capacity : base::Immovable {
 public:
  explicit Capacity(std::uint64_t total_bytes) : total_bytes_(total_bytes) {}

  /// Fails with ENOSPC.
  Result<void> reserve(std::uint64_t size_bytes);
  void release(std::uint64_t size_bytes) { used_bytes_ -= size_bytes; }

  [[nodiscard]] std::uint64_t get_used_bytes() const { return used_bytes_; }
  [[nodiscard]] std::uint64_t get_free_bytes() const { return total_bytes_ - used_bytes_; }

 private:
  std::uint64_t total_bytes_;
  std::uint64_t used_bytes_ = 0;
};

/// Counts against a Capacity for as long as a Slice refers to it.
class Block : public boost::intrusive_ref_counter<Block, boost::thread_unsafe_counter>,
              base::Immovable {
 public:
  /// Takes over a reservation of the size of `bytes`.
  Block(Capacity& capacity, std::vector<std::byte> bytes)
      : capacity_(capacity), bytes_(std::move(bytes)) {}
  ~Block() { capacity_.release(bytes_.size()); }

  [[nodiscard]] Bytes get_bytes() const { return bytes_; }

 private:
  Capacity& capacity_;
  std::vector<std::byte> bytes_;
};

struct Slice {
  static Result<Slice> create(Capacity& capacity, std::vector<std::byte> data);

  [[nodiscard]] Slice get_subslice(std::size_t offset,
                                   std::size_t size_bytes = std::dynamic_extent) const {
    return {block, bytes.subspan(offset, size_bytes)};
  }

  boost::intrusive_ptr<const Block> block;
  Bytes bytes;
};

class SparseData {
 public:
  /// By offset. They do not overlap.
  using Extents = boost::container::flat_map<std::uint64_t, Slice>;

  /// `data` is not empty.
  void write(std::uint64_t offset, Slice data);
  void truncate(std::uint64_t size_bytes);

  /// Returns the range in place, if one extent holds all of it.
  [[nodiscard]] std::optional<Slice> find_contiguous(std::uint64_t offset,
                                                     std::size_t size_bytes) const;
  /// Copies the data of the range, and leaves the bytes of `destination` that are holes unchanged.
  void read(std::uint64_t offset, std::span<std::byte> destination) const;

  /// Like lseek(), except that everything past the end is a hole. Returns nullopt for ENXIO.
  [[nodiscard]] std::optional<std::uint64_t> seek_data(std::uint64_t offset) const;
  [[nodiscard]] std::uint64_t seek_hole(std::uint64_t offset) const;

  [[nodiscard]] std::uint64_t get_size() const { return size_bytes_; }
  [[nodiscard]] std::uint64_t get_stored_bytes() const { return stored_bytes_; }
  /// In units of 512 bytes.
  [[nodiscard]] std::uint64_t get_block_count() const;
  [[nodiscard]] const Extents& get_extents() const { return extents_; }

 private:
  /// Returns the first extent that ends after `offset`.
  [[nodiscard]] Extents::const_iterator find_extent(std::uint64_t offset) const;
  /// Makes `offset` a boundary between extents.
  void split_at(std::uint64_t offset);
  void erase(std::uint64_t start, std::uint64_t end);

  Extents extents_;
  std::uint64_t size_bytes_ = 0;
  std::uint64_t stored_bytes_ = 0;
};

}  // namespace ulnet::memfs
