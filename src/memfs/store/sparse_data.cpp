#include "memfs/store/sparse_data.hpp"

#include <algorithm>
#include <format>
#include <iterator>
#include <ulnet/fs/error.hpp>

namespace ulnet::memfs {
namespace {

std::uint64_t get_end(const SparseData::Extents::value_type& extent) {
  return extent.first + extent.second.bytes.size();
}

}  // namespace

Result<void> Capacity::reserve(std::uint64_t size_bytes) {
  if (size_bytes > get_free_bytes()) {
    return fs::fail_with_errno(
        ENOSPC, std::format("{} more bytes exceed the capacity of {} bytes, of which {} are used",
                            size_bytes, total_bytes_, used_bytes_));
  }
  used_bytes_ += size_bytes;
  return {};
}

Result<Slice> Slice::create(Capacity& capacity, std::vector<std::byte> data) {
  return capacity.reserve(data.size()).transform([&] {
    const boost::intrusive_ptr<const Block> created(new Block(capacity, std::move(data)));
    return Slice{created, created->get_bytes()};
  });
}

void SparseData::write(std::uint64_t offset, Slice data) {
  const std::uint64_t end = offset + data.bytes.size();
  erase(offset, end);
  stored_bytes_ += data.bytes.size();
  size_bytes_ = std::max(size_bytes_, end);
  extents_.emplace(offset, std::move(data));
}

void SparseData::truncate(std::uint64_t size_bytes) {
  if (size_bytes < size_bytes_) erase(size_bytes, size_bytes_);
  size_bytes_ = size_bytes;
}

SparseData::Extents::const_iterator SparseData::find_extent(std::uint64_t offset) const {
  const auto next = extents_.upper_bound(offset);
  return next != extents_.begin() && get_end(*std::prev(next)) > offset ? std::prev(next) : next;
}

void SparseData::split_at(std::uint64_t offset) {
  const auto extent = find_extent(offset);
  if (extent == extents_.end() || extent->first >= offset) return;
  const auto [start, whole] = *extent;
  extents_[start] = whole.get_subslice(0, offset - start);
  extents_.emplace(offset, whole.get_subslice(offset - start));
}

void SparseData::erase(std::uint64_t start, std::uint64_t end) {
  split_at(start);
  split_at(end);
  const auto first = extents_.lower_bound(start);
  const auto last = extents_.lower_bound(end);
  for (auto extent = first; extent != last; ++extent) stored_bytes_ -= extent->second.bytes.size();
  extents_.erase(first, last);
}

std::optional<Slice> SparseData::find_contiguous(std::uint64_t offset,
                                                 std::size_t size_bytes) const {
  const auto extent = find_extent(offset);
  if (extent == extents_.end() || extent->first > offset ||
      get_end(*extent) < offset + size_bytes) {
    return std::nullopt;
  }
  return extent->second.get_subslice(offset - extent->first, size_bytes);
}

void SparseData::read(std::uint64_t offset, std::span<std::byte> destination) const {
  const std::uint64_t end = offset + destination.size();
  for (auto extent = find_extent(offset); extent != extents_.end() && extent->first < end;
       ++extent) {
    const std::uint64_t start = std::max(offset, extent->first);
    const Bytes source = extent->second.bytes.subspan(start - extent->first,
                                                      std::min(end, get_end(*extent)) - start);
    std::ranges::copy(source, destination.subspan(start - offset).begin());
  }
}

std::optional<std::uint64_t> SparseData::seek_data(std::uint64_t offset) const {
  const auto extent = find_extent(offset);
  if (extent == extents_.end()) return std::nullopt;
  return std::max(offset, extent->first);
}

std::uint64_t SparseData::seek_hole(std::uint64_t offset) const {
  for (auto extent = find_extent(offset); extent != extents_.end() && extent->first <= offset;
       ++extent) {
    offset = get_end(*extent);
  }
  return offset;
}

std::uint64_t SparseData::get_block_count() const {
  constexpr std::uint64_t allocation_bytes = 4096;
  return (stored_bytes_ + allocation_bytes - 1) / allocation_bytes * (allocation_bytes / 512);
}

}  // namespace ulnet::memfs
