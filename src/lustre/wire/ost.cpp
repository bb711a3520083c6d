#include "lustre/wire/ost.hpp"

#include <bit>
#include <format>
#include <limits>

namespace ulnet::lustre {
namespace {

/// `OBD_FL_CKSUM_*`. The T10 types, which ulnet does not offer, use combinations of the same bits.
constexpr std::uint32_t checksum_flag_mask = 0xf000;
constexpr std::uint32_t to_checksum_flag(ChecksumType type) {
  return type == ChecksumType::adler ? 0x2000 : 0x4000;
}

constexpr std::uint64_t max_object_offset = std::numeric_limits<std::int64_t>::max();

std::uint64_t count_touched_pages(std::span<const Niobuf> niobufs) {
  std::uint64_t page_count = 0;
  for (const Niobuf& niobuf : niobufs) {
    page_count += ((niobuf.offset % page_bytes) + niobuf.size_bytes + page_bytes - 1) / page_bytes;
  }
  return page_count;
}

std::unexpected<Error> fail_read_request(std::string_view problem) {
  return fail(Errc::invalid_argument, std::format("invalid read request: {}", problem));
}

}  // namespace

void Obdo::set_checksum(ChecksumType type, std::uint32_t value) {
  flags &= ~checksum_flag_mask;
  add_flags(to_checksum_flag(type));
  valid |= valid::checksum;
  checksum = value;
}

std::optional<ChecksumType> Obdo::get_checksum_type() const {
  if (!has(valid::checksum)) return std::nullopt;
  const std::uint32_t flag = has(valid::flags) ? flags & checksum_flag_mask : 0;
  if (flag == to_checksum_flag(ChecksumType::crc32c)) return ChecksumType::crc32c;
  if (flag == to_checksum_flag(ChecksumType::adler) || flag == 0) return ChecksumType::adler;
  return std::nullopt;
}

namespace ost {

Result<ReadRequest> ReadRequest::create(const Obdo& obdo, std::span<const Niobuf> niobufs) {
  constexpr std::uint64_t pages_per_md = max_payload_bytes / page_bytes;
  const std::uint64_t md_count = (count_touched_pages(niobufs) + pages_per_md - 1) / pages_per_md;
  ReadRequest request;
  request.obdo_ = obdo;
  request.io_object_ = {
      .object = obdo.object,
      .max_bulk_count = static_cast<std::uint32_t>((std::bit_ceil(md_count) - 1) << 16U),
      .niobuf_count = static_cast<std::uint32_t>(niobufs.size())};
  request.niobufs_.assign_range(niobufs);
  return request.validate().transform([&] { return std::move(request); });
}

Result<void> ReadRequest::validate() const {
  if (fs::get_object_number(obdo_.object) == 0) return fail_read_request("the object ID is 0");
  if (niobufs_.empty() || niobufs_.size() != io_object_.niobuf_count) {
    return fail_read_request(
        std::format("it has {} niobufs and counts {}", niobufs_.size(), io_object_.niobuf_count));
  }
  std::optional<std::uint64_t> previous_end;
  for (const auto& [offset, size_bytes, flags] : niobufs_) {
    const bool follows_previous =
        !previous_end ||
        (offset >= *previous_end && *previous_end % page_bytes == 0 && offset % page_bytes == 0);
    if (size_bytes == 0 || offset > max_object_offset || !follows_previous) {
      return fail_read_request(std::format("a niobuf has {} bytes at {}", size_bytes, offset));
    }
    previous_end = offset + size_bytes;
  }
  const std::uint64_t page_count = count_touched_pages(niobufs_);
  if (page_count > rpc::max_bulk_bytes / page_bytes) {
    return fail_read_request(std::format("it touches {} pages", page_count));
  }
  return {};
}

std::uint64_t ReadRequest::get_total_bytes() const {
  std::uint64_t total_bytes = 0;
  for (const Niobuf& niobuf : niobufs_) total_bytes += niobuf.size_bytes;
  return total_bytes;
}

}  // namespace ost
}  // namespace ulnet::lustre
