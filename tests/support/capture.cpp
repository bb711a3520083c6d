#include "support/capture.hpp"

#include <fstream>
#include <map>
#include <sstream>

namespace ulnet::test {
namespace {

constexpr std::uint64_t request_magic = 0xacce7100;
constexpr std::uint64_t noop_magic = 0xc0;
constexpr std::uint64_t frame_magic = 0xc1;

/// Returns the size of the first message in `data`, which exceeds data.size() if it is incomplete.
std::size_t get_first_message_size(const Bytes& data, std::size_t type_offset) {
  const std::uint64_t magic = read_integer(data, 0, 4);
  if (magic == noop_magic) return 24;
  if (magic != frame_magic) return data.size();
  return type_offset + 48 +
         (data.size() >= type_offset + 8 ? read_integer(data, type_offset + 4, 4) : 0);
}

}  // namespace

std::uint64_t read_integer(const Bytes& bytes, std::size_t offset, std::size_t size) {
  std::uint64_t value = 0;
  while (size-- > 0) value = (value << 8U) | static_cast<unsigned char>(bytes.at(offset + size));
  return value;
}

/// In these captures no TCP segment is lost or retransmitted, and only frames span several
/// segments.
std::vector<CapturedMessage> read_capture(const std::string& name, std::size_t type_offset) {
  std::ostringstream stream;
  stream << std::ifstream(ULNET_TEST_DATA "/" + name).rdbuf();
  const Bytes file = stream.str();
  std::map<std::uint64_t, Bytes> unread_by_ports;
  std::vector<CapturedMessage> messages;
  for (std::size_t record_offset = 24; record_offset < file.size();
       record_offset += 16 + read_integer(file, record_offset + 8, 4)) {
    const Bytes ip =
        file.substr(record_offset + 16, read_integer(file, record_offset + 8, 4)).substr(14);
    const Bytes tcp = ip.substr(read_integer(ip, 0, 1) >> 4U == 4 ? 20 : 40);
    const auto read_port = [&tcp](std::size_t offset) {
      return static_cast<std::uint16_t>((read_integer(tcp, offset, 1) << 8U) |
                                        read_integer(tcp, offset + 1, 1));
    };
    const bool from_initiator = read_port(2) == lnet_port;
    Bytes& data = unread_by_ports[read_integer(tcp, 0, 4)];
    data += tcp.substr(4 * (read_integer(tcp, 12, 1) >> 4U));
    while (data.size() >= 4 && get_first_message_size(data, type_offset) <= data.size()) {
      const std::uint64_t magic = read_integer(data, 0, 4);
      auto kind =
          magic == request_magic ? CapturedMessage::Kind::request : CapturedMessage::Kind::hello;
      if (magic == frame_magic) kind = CapturedMessage::Kind::frame;
      const std::size_t size = get_first_message_size(data, type_offset);
      if (magic != noop_magic) {
        messages.push_back(
            {kind, from_initiator, read_port(from_initiator ? 0 : 2), data.substr(0, size)});
      }
      data.erase(0, size);
    }
  }
  return messages;
}

}  // namespace ulnet::test
