#pragma once

#include <algorithm>
#include <cstddef>
#include <memory_resource>
#include <span>
#include <ulnet/buffer_pool.hpp>
#include <vector>

#include "benchmark.hpp"

namespace ulnet::bench {

/// The buffers that a benchmark cycles through: contiguous and page-aligned, as in the tools that
/// it is compared with.
class Payload {
 public:
  explicit Payload(const Settings& settings)
      : size_(settings.size),
        buffer_count_(settings.buffer_count),
        memory_(settings.pooled ? &buffer_pool() : std::pmr::new_delete_resource()) {
    const std::size_t total = size_ * buffer_count_;
    bytes_ = {static_cast<std::byte*>(memory_.allocate(total + 1, 4096)), total};
    std::ranges::fill(bytes_, std::byte{});
    for (std::size_t piece = 0; settings.piece_count > 1 && piece < settings.piece_count; ++piece) {
      const std::size_t begin = size_ * piece / settings.piece_count;
      pieces_.push_back(
          bytes_.subspan(begin, (size_ * (piece + 1) / settings.piece_count) - begin));
    }
  }

  [[nodiscard]] std::span<std::byte> get_bytes() const { return bytes_; }
  [[nodiscard]] std::uint32_t get_offset(std::uint64_t sequence_number) const {
    return buffer_count_ == 1 ? 0
                              : static_cast<std::uint32_t>(sequence_number % buffer_count_ * size_);
  }
  [[nodiscard]] std::span<std::byte> get_buffer(std::uint64_t sequence_number) const {
    return bytes_.subspan(get_offset(sequence_number), size_);
  }

  /// get_bytes() and get_buffer(), as buffer lists if Settings::piece_count exceeds 1.
  [[nodiscard]] MutableBuffers get_exposed_buffers() const { return select_buffers(bytes_); }
  [[nodiscard]] MutableBuffers get_operation_buffers(std::uint64_t sequence_number) const {
    return select_buffers(get_buffer(sequence_number));
  }

  void fill() {
    for (std::size_t index = 0; index < bytes_.size(); ++index) {
      bytes_[index] = get_pattern_byte(index);
    }
  }
  /// Returns true if the buffers used by the first `message_count` messages hold the fill()
  /// pattern.
  [[nodiscard]] bool is_intact(std::uint64_t message_count) const {
    for (std::size_t index = 0;
         index < std::min<std::uint64_t>(message_count, buffer_count_) * size_; ++index) {
      if (bytes_[index] != get_pattern_byte(index)) return false;
    }
    return true;
  }

 private:
  [[nodiscard]] MutableBuffers select_buffers(std::span<std::byte> contiguous) const {
    return pieces_.empty() ? MutableBuffers(contiguous) : MutableBuffers(pieces_);
  }
  static std::byte get_pattern_byte(std::size_t index) {
    return static_cast<std::byte>((index % 251) + 1);
  }

  std::size_t size_;
  std::size_t buffer_count_;
  std::pmr::monotonic_buffer_resource memory_;
  std::span<std::byte> bytes_;
  std::vector<std::span<std::byte>> pieces_;
};

}  // namespace ulnet::bench
