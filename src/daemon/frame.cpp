#include "daemon/frame.hpp"

#include <array>
#include <cstring>

namespace ulnet::daemon {
namespace {

using Header = std::array<char, frame_header_bytes>;

bool read_exactly(const Socket& socket, std::span<char> buffer, Instant deadline) {
  while (!buffer.empty()) {
    const std::size_t count = socket.read_some(buffer, deadline);
    if (count == 0) return false;
    buffer = buffer.subspan(count);
  }
  return true;
}

}  // namespace

std::string encode_frame(Frame::Kind kind, std::string_view bytes) {
  Header header{static_cast<char>(kind)};
  const auto length = static_cast<std::uint32_t>(bytes.size());
  std::memcpy(&header[1], &length, sizeof length);
  return std::string(header.data(), header.size()).append(bytes);
}

bool send_frame(const Socket& socket, Frame::Kind kind, std::string_view bytes, Instant deadline) {
  return socket.write(encode_frame(kind, bytes), deadline);
}

std::optional<Frame> receive_frame(const Socket& socket, std::size_t max_bytes, Instant deadline) {
  Header header{};
  if (!read_exactly(socket, header, deadline)) return std::nullopt;
  std::uint32_t length = 0;
  std::memcpy(&length, &header[1], sizeof length);
  if (length > max_bytes) return std::nullopt;
  Frame frame{.kind = static_cast<Frame::Kind>(header[0]), .bytes = std::string(length, '\0')};
  if (!read_exactly(socket, frame.bytes, deadline)) return std::nullopt;
  return frame;
}

}  // namespace ulnet::daemon
