#include "lustre/osc/byte_range.hpp"

#include <cstring>

namespace ulnet::lustre {

ObjectBuffer ObjectBuffer::slice(const ByteRange& range) const {
  ObjectBuffer part(std::max(range.start, range_.start));
  std::uint64_t piece_start = range_.start;
  for (const std::span<std::byte> piece : pieces_) {
    if (piece_start >= range.end) break;
    const ByteRange overlap = range.intersect({piece_start, piece_start + piece.size()});
    if (!overlap.is_empty()) {
      part.append(piece.subspan(overlap.start - piece_start, overlap.get_size()));
    }
    piece_start += piece.size();
  }
  return part;
}

void ObjectBuffer::copy_from(std::uint64_t object_offset, std::span<const std::byte> bytes) const {
  const ObjectBuffer overlap = slice({object_offset, object_offset + bytes.size()});
  std::size_t index = overlap.range_.start - object_offset;
  for (const std::span<std::byte> piece : overlap.pieces_) {
    std::memcpy(piece.data(), &bytes[index], piece.size());
    index += piece.size();
  }
}

void ObjectBuffer::fill_with_zeros() const {
  for (const std::span<std::byte> piece : pieces_) std::memset(piece.data(), 0, piece.size());
}

}  // namespace ulnet::lustre
