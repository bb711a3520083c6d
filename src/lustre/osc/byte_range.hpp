// Ranges of a file or an object, and the memory that their bytes go to.
#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lustre/wire/lock.hpp"

namespace ulnet::lustre {

/// Lustre's offsets are signed, so no file reaches past this one. It is a multiple of every
/// alignment in use, so rounding an offset up cannot overflow.
inline constexpr std::uint64_t max_file_bytes = std::uint64_t{1} << 63U;

constexpr std::uint64_t round_down(std::uint64_t offset, std::uint64_t alignment) {
  return offset - (offset % alignment);
}
constexpr std::uint64_t round_up(std::uint64_t offset, std::uint64_t alignment) {
  return round_down(offset + alignment - 1, alignment);
}

/// The offsets [start, end).
struct ByteRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  [[nodiscard]] bool is_empty() const { return start >= end; }
  [[nodiscard]] std::uint64_t get_size() const { return end - start; }
  [[nodiscard]] ByteRange intersect(const ByteRange& other) const {
    const std::uint64_t common_start = std::max(start, other.start);
    return {.start = common_start, .end = std::max(common_start, std::min(end, other.end))};
  }
  [[nodiscard]] ByteRange widen_to_pages() const {
    return {.start = round_down(start, page_bytes), .end = round_up(end, page_bytes)};
  }
  /// The range must not be empty.
  [[nodiscard]] Extent to_extent() const { return {.first = start, .last = end - 1}; }
  friend bool operator==(const ByteRange&, const ByteRange&) = default;
};

/// The memory for consecutive bytes of an object. It has several pieces where the object's stripes
/// interleave with others, or where it consists of cache blocks.
class ObjectBuffer {
 public:
  explicit ObjectBuffer(std::uint64_t object_offset) : range_{object_offset, object_offset} {}

  void append(std::span<std::byte> piece) {
    pieces_.push_back(piece);
    range_.end += piece.size();
  }

  [[nodiscard]] const ByteRange& get_range() const { return range_; }
  [[nodiscard]] std::span<const std::span<std::byte>> get_pieces() const {
    return {pieces_.data(), pieces_.size()};
  }

  /// Returns the part that overlaps `range`.
  [[nodiscard]] ObjectBuffer slice(const ByteRange& range) const;
  /// Fills the part that overlaps `bytes`, which start at `object_offset`.
  void copy_from(std::uint64_t object_offset, std::span<const std::byte> bytes) const;
  void fill_with_zeros() const;

 private:
  ByteRange range_;
  boost::container::small_vector<std::span<std::byte>, 4> pieces_;
};

}  // namespace ulnet::lustre
