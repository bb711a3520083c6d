#include "rpc/wire/message.hpp"

#include <boost/crc.hpp>
#include <format>
#include <memory>
#include <utility>

namespace ulnet::rpc {
namespace {

constexpr std::size_t magic_offset = 8;
constexpr std::size_t checksum_offset = 16;

static_assert(4 + packed_bytes<Header> == header_bytes && packed_bytes<Body> + 32 == body_bytes);

/// CRC-32 without the final inversion.
std::uint32_t compute_checksum(Bytes body) {
  boost::crc_32_type crc;
  crc.process_bytes(body.data(), body.size());
  return ~crc.checksum();
}

}  // namespace

void MessageBuffer::write(const Contents& contents) {
  bytes_.resize(get_message_size(contents));
  body_offset_ = get_body_offset(contents.count);
  std::byte* const start = bytes_.data();
  pack(start, static_cast<std::uint32_t>(contents.count + 1));
  pack(start + body_offset_ - 4, padding<4>);
  std::byte* const lengths = pack(start + header_bytes, std::uint32_t{body_bytes});
  contents.write(lengths, start + body_offset_ + body_bytes);
}

void MessageBuffer::write_headers(const Header& header, const Body& body) {
  pack(bytes_.data() + 4, header);
  pack(pack(bytes_.data() + body_offset_, body), padding<body_bytes - packed_bytes<Body>>);
}

void MessageBuffer::write_job_id(const JobId& job_id) {
  pack(bytes_.data() + body_offset_ + packed_bytes<Body>, job_id);
}

void MessageBuffer::write_checksum() {
  pack(bytes_.data() + checksum_offset,
       compute_checksum(get_bytes().subspan(body_offset_, body_bytes)));
}

void send_message(Worker& worker, const Remote& remote, const Body& body, const Contents& contents,
                  std::uint64_t header_data, Callback<void(const Error&)> on_failure) {
  struct State {
    MessageBuffer message;
    Callback<void(const Error&)> on_failure;
  };
  auto state = std::make_unique<State>(MessageBuffer(), std::move(on_failure));
  MessageBuffer& message = state->message;
  message.write(contents);
  message.write_headers({}, body);
  message.write_checksum();
  worker.put(remote, message.get_bytes(), {.header_data = header_data},
             [owned = std::move(state)](const Result<Transferred>& result) {
               if (!result && owned->on_failure) owned->on_failure(result.error());
             });
}

const char* Message::parse(Bytes bytes) {
  if (bytes.size() < header_bytes) return "the message is shorter than a header (32 bytes)";
  const bool is_little_endian = bytes[magic_offset] == std::byte{message_magic & 0xffU};
  const std::endian order = is_little_endian ? std::endian::little : std::endian::big;
  std::uint32_t count = 0;
  unpack(bytes.data(), count, order);
  if (!unpack_front(bytes.subspan(4), header, order) || header.magic != message_magic) {
    return "lm_magic is not 0x0bd00bd3";
  }
  if ((header.flavor & 0xffffffU) != 0) {
    return "lm_secflvr is not null, and ulnet cannot read signed or sealed messages";
  }
  if (count == 0 || count > detail::max_buffers + 1) return "lm_bufcount is not from 1 to 32";
  std::size_t end = get_body_offset(count - 1);
  if (end > bytes.size()) return "the message ends inside lm_buflens";

  contents = {.lengths = bytes.data() + header_bytes,
              .buffers = bytes.data() + end,
              .count = count,
              .order = order};
  std::uint32_t size = 0;
  const std::byte* length = unpack(contents.lengths, size, order);
  end += detail::align_to_8(size);
  if (end > bytes.size()) return "the message ends inside ptlrpc_body";
  raw_body = contents.next_buffer();
  if (!unpack_front(raw_body, body, order)) return "ptlrpc_body is shorter than 152 bytes";
  if ((body.version & 0xffffU) != Body::format_version) {
    return "the low 16 bits of pb_version are not 3";
  }

  for (std::size_t remaining = contents.count; remaining > 0; --remaining) {
    length = unpack(length, size, order);
    end += detail::align_to_8(size);
  }
  is_truncated = end > bytes.size();
  if (is_truncated) contents.count = 0;
  return nullptr;
}

bool Message::has_valid_checksum() const { return header.checksum == compute_checksum(raw_body); }

std::string_view Message::get_job_id() const {
  if (raw_body.size() < body_bytes) return {};
  const std::string_view field(reinterpret_cast<const char*>(raw_body.data()) + packed_bytes<Body>,
                               packed_bytes<JobId>);
  return field.substr(0, field.find('\0'));
}

void detail::write_string_list(std::byte* position, const std::vector<std::string>& list) {
  for (const std::string& text : list) {
    position = pack(position, static_cast<std::uint32_t>(text.size()));
    position = std::ranges::copy(std::as_bytes(std::span(text)), position).out;
  }
}

bool detail::read_string_list(Bytes bytes, std::vector<std::string>& list, std::endian order) {
  list.clear();
  while (!bytes.empty()) {
    std::uint32_t size = 0;
    if (!unpack_front(bytes, size, order) || size > bytes.size() - sizeof size) return false;
    list.emplace_back(reinterpret_cast<const char*>(bytes.data()) + sizeof size, size);
    bytes = bytes.subspan(sizeof size + size);
  }
  return true;
}

Error detail::make_decode_error(const Nid* sender, std::size_t buffer_index,
                                std::size_t size_bytes) {
  return {.code = Errc::protocol,
          .message = std::format("buffer {} of the message, with {} bytes, does not match the "
                                 "type that the method declares",
                                 buffer_index, size_bytes),
          .peer = sender != nullptr ? *sender : Nid{}};
}

}  // namespace ulnet::rpc
