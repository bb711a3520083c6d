// Non-owning views of a message's payload: one span, or a scatter-gather list of spans.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>

namespace ulnet {

/// The maximum payload of one message, on every LNet network.
inline constexpr std::size_t max_payload_bytes = std::size_t{1} << 20U;
/// The maximum number of spans in one list.
inline constexpr std::size_t max_pieces = 1024;

/// A borrowed range that converts to `Span`. Excludes temporaries that own their elements.
template <class R, class Span>
concept LendableAs = std::ranges::borrowed_range<R> && std::convertible_to<R, Span>;

// NOLINTBEGIN(google-explicit-constructor, cppcoreguidelines-missing-std-forward)

/// Read-only memory. A list is not copied: it must stay valid as long as the bytes that it
/// describes.
class ConstBuffers {
 public:
  using Piece = std::span<const std::byte>;

  ConstBuffers() = default;

  template <LendableAs<Piece> R>
  ConstBuffers(R&& bytes) : base_(Piece(bytes).data()), size_(Piece(bytes).size()) {}

  template <LendableAs<std::span<const Piece>> R>
  ConstBuffers(R&& list) : ConstBuffers(std::span<const Piece>(list), Representation::const_list) {}

  template <LendableAs<std::span<const std::span<std::byte>>> R>
  ConstBuffers(R&& list)
      : ConstBuffers(std::span<const std::span<std::byte>>(list), Representation::mutable_list) {}

  /// Returns the total size of all pieces, in bytes.
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t piece_count() const { return piece_count_; }
  [[nodiscard]] Piece piece(std::size_t index) const {
    if (representation_ == Representation::single) {
      return {static_cast<const std::byte*>(base_), size_};
    }
    if (representation_ == Representation::const_list) {
      return static_cast<const Piece*>(base_)[index];
    }
    return static_cast<const std::span<std::byte>*>(base_)[index];
  }

 private:
  enum class Representation : std::uint8_t { single, const_list, mutable_list };

  template <class Element>
  ConstBuffers(std::span<const Element> list, Representation representation)
      : base_(list.data()),
        piece_count_(static_cast<std::uint32_t>(list.size())),
        representation_(representation) {
    for (const Element& element : list) size_ += element.size();
  }

  const void* base_ = nullptr;
  std::size_t size_ = 0;
  std::uint32_t piece_count_ = 1;
  Representation representation_ = Representation::single;
};

/// Writable memory.
class MutableBuffers : public ConstBuffers {
 public:
  MutableBuffers() = default;

  template <class R>
    requires LendableAs<R, std::span<std::byte>> ||
             LendableAs<R, std::span<const std::span<std::byte>>>
  MutableBuffers(R&& bytes_or_list) : ConstBuffers(bytes_or_list) {}
};

// NOLINTEND(google-explicit-constructor, cppcoreguidelines-missing-std-forward)

}  // namespace ulnet
