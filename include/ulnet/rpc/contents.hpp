// Serialization of requests and replies into message buffers. One buffer holds one of:
//
//   - anything of fixed size; see <ulnet/packed.hpp>
//   - a std::vector of those
//   - a std::optional of one, whose buffer is empty if it has no value
//   - a ZeroExtended one, whose buffer may be shorter than the type
//   - a std::string, or a std::vector<std::string>
//   - a type that serializes itself; see CustomBuffer
//   - in requests only, std::string_view or std::span<const std::byte>, which a handler gets as a
//     view of the message
//
// A request or reply is one such value, or Nothing, or a structure that lists several:
//
//   struct Rename {
//     std::string_view from, to;
//     auto buffers() { return std::tie(from, to); }
//   };
//
// A reader ignores extra buffers, and bytes past the end of a fixed size, so a type may grow at its
// end. Missing buffers are read as empty.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <ulnet/error.hpp>
#include <ulnet/packed.hpp>
#include <utility>
#include <vector>

namespace ulnet::rpc {

/// A request or reply with no buffers.
struct Nothing {
  auto buffers() { return std::tie(); }
};

/// A fixed-size buffer that an older peer may send shorter, or omit. Missing bytes are read as 0.
template <Packable T>
struct ZeroExtended {
  T value{};
};

/// A buffer of variable size with its own format. write() fills get_size_bytes() bytes in
/// little-endian order, and read() returns false if its input is malformed.
template <class T>
concept CustomBuffer =
    requires(const T& source, T& destination, std::byte* output, std::span<const std::byte> input) {
      { source.get_size_bytes() } -> std::convertible_to<std::size_t>;
      source.write(output);
      { destination.read(input, std::endian::little) } -> std::same_as<bool>;
    };

namespace detail {

using Bytes = std::span<const std::byte>;

/// A message has at most 32 buffers, and the first is its body.
inline constexpr std::size_t max_buffers = 31;

constexpr std::size_t align_to_8(std::size_t bytes) { return (bytes + 7) & ~std::size_t{7}; }

template <class T>
using Element = std::ranges::range_value_t<T>;
template <class T>
concept String = std::same_as<T, std::string> || std::same_as<T, std::string_view>;
template <class T>
concept View = std::same_as<T, Bytes> || std::same_as<T, std::string_view>;
template <class T>
concept ByteString = ulnet::detail::Scalar<Element<T>> && sizeof(Element<T>) == 1;

/// Each string is a 32-bit length and then its bytes, so it may contain NUL.
template <class T>
concept StringList = std::same_as<T, std::vector<std::string>>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept Extensible = std::same_as<T, ZeroExtended<decltype(T::value)>>;
/// The size of the buffer has a limit that is known at compile time.
template <class T>
concept Bounded = Packable<T> || Optional<T> || Extensible<T>;

template <Bounded T>
constexpr std::size_t get_max_size() {
  if constexpr (Optional<T>) {
    return packed_bytes<typename T::value_type>;
  } else if constexpr (Extensible<T>) {
    return packed_bytes<decltype(T::value)>;
  } else {
    return packed_bytes<T>;
  }
}

template <class T>
auto get_buffers(T& value) {
  if constexpr (requires { value.buffers(); }) {
    return value.buffers();
  } else {
    return std::tie(value);
  }
}

template <class Tuple>
struct Shape;
template <class... Buffer>
struct Shape<std::tuple<Buffer&...>> {
  template <class T>
  static constexpr std::size_t get_fixed_size() {
    if constexpr (Bounded<T>) return align_to_8(get_max_size<T>());
    return 0;
  }

  static constexpr std::size_t count = sizeof...(Buffer);
  static constexpr bool has_fixed_size = (... && Bounded<std::remove_const_t<Buffer>>);
  static constexpr bool has_views = (... || View<std::remove_const_t<Buffer>>);
  static constexpr std::size_t min_bytes =
      (0 + ... + get_fixed_size<std::remove_const_t<Buffer>>());
  static_assert(count <= max_buffers, "a message holds at most 31 buffers");
};
template <class T>
using ShapeOf = Shape<decltype(get_buffers(std::declval<T&>()))>;

template <class T, class Visitor>
void for_each_buffer(T& value, const Visitor& visitor) {
  std::apply([&](auto&... buffer) { (visitor(buffer), ...); }, get_buffers(value));
}

template <class T>
std::size_t get_buffer_size(const T& buffer) {
  if constexpr (CustomBuffer<T>) {
    return buffer.get_size_bytes();
  } else if constexpr (Optional<T>) {
    return buffer ? get_max_size<T>() : 0;
  } else if constexpr (Bounded<T>) {
    return get_max_size<T>();
  } else if constexpr (StringList<T>) {
    std::size_t size = buffer.size() * sizeof(std::uint32_t);
    for (const std::string& text : buffer) size += text.size();
    return size;
  } else {
    return (buffer.size() * packed_bytes<Element<T>>)+(String<T> ? 1 : 0);
  }
}

void write_string_list(std::byte* position, const std::vector<std::string>& list);
bool read_string_list(Bytes bytes, std::vector<std::string>& list, std::endian order);

/// The last eight bytes of the destination are already zero, which terminates a string.
template <class T>
void write_buffer(std::byte* position, const T& buffer) {
  if constexpr (CustomBuffer<T>) {
    buffer.write(position);
  } else if constexpr (Packable<T>) {
    pack(position, buffer);
  } else if constexpr (Optional<T>) {
    if (buffer) pack(position, *buffer);
  } else if constexpr (Extensible<T>) {
    pack(position, buffer.value);
  } else if constexpr (StringList<T>) {
    write_string_list(position, buffer);
  } else if constexpr (ByteString<T>) {
    if (!buffer.empty()) std::memcpy(position, buffer.data(), buffer.size());
  } else {
    for (const auto& element : buffer) position = pack(position, element);
  }
}

template <class T>
bool read_buffer(Bytes bytes, T& buffer, std::endian order) {
  if constexpr (std::is_const_v<T>) {
    return true;  // Padding.
  } else if constexpr (CustomBuffer<T>) {
    return buffer.read(bytes, order);
  } else if constexpr (Packable<T>) {
    return unpack_front(bytes, buffer, order);
  } else if constexpr (Optional<T>) {
    return bytes.empty() || unpack_front(bytes, buffer.emplace(), order);
  } else if constexpr (Extensible<T>) {
    std::array<std::byte, get_max_size<T>()> extended{};
    std::ranges::copy(bytes.first(std::min(bytes.size(), extended.size())), extended.begin());
    return unpack_front(extended, buffer.value, order);
  } else if constexpr (StringList<T>) {
    return read_string_list(bytes, buffer, order);
  } else if constexpr (ByteString<T>) {
    if (String<T> && !bytes.empty()) {
      if (bytes.back() != std::byte{}) return false;
      bytes = bytes.first(bytes.size() - 1);
    }
    const auto* const first = reinterpret_cast<const Element<T>*>(bytes.data());
    buffer = T(first, first + bytes.size());
    return true;
  } else {
    constexpr std::size_t element_size = packed_bytes<Element<T>>;
    buffer.resize(bytes.size() / element_size);
    const std::byte* position = bytes.data();
    for (auto& element : buffer) position = unpack(position, element, order);
    return bytes.size() % element_size == 0;
  }
}

/// A type-erased reference to a value that is about to be serialized into a message.
class Contents {
 public:
  template <class T>
  explicit Contents(const T& value)
      : count(ShapeOf<T>::count), value_(&value), write_(&write_as<T>) {
    for_each_buffer(ulnet::detail::as_mutable(value), [this](const auto& buffer) {
      size_bytes += align_to_8(get_buffer_size(buffer));
    });
  }

  void write(std::byte* lengths, std::byte* buffers) const { write_(value_, lengths, buffers); }

  std::size_t count;
  std::size_t size_bytes = 0;

 private:
  template <class T>
  static void write_as(const void* value, std::byte* lengths, std::byte* position) {
    for_each_buffer(ulnet::detail::as_mutable(*static_cast<const T*>(value)),
                    [&](const auto& buffer) {
                      const std::size_t size = get_buffer_size(buffer);
                      lengths = pack(lengths, static_cast<std::uint32_t>(size));
                      if (size == 0) return;
                      pack(position + align_to_8(size) - 8, padding<8>);
                      write_buffer(position, buffer);
                      position += align_to_8(size);
                    });
  }

  const void* value_;
  void (*write_)(const void* value, std::byte* lengths, std::byte* buffers);
};

/// A cursor over the buffers that follow the body of a received message. The buffer lengths have
/// been validated.
struct Received {
  Bytes next_buffer() {
    if (count == 0) return {};
    --count;
    std::uint32_t size = 0;
    lengths = unpack(lengths, size, order);
    return {std::exchange(buffers, buffers + align_to_8(size)), size};
  }

  const std::byte* lengths = nullptr;
  const std::byte* buffers = nullptr;
  std::size_t count = 0;
  std::endian order = std::endian::little;
  const Nid* sender = nullptr;
};

Error make_decode_error(const Nid* sender, std::size_t buffer_index, std::size_t size_bytes);

template <class T>
Result<T> decode(Received received) {
  Result<T> value;
  std::size_t index = 0;
  std::size_t size = 0;
  const auto read_next = [&](auto& buffer) {
    const Bytes bytes = received.next_buffer();
    ++index;
    size = bytes.size();
    return read_buffer(bytes, buffer, received.order);
  };
  if (!std::apply([&](auto&... buffer) { return (... && read_next(buffer)); },
                  get_buffers(*value))) {
    value = fail(make_decode_error(received.sender, index, size));
  }
  return value;
}

}  // namespace detail
}  // namespace ulnet::rpc
