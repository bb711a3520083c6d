#include "lustre/wire/intent.hpp"

#include <format>

#include "lustre/wire/byte_stream.hpp"
#include "lustre/wire/ost.hpp"

namespace ulnet::lustre {

Result<InlineData> decode_inline_data(ByteView buffer) {
  if (buffer.empty()) return InlineData{};
  Niobuf range;
  if (!consume_record(buffer, range) || range.size_bytes > buffer.size() ||
      range.offset > fs::end_of_file - range.size_bytes) {
    return fail(Errc::protocol,
                std::format("invalid inline data: {} bytes at offset {}, in a buffer of {}",
                            range.size_bytes, range.offset, buffer.size()));
  }
  return InlineData{.offset = range.offset, .bytes = buffer.first(range.size_bytes)};
}

Bytes encode_inline_data(const InlineData& data) {
  Bytes buffer;
  append_record(buffer, Niobuf{.offset = data.offset,
                               .size_bytes = static_cast<std::uint32_t>(data.bytes.size())});
  buffer.append_range(data.bytes);
  return buffer;
}

}  // namespace ulnet::lustre
