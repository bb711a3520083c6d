#include "drivers/tcp/handshake.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

namespace ulnet::tcp {

bool send_handshake(const runtime::Descriptor& socket, std::span<const std::byte> bytes) {
  return send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

ReadStatus read_handshake(const runtime::Descriptor& socket, std::vector<std::byte>& bytes,
                          std::size_t (*get_required_bytes)(std::span<const std::byte>)) {
  for (std::size_t offset = bytes.size(); offset < get_required_bytes(bytes);
       offset = bytes.size()) {
    bytes.resize(get_required_bytes(bytes));
    const ssize_t bytes_read = recv(socket.get(), bytes.data() + offset, bytes.size() - offset, 0);
    const bool would_block = bytes_read < 0 && errno == EAGAIN;
    bytes.resize(offset + static_cast<std::size_t>(std::max<ssize_t>(bytes_read, 0)));
    if (bytes_read <= 0) return would_block ? ReadStatus::incomplete : ReadStatus::closed;
  }
  return ReadStatus::complete;
}

}  // namespace ulnet::tcp
