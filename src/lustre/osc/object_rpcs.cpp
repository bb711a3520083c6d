#include "lustre/osc/object_rpcs.hpp"

#include <unistd.h>

#include <bit>
#include <format>
#include <ulnet/fs/error.hpp>

#include "base/task_group.hpp"
#include "lustre/wire/ost.hpp"

namespace ulnet::lustre::osc {
namespace {

/// The kernel client's default `resend_count`.
constexpr unsigned max_checksum_attempts = 10;
/// With stripes of at least 64 KiB, the buffer of an RPC has fewer than `max_pieces`.
constexpr std::uint64_t max_rpc_bytes = std::uint64_t{16} << 20U;

template <class Request, class Contents>
rpc::Method<Request, Contents> select_portals(const TargetClient& target,
                                              const rpc::Method<Request, Contents>& method) {
  return target.get_kind() == TargetKind::mdt ? ost::for_mdt(method) : method;
}

std::unexpected<Error> fail_on_target(const TargetClient& target, Errc code, std::string message) {
  return fail(target.add_target_name({.code = code, .message = std::move(message)}));
}

std::string format_object(const TargetClient& target, const fs::ObjectId& id) {
  return fs::to_string(fs::to_fid(id, target.get_index()));
}

/// Cuts `range` at multiples of the negotiated RPC size.
auto split_into_rpcs(ByteRange range, const rpc::Features& features) {
  const std::uint64_t rpc_bytes = (features.flags & feature::max_io_size) == 0
                                      ? max_payload_bytes
                                      : std::bit_floor(std::clamp<std::uint64_t>(
                                            features.max_io_bytes, page_bytes, max_rpc_bytes));
  boost::container::small_vector<ByteRange, 4> parts;
  while (!range.is_empty()) {
    // Where a server cuts unaligned bulk data into MDs depends on its page size, so an RPC that
    // starts inside a page gets only one MD.
    const std::uint64_t alignment =
        range.start % page_bytes == 0 ? rpc_bytes : std::min(rpc_bytes, max_payload_bytes);
    const std::uint64_t end = std::min(range.end, round_up(range.start + 1, alignment));
    parts.push_back({range.start, end});
    range.start = end;
  }
  return parts;
}

std::uint32_t compute_buffer_checksum(ChecksumType type, const ObjectBuffer& buffer) {
  Checksum checksum(type);
  for (const std::span<std::byte> piece : buffer.get_pieces()) checksum.add(piece);
  return checksum.get_value();
}

/// One OST_READ, which is repeated while its data arrives corrupted.
class ReadRpc {
 public:
  ReadRpc(TargetClient& target, const fs::ObjectId& id, ObjectBuffer buffer, Locking locking)
      : target_(target),
        buffer_(std::move(buffer)),
        is_lockless_(locking == Locking::by_server),
        is_inline_(buffer_.get_range().get_size() <= ost::max_short_io_bytes &&
                   (target.get_features().flags & feature::short_io) != 0),
        obdo_(make_obdo(id)) {
    if ((target.get_features().flags & feature::checksums) != 0) {
      checksum_type_ = choose_checksum_type(target.get_features().checksum_types);
    }
    if (checksum_type_) obdo_.set_checksum(*checksum_type_);
    if (is_inline_) obdo_.add_flags(obdo_flag::short_io);
  }

  static Task<Result<void>> run(ReadRpc rpc, std::stop_token stop) {
    for (unsigned attempt = 0; attempt < max_checksum_attempts; ++attempt) {
      const auto request = rpc.make_request();
      if (!request) co_return fail(rpc.target_.add_target_name(request.error()));
      const auto method =
          select_portals(rpc.target_, rpc.is_inline_ ? ost::read_inline : ost::read);
      const auto reply = co_await rpc.target_.call(method, *request, rpc.make_options(stop));
      if (!reply) co_return fail(reply.error());
      const Result<bool> is_intact = rpc.accept_reply(*reply);
      if (!is_intact) co_return fail(is_intact.error());
      if (*is_intact) co_return {};
    }
    co_return fail_on_target(rpc.target_, Errc::protocol,
                             std::format("{} had a wrong checksum in {} attempts; check the "
                                         "network and the server's memory",
                                         rpc.describe(), max_checksum_attempts));
  }

 private:
  [[nodiscard]] Result<ost::ReadRequest> make_request() const {
    // No lock handle is sent: the server finds the lock by its resource, and would assert on a
    // handle that a restart has given to another client.
    const Niobuf niobuf{.offset = buffer_.get_range().start,
                        .size_bytes = static_cast<std::uint32_t>(buffer_.get_range().get_size()),
                        .flags = niobuf_flag::read | (is_lockless_ ? niobuf_flag::server_lock : 0)};
    return ost::ReadRequest::create(obdo_, {&niobuf, 1});
  }

  [[nodiscard]] CallOptions make_options(const std::stop_token& stop) const {
    CallOptions options{.stop = stop, .is_stateless = is_lockless_};
    if (is_inline_) {
      options.reply_bytes = static_cast<std::uint32_t>(buffer_.get_range().get_size());
    } else {
      options.bulk_in = buffer_.get_pieces();
    }
    return options;
  }

  /// Returns false if the checksum is wrong, and prepares the next attempt.
  Result<bool> accept_reply(const Reply<ost::ReadReply>& reply) {
    const ByteRange range = buffer_.get_range();
    const auto read_bytes = static_cast<std::size_t>(reply.get_status());
    const ByteView inline_data = reply.contents.inline_data;
    const std::size_t received_bytes =
        is_inline_ ? std::min(inline_data.size(), read_bytes) : reply.get_bulk_bytes();
    if (read_bytes > range.get_size() || read_bytes != received_bytes) {
      return fail_on_target(target_, Errc::protocol,
                            std::format("{} reported {} bytes and delivered {}", describe(),
                                        read_bytes, received_bytes));
    }
    const ObjectBuffer data = buffer_.slice({range.start, range.start + read_bytes});
    if (is_inline_) data.copy_from(range.start, inline_data);
    buffer_.slice({range.start + read_bytes, range.end}).fill_with_zeros();
    if (!checksum_type_) return true;

    if (reply.contents.obdo.get_checksum_type() != checksum_type_) {
      return fail_on_target(target_, Errc::protocol,
                            std::format("{} has no checksum of the requested type", describe()));
    }
    const std::uint32_t checksum = compute_buffer_checksum(*checksum_type_, data);
    if (checksum == reply.contents.obdo.checksum) return true;
    // With these, the server logs the corruption for its administrator.
    obdo_.set_checksum(*checksum_type_, checksum);
    obdo_.add_flags(obdo_flag::resend);
    return false;
  }

  [[nodiscard]] std::string describe() const {
    return std::format("the read of {} bytes at offset {} of object {}",
                       buffer_.get_range().get_size(), buffer_.get_range().start,
                       format_object(target_, obdo_.object));
  }

  TargetClient& target_;
  ObjectBuffer buffer_;
  bool is_lockless_;
  bool is_inline_;
  Obdo obdo_;
  std::optional<ChecksumType> checksum_type_;
};

}  // namespace

Task<Result<void>> read_object(TargetClient& target, fs::ObjectId id, const ObjectBuffer& buffer,
                               Locking locking, std::stop_token stop) {
  if (!target.is_connected()) {
    if (auto connected = co_await target.connect(stop); !connected) co_return connected;
  }
  const auto parts = split_into_rpcs(buffer.get_range(), target.get_features());
  co_return co_await base::for_each_concurrently(
      parts.size(), target.get_options().max_in_flight, [&](std::size_t index) {
        return ReadRpc::run({target, id, buffer.slice(parts[index]), locking}, stop);
      });
}

Task<Result<std::optional<std::uint64_t>>> seek_object(TargetClient& target, fs::ObjectId id,
                                                       std::uint64_t offset,
                                                       fs::SeekTarget seek_target,
                                                       std::stop_token stop) {
  Obdo request = make_obdo(id);
  request.size_bytes = offset;
  request.mode = seek_target == fs::SeekTarget::data ? SEEK_DATA : SEEK_HOLE;
  request.add_flags(obdo_flag::server_lock);
  const auto reply = co_await target.call(ost::seek, request, {.stop = stop, .is_stateless = true});
  if (!reply) co_return fail(reply.error());

  // The result is an offset or a negative errno.
  const auto result = static_cast<std::int64_t>(reply->contents.size_bytes);
  if (result == -ENXIO) co_return std::nullopt;
  if (std::cmp_less(result, offset)) {
    co_return fail_on_target(target, Errc::protocol,
                             std::format("a seek from offset {} of object {} returned {}", offset,
                                         format_object(target, id), result));
  }
  co_return reply->contents.size_bytes;
}

}  // namespace ulnet::lustre::osc
