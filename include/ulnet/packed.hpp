// Serialisation of structures without implicit padding, in either byte order.
//
//   struct Extent {
//     std::uint64_t offset = 0;
//     std::uint32_t size = 0;
//     auto fields() { return std::tie(offset, size, ulnet::padding<4>); }
//   };
//
// A field is an arithmetic type, an enumeration, a std::array of fields, or another such structure.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace ulnet {

/// Bytes that are written as zeros and ignored when read.
template <std::size_t Bytes>
struct Padding {};
template <std::size_t Bytes>
inline constexpr Padding<Bytes> padding{};

/// A fixed-size string field, padded with NULs.
template <std::size_t Bytes>
using Text = std::array<char, Bytes>;

/// Truncates `text` to `Bytes - 1` characters, so the field is always NUL-terminated.
template <std::size_t Bytes>
constexpr Text<Bytes> to_text(std::string_view text) {
  Text<Bytes> field{};
  std::ranges::copy(text.substr(0, Bytes - 1), field.begin());
  return field;
}

/// Returns the string in `field`, which need not be NUL-terminated.
template <std::size_t Bytes>
constexpr std::string_view text_of(const Text<Bytes>& field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

namespace detail {

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;
template <class T>
concept Record = requires(T record) { record.fields(); };

template <class T>
struct Layout {};
template <Scalar T>
struct Layout<T> : std::integral_constant<std::size_t, sizeof(T)> {};
template <std::size_t Bytes>
struct Layout<Padding<Bytes>> : std::integral_constant<std::size_t, Bytes> {};
template <class T, std::size_t Count>
struct Layout<std::array<T, Count>>
    : std::integral_constant<std::size_t, Count * Layout<T>::value> {};
template <class... Fields>
struct Layout<std::tuple<Fields&...>>
    : std::integral_constant<std::size_t, (0 + ... + Layout<std::remove_cv_t<Fields>>::value)> {};
template <Record T>
struct Layout<T> : Layout<decltype(std::declval<T&>().fields())> {};

/// Lets one non-const `fields()` serve both pack() and unpack(). The result must only be read.
template <class T>
T& as_mutable(const T& value) {
  return const_cast<T&>(value);  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

/// Calls `visit` on each scalar, padding and byte array in `value`, in order.
template <class T, class Visit>
[[gnu::always_inline]] inline void for_each_field(T& value, const Visit& visit) {
  if constexpr (Record<T>) {
    std::apply([&](auto&... field) { (for_each_field(field, visit), ...); }, value.fields());
  } else if constexpr (requires {
                         requires !Scalar<typename T::value_type> || sizeof value[0] > 1;
                       }) {
    for (auto& element : value) for_each_field(element, visit);
  } else {
    visit(value);
  }
}

/// The unsigned integer type with the size of `T`, for sizes of 2, 4 and 8 bytes.
template <class T>
using Word = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

/// Converts the `T` stored at `bytes` between native byte order and `order`, in place.
template <class T>
void convert_byte_order(std::byte* bytes, std::endian order) {
  if (!Scalar<T> || sizeof(T) == 1 || order == std::endian::native) return;
  if constexpr (sizeof(T) == sizeof(Word<T>)) {
    Word<T> word;
    std::memcpy(&word, bytes, sizeof word);
    word = std::byteswap(word);
    std::memcpy(bytes, &word, sizeof word);
  } else {
    // std::byteswap() has no portable overload for 128-bit scalars.
    std::ranges::reverse(std::span(bytes, sizeof(T)));
  }
}

}  // namespace detail

template <class T>
concept Packable = requires { detail::Layout<T>::value; };

template <Packable T>
inline constexpr std::size_t packed_bytes = detail::Layout<T>::value;

/// Writes `packed_bytes<T>` bytes to `output`, and returns a pointer past them.
template <Packable T>
[[gnu::flatten]] std::byte* pack(std::byte* output, const T& value,
                                 std::endian order = std::endian::little) {
  detail::for_each_field(detail::as_mutable(value), [&]<class Field>(const Field& field) {
    if constexpr (std::is_empty_v<Field>) {
      std::memset(output, 0, packed_bytes<Field>);
    } else {
      std::memcpy(output, &field, sizeof field);
      detail::convert_byte_order<Field>(output, order);
    }
    output += packed_bytes<Field>;
  });
  return output;
}

/// Reads `packed_bytes<T>` bytes from `input`, and returns a pointer past them.
template <Packable T>
[[gnu::flatten]] const std::byte* unpack(const std::byte* input, T& value, std::endian order) {
  detail::for_each_field(value, [&]<class Field>(Field& field) {
    if constexpr (std::is_same_v<Field, bool>) {
      field = *input != std::byte{};
    } else if constexpr (!std::is_empty_v<Field>) {
      std::memcpy(&field, input, sizeof field);
      detail::convert_byte_order<Field>(reinterpret_cast<std::byte*>(&field), order);
    }
    input += packed_bytes<std::remove_const_t<Field>>;
  });
  return input;
}

/// Reads `value` from the start of `bytes`. Returns false if `bytes` is too short.
template <Packable T>
[[nodiscard]] bool unpack_front(std::span<const std::byte> bytes, T& value, std::endian order) {
  if (bytes.size() < packed_bytes<T>) return false;
  // With a constant `order`, the common case compiles to plain loads.
  if (order == std::endian::native) {
    unpack(bytes.data(), value, std::endian::native);
  } else {
    unpack(bytes.data(), value, order);
  }
  return true;
}

}  // namespace ulnet
