// Cuts a call's bulk data into the parts that Lustre expects, one for each MD.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <ulnet/buffers.hpp>
#include <utility>
#include <vector>

namespace ulnet::rpc {

/// Lustre counts bulk data in pages of this size, whatever the page size of either host.
inline constexpr std::size_t bulk_page_bytes = 4096;

/// A part has 256 pages, and a partial page counts as a whole one. So the first part is shorter
/// than 1 MiB by `page_offset`, the offset of the first byte in its page.
class BulkSplitter {
 public:
  using Piece = std::span<std::byte>;

  /// If `data` is a list, the parts refer to lists in `storage`, which is overwritten.
  BulkSplitter(const ConstBuffers& data, std::size_t page_offset, std::vector<Piece>& storage)
      : data_(data),
        storage_(storage),
        remaining_bytes_(data.size()),
        next_part_bytes_(max_payload_bytes - page_offset) {
    storage.clear();
    // Each cut adds at most one piece, so earlier parts never move.
    if (is_list()) storage.reserve(data.piece_count() + (data.size() / max_payload_bytes) + 1);
  }

  [[nodiscard]] bool has_next_part() const { return remaining_bytes_ > 0; }

  /// The result is writable only if `data` is.
  MutableBuffers take_next_part() {
    std::size_t size =
        std::min(std::exchange(next_part_bytes_, max_payload_bytes), remaining_bytes_);
    remaining_bytes_ -= size;
    if (!is_list()) return take_piece(size);
    const std::size_t first_index = storage_.size();
    while (size > 0) size -= storage_.emplace_back(take_piece(size)).size();
    return std::span<const Piece>(storage_).subspan(first_index);
  }

 private:
  [[nodiscard]] bool is_list() const { return data_.piece_count() > 1; }

  Piece take_piece(std::size_t max_bytes) {
    while (rest_.empty() && next_index_ < data_.piece_count()) rest_ = data_.piece(next_index_++);
    const auto piece = rest_.first(std::min(max_bytes, rest_.size()));
    rest_ = rest_.subspan(piece.size());
    return {const_cast<std::byte*>(piece.data()), piece.size()};  // NOLINT(*-const-cast)
  }

  const ConstBuffers& data_;
  std::vector<Piece>& storage_;
  std::size_t remaining_bytes_;
  std::size_t next_part_bytes_;
  std::size_t next_index_ = 0;
  /// What remains of the piece before `next_index_`.
  ConstBuffers::Piece rest_;
};

}  // namespace ulnet::rpc
