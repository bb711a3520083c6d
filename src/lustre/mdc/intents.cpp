#include <linux/limits.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <ulnet/fs/error.hpp>

#include "lustre/mdc/mdt_client.hpp"
#include "lustre/wire/xattr.hpp"

namespace ulnet::lustre {
namespace {

/// An MDT sends a file's data with the open if it fits. Linux's client allows at most this much.
constexpr std::uint32_t dom_room_bytes = 64U << 10U;
constexpr std::uint32_t max_reply_room_bytes = 2 * XATTR_SIZE_MAX;
/// The MDT allocates three buffers of the requested size, so the first attempt asks for little.
constexpr std::uint32_t usual_xattrs_bytes = 4096;

Result<EnqueueOptions> make_intent_options(const fs::Fid& fid, std::uint64_t inode_bits,
                                           LockMode mode = LockMode::concurrent_read) {
  return LockScope::for_inode(fid, inode_bits).transform([&](const LockScope& scope) {
    return EnqueueOptions{.scope = scope, .mode = mode, .flags = lock_flag::has_intent};
  });
}

CallOptions make_intent_call_options(const Caller& caller, std::uint32_t reply_bytes) {
  CallOptions options = caller.make_call_options();
  options.reply_bytes = reply_bytes;
  return options;
}

std::unexpected<Error> fail_intent(int error_number) {
  return error_number == ENOKEY ? fail_encrypted() : fs::fail_with_errno(error_number);
}

}  // namespace

std::unexpected<Error> fail_encrypted() {
  return fs::fail_with_errno(ENOKEY, "encrypted files and directories are not supported");
}

std::uint64_t get_protected_bits(const Lock& lock) {
  const std::uint64_t bits = lock.get_scope().get_inode_bits();
  // Changes under the other bits take PW, with which CR is compatible.
  return are_compatible(lock.get_mode(), LockMode::protected_write)
             ? bits & (inode_bit::lookup | inode_bit::layout)
             : bits;
}

std::uint64_t get_covered_bits(const LockReference& lock, const fs::Fid& fid) {
  const bool is_usable = lock.is_valid() && lock->get_scope().get_resource() == to_resource(fid);
  return is_usable ? get_protected_bits(*lock) : 0;
}

Task<Result<InodeReply>> MdtClient::look_up(Caller caller, fs::Fid parent, std::string_view name,
                                            Intent intent) {
  return query_inode(std::move(caller),
                     {.intent = intent, .fid = parent, .name = std::string(name)});
}

Task<Result<InodeReply>> MdtClient::get_inode(Caller caller, fs::Fid fid, Intent intent,
                                              bool is_stripe) {
  auto reply = co_await query_inode(std::move(caller),
                                    {.intent = intent, .fid = fid, .is_stripe = is_stripe});
  if (!reply) co_return reply;
  if (reply->outcome == InodeReply::Outcome::absent) co_return fs::fail_with_errno(ENOENT);
  if (reply->outcome == InodeReply::Outcome::remote || reply->body.fid != fid) {
    co_return fail_protocol(std::format("the reply does not describe {}", to_string(fid)));
  }
  co_return reply;
}

Task<Result<InodeReply>> MdtClient::query_inode(Caller caller, InodeQuery query) {
  co_return co_await run_to_completion<InodeReply>(caller.stop, [&] {
    return query.intent == Intent::open ? send_open(caller, query) : send_getattr(caller, query);
  });
}

template <class Contents>
Result<InodeReply> MdtClient::make_inode_reply(Enqueued<Contents>& enqueued) {
  Contents& contents = enqueued.reply.contents;
  if (const int error_number = contents.lock.get_intent_errno()) return fail_intent(error_number);
  if ((contents.lock.disposition & disposition::name_absent) != 0) {
    return InodeReply{.outcome = InodeReply::Outcome::absent};
  }
  if (!contents.body || contents.body->fid.sequence == 0) {
    return fail_protocol("the reply to an intent has no FID");
  }
  InodeReply reply{.body = *contents.body};
  if (enqueued.lock && !enqueued.lock->was_delayed()) reply.lock = std::move(enqueued.lock);
  const MdtBody& body = reply.body;
  if (body.has(valid::remote)) {
    reply.outcome = InodeReply::Outcome::remote;
    return reply;
  }
  if (!body.has(valid::type | valid::mode | valid::uid | valid::gid)) {
    return fail_protocol(std::format("the reply has no mode or owner of {}", to_string(body.fid)));
  }

  const bool has_layout = body.has(S_ISDIR(body.mode) ? valid::directory_layout : valid::layout);
  auto acl = trim_buffer(contents.layout, has_layout ? body.xattr_bytes : 0)
                 .and_then([&] {
                   return trim_buffer(contents.acl, body.has(valid::acl) ? body.acl_bytes : 0);
                 })
                 .and_then([&] { return decode_acl(contents.acl); });
  if (!acl) return fail(std::move(acl.error()));
  const std::size_t used_bytes = contents.layout.size() + contents.acl.size();
  reply_room_bytes_ = static_cast<std::uint32_t>(std::clamp<std::size_t>(
      used_bytes + (used_bytes / 4), reply_room_bytes_, max_reply_room_bytes));
  reply.layout = std::move(contents.layout);
  reply.acl = std::move(*acl);
  if (body.has(valid::default_directory_layout)) {
    reply.default_directory_layout = std::move(contents.default_directory_layout);
  }
  return reply;
}

Task<Result<InodeReply>> MdtClient::send_getattr(Caller caller, InodeQuery query) {
  const auto lock_options = make_intent_options(
      query.fid, query.intent == Intent::getattr ? inode_bit::update : inode_bit::lookup);
  if (!lock_options) co_return fail(lock_options.error());
  const std::uint64_t mask =
      mdt::getattr_intent_mask | (query.is_stripe ? valid::cross_reference : 0);
  mdt::GetattrIntentRequest request{
      .lock = {},
      .intent = query.intent,
      .body = make_request_body(caller.identity, query.fid, mask, reply_room_bytes_),
      .name = query.name};
  if (query.name.empty()) request.body.child_fid = query.fid;
  auto enqueued =
      co_await target_.locks.enqueue(mdt::getattr_intent, request, *lock_options,
                                     make_intent_call_options(caller, reply_room_bytes_));
  if (!enqueued) co_return fail(std::move(enqueued.error()));
  co_return make_inode_reply(*enqueued);
}

Task<Result<InodeReply>> MdtClient::send_open(Caller caller, InodeQuery query) {
  const auto lock_options = make_intent_options(query.fid, inode_bit::lookup);
  if (!lock_options) co_return fail(lock_options.error());
  const bool is_by_fid = query.name.empty();
  mdt::OpenIntentRequest request{
      .lock = {},
      .record = {.caller = caller.identity,
                 .parent_fid = query.fid,
                 .fid = is_by_fid ? query.fid : fs::Fid{},
                 .time = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()),
                 .mode = S_IFREG,
                 .flags = open_flag::read | (is_by_fid ? open_flag::by_fid : 0)},
      .name = query.name};
  SavedRequest saved(SavedRequest::Retention::until_released);
  CallOptions options = make_intent_call_options(caller, reply_room_bytes_ + dom_room_bytes);
  options.slot = Slot::modifying;
  options.saved = &saved;
  auto enqueued = co_await target_.locks.enqueue(mdt::open_intent, request, *lock_options, options);

  const mdt::OpenIntentReply* const contents = enqueued ? &enqueued->reply.contents : nullptr;
  MdtHandle handle;
  if (contents != nullptr && contents->body && contents->lock.get_intent_errno() == 0 &&
      (contents->lock.disposition & disposition::opened) != 0) {
    handle = handles_.add(request, std::move(saved), *contents->body);
  } else {
    saved.discard();
  }
  if (contents == nullptr) co_return fail(std::move(enqueued.error()));

  auto reply = make_inode_reply(*enqueued);
  if (!reply) co_return reply;
  reply->handle = std::move(handle);
  // If the data does not fit, the MDT sends its last page, which only a writer needs.
  const auto data = decode_inline_data(contents->inline_data);
  if (data && data->offset == 0 && data->bytes.size() == reply->body.dom_size_bytes) {
    reply->dom_bytes.assign_range(data->bytes);
  }
  co_return reply;
}

Task<Result<LayoutReply>> MdtClient::lock_layout(const Caller& caller, fs::Fid fid) {
  return run_to_completion<LayoutReply>(caller.stop,
                                        [=, this] { return send_layout_intent(caller, fid); });
}

Task<Result<LayoutReply>> MdtClient::send_layout_intent(Caller caller, fs::Fid fid) {
  const auto lock_options = make_intent_options(fid, inode_bit::layout);
  if (!lock_options) co_return fail(lock_options.error());
  mdt::LayoutIntentRequest request{};
  auto enqueued =
      co_await target_.locks.enqueue(mdt::layout_intent, request, *lock_options,
                                     make_intent_call_options(caller, reply_room_bytes_));
  if (!enqueued) co_return fail(std::move(enqueued.error()));
  mdt::LayoutIntentReply& contents = enqueued->reply.contents;
  if (const int error_number = contents.lock.get_intent_errno()) {
    co_return fail_intent(error_number);
  }

  LayoutReply reply{.layout = std::move(contents.layout), .lock = std::move(enqueued->lock)};
  if (!reply.lock || reply.lock->was_delayed()) {
    auto layout = co_await get_xattr(caller, fid, xattr_name::layout);
    if (!layout && layout.error().remote_errno != ENODATA) co_return fail(layout.error());
    reply.layout = std::move(layout).value_or(Bytes{});
  }
  co_return reply;
}

Task<Result<XattrsReply>> MdtClient::lock_xattrs(Caller caller, fs::Fid fid) {
  // The MDT logs an error for a size that is above its limit, or not a multiple of 4.
  const std::uint32_t limit_bytes =
      std::min<std::uint32_t>(target_.client.get_features().max_xattr_bytes, XATTR_SIZE_MAX) & ~3U;
  for (const std::uint32_t max_bytes : {std::min(usual_xattrs_bytes, limit_bytes), limit_bytes}) {
    if (max_bytes == 0) break;
    auto reply = co_await run_to_completion<XattrsReply>(
        caller.stop, [&] { return send_xattrs_intent(caller, fid, max_bytes); });
    if (reply || reply.error().remote_errno != ERANGE) co_return reply;
  }
  auto xattrs = co_await get_xattrs_separately(std::move(caller), fid);
  if (!xattrs) co_return fail(std::move(xattrs.error()));
  co_return XattrsReply{.xattrs = std::move(*xattrs), .lock = {}};
}

Task<Result<XattrsReply>> MdtClient::send_xattrs_intent(Caller caller, fs::Fid fid,
                                                        std::uint32_t max_bytes) {
  const auto lock_options = make_intent_options(fid, inode_bit::xattr, LockMode::protected_read);
  if (!lock_options) co_return fail(lock_options.error());
  mdt::XattrsIntentRequest request{
      .lock = {},
      .body = make_request_body(caller.identity, fid, valid::xattr | valid::xattr_list, max_bytes)};
  auto enqueued = co_await target_.locks.enqueue(mdt::xattrs_intent, request, *lock_options,
                                                 make_intent_call_options(caller, 3 * max_bytes));
  if (!enqueued) co_return fail(std::move(enqueued.error()));
  const mdt::XattrsIntentReply& contents = enqueued->reply.contents;
  if (const int error_number = contents.lock.get_intent_errno()) {
    co_return fail_intent(error_number);
  }
  auto xattrs = decode_xattrs(contents.names, contents.values, contents.value_sizes);
  if (!xattrs) co_return fail(target_.client.add_target_name(std::move(xattrs.error())));
  XattrsReply reply{.xattrs = std::move(*xattrs), .lock = {}};
  if (enqueued->lock && !enqueued->lock->was_delayed()) reply.lock = std::move(enqueued->lock);
  co_return reply;
}

}  // namespace ulnet::lustre
