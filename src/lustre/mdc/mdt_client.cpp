#include "lustre/mdc/mdt_client.hpp"

#include <linux/limits.h>

#include <format>
#include <memory>
#include <ranges>
#include <ulnet/fs/error.hpp>

namespace ulnet::lustre {
namespace {

CallOptions make_stateless_options(const Caller& caller, std::uint32_t reply_bytes = 0) {
  CallOptions options = caller.make_call_options();
  options.reply_bytes = reply_bytes;
  options.is_stateless = true;
  return options;
}

}  // namespace

Task<Result<fs::Fid>> MdtClient::get_root(Caller caller, std::string subdirectory) {
  if (!subdirectory.empty()) subdirectory.insert(0, "/");
  const auto reply = co_await target_.client.call(
      mdt::get_root, {.body = make_request_body(caller.identity, {}), .subdirectory = subdirectory},
      make_stateless_options(caller, reply_room_bytes_));
  if (!reply) co_return fail(reply.error());
  co_return reply->contents.body.fid;
}

Task<Result<fs::Fid>> MdtClient::get_parent(Caller caller, fs::Fid directory) {
  // An intent would lock the child before the parent, which is the reverse of the MDT's order.
  const auto reply = co_await target_.client.call(
      mdt::look_up_name, {.body = make_request_body(caller.identity, directory), .name = ".."},
      make_stateless_options(caller, reply_room_bytes_));
  if (!reply) co_return fail(reply.error());
  co_return reply->contents.body.fid;
}

Task<Result<std::string>> MdtClient::read_link(Caller caller, fs::Fid fid) {
  const auto bytes =
      co_await get_layout_buffer(caller, fid, valid::link_target, valid::link_target);
  if (!bytes) co_return fail(bytes.error());
  std::string link_target = to_text(*bytes);
  if (link_target.empty() || link_target.find('\0') != link_target.size() - 1 ||
      link_target.size() > PATH_MAX) {
    co_return fail_protocol(std::format("the target of link {} is malformed", to_string(fid)));
  }
  link_target.pop_back();
  co_return link_target;
}

Task<Result<Bytes>> MdtClient::get_default_layout(Caller caller, fs::Fid directory) {
  return get_layout_buffer(std::move(caller), directory, valid::layout | valid::directory_xattr,
                           valid::directory_xattr);
}

Task<Result<Bytes>> MdtClient::get_layout_buffer(Caller caller, fs::Fid fid,
                                                 std::uint64_t request_mask,
                                                 std::uint64_t reply_mask) {
  auto reply = co_await target_.client.call(
      mdt::getattr, {.body = make_request_body(caller.identity, fid, request_mask, PATH_MAX)},
      make_stateless_options(caller, PATH_MAX + reply_room_bytes_));
  if (!reply) co_return fail(std::move(reply.error()));
  mdt::GetattrReply& contents = reply->contents;
  co_return trim_buffer(contents.layout,
                        contents.body.has(reply_mask) ? contents.body.xattr_bytes : 0)
      .transform([&] { return std::move(contents.layout); });
}

Task<Result<Bytes>> MdtClient::get_xattr(Caller caller, fs::Fid fid, std::string_view name) {
  return query_xattr(std::move(caller), fid, valid::xattr, name);
}

Task<Result<Bytes>> MdtClient::query_xattr(Caller caller, fs::Fid fid, std::uint64_t request_kind,
                                           std::string_view name) {
  auto reply = co_await target_.client.call(
      mdt::get_xattr,
      {.body = make_request_body(caller.identity, fid, request_kind, XATTR_SIZE_MAX), .name = name},
      make_stateless_options(caller, XATTR_SIZE_MAX));
  if (!reply) co_return fail(std::move(reply.error()));
  mdt::GetXattrReply& contents = reply->contents;
  co_return trim_buffer(contents.value, contents.body.xattr_bytes).transform([&] {
    return std::move(contents.value);
  });
}

Task<Result<std::vector<fs::Xattr>>> MdtClient::get_xattrs_separately(Caller caller, fs::Fid fid) {
  constexpr std::size_t max_total_bytes = std::size_t{16} << 20U;
  const auto list = co_await query_xattr(caller, fid, valid::xattr_list, {});
  if (!list) co_return fail(list.error());
  const std::string names = to_text(*list);
  std::vector<fs::Xattr> xattrs;
  std::size_t total_bytes = 0;
  for (const auto part : std::views::split(names, '\0')) {
    const std::string_view name(part);
    if (name.empty()) continue;
    const auto value = co_await get_xattr(caller, fid, name);
    if (!value && value.error().remote_errno == ENODATA) continue;  // Removed since the listing.
    if (!value) co_return fail(value.error());
    total_bytes += value->size();
    if (total_bytes > max_total_bytes) {
      co_return fs::fail_with_errno(
          E2BIG, std::format("the xattrs of {} exceed {} bytes", to_string(fid), max_total_bytes));
    }
    xattrs.push_back({.name = std::string(name), .value = to_text(*value)});
  }
  co_return xattrs;
}

Task<Result<DirectoryPages>> MdtClient::read_pages(Caller caller, fs::Fid directory,
                                                   std::uint64_t start_hash,
                                                   std::uint32_t size_bytes) {
  // NOLINTNEXTLINE(*-c-arrays): unlike a vector, it is not initialized.
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(size_bytes);
  const std::span buffer(memory.get(), size_bytes);
  CallOptions options = make_stateless_options(caller);
  options.bulk_in = buffer;
  const auto reply = co_await target_.client.call(
      mdt::read_pages,
      {.body = make_read_pages_body(caller.identity, directory, start_hash, size_bytes)}, options);
  if (!reply) co_return fail(reply.error());

  DirectoryPages pages;
  pages.bytes.assign_range(buffer.first(reply->get_bulk_bytes()));
  auto end = decode_directory_pages(pages.bytes, start_hash, pages.entries);
  if (!end) co_return fail(target_.client.add_target_name(std::move(end.error())));
  pages.end = *end;
  co_return pages;
}

Task<Result<void>> MdtClient::request_restore(const Caller& caller, fs::Fid fid) {
  return run_to_completion<void>(caller.stop, [=, this] { return send_restore(caller, fid); });
}

Task<Result<void>> MdtClient::send_restore(Caller caller, fs::Fid fid) {
  CallOptions options = caller.make_call_options();
  options.slot = Slot::modifying;
  const auto reply = co_await target_.client.call(
      mdt::restore, {.body = make_request_body(caller.identity, {}), .item = {.fid = fid}},
      options);
  if (!reply) co_return fail(reply.error());
  co_return {};
}

Task<Result<SequenceRange>> MdtClient::locate_sequence(std::uint64_t sequence,
                                                       std::stop_token stop) {
  const auto reply =
      co_await target_.client.call(mdt::look_up_sequence, {.range = {.start = sequence}},
                                   {.stop = std::move(stop), .is_stateless = true});
  if (!reply) co_return fail(reply.error());
  const SequenceRange& range = reply->contents;
  if (sequence < range.start || sequence >= range.end) {
    co_return fail_protocol(std::format("sequence {:#x} is not in the range [{:#x}, {:#x})",
                                        sequence, range.start, range.end));
  }
  co_return range;
}

std::unexpected<Error> MdtClient::fail_protocol(std::string message) const {
  return fail(
      target_.client.add_target_name({.code = Errc::protocol, .message = std::move(message)}));
}

Result<void> MdtClient::trim_buffer(Bytes& buffer, std::size_t size_bytes) const {
  if (size_bytes > buffer.size()) {
    return fail_protocol(
        std::format("a reply announces {} bytes in a buffer of {}", size_bytes, buffer.size()));
  }
  buffer.resize(size_bytes);
  return {};
}

}  // namespace ulnet::lustre
