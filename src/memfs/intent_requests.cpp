// The lock intents of an MDT. A handler takes no lock on the parent: if it has had to wait for the
// lock on the child, it looks the name up again.
#include <unistd.h>

#include <utility>

#include "lustre/wire/ost.hpp"
#include "lustre/wire/xattr.hpp"
#include "memfs/inode_replies.hpp"
#include "memfs/store/xattrs.hpp"

namespace ulnet::memfs {
namespace {

using lustre::Intent;
namespace disposition = lustre::disposition;
namespace inode_bit = lustre::inode_bit;
namespace open_flag = lustre::open_flag;

/// The inode that an intent is about: `name` in `parent`, or `fid` if the name is empty.
struct Subject {
  fs::Fid parent;
  std::string_view name;
  fs::Fid fid;
  lustre::Identity caller;
};

struct LockedSubject {
  /// Zero if the name is absent.
  fs::Fid fid{};
  /// Null if the inode is on another MDT.
  Inode* inode = nullptr;
  LocalLock lock{};
};

Result<LockedSubject> find_subject(const Request& request, const Subject& subject) {
  if (subject.name.empty()) {
    return find_local_inode(request, subject.fid).transform([](Inode* inode) {
      return LockedSubject{.fid = inode->fid, .inode = inode};
    });
  }
  const auto entry = look_up_name(request, subject.parent, subject.name, subject.caller);
  if (!entry) return fail(entry.error());
  const fs::Fid fid = entry->value_or(Entry{}).fid;
  if (fid == fs::Fid{}) return {};
  if (request.cluster.store.find_inode(fid) == nullptr) return fs::fail_with_errno(ENOENT);
  return LockedSubject{.fid = fid, .inode = request.target.find_inode(fid)};
}

/// Takes PR on `inode_bits`, or only on LOOKUP if the inode is on another MDT.
Task<Result<LockedSubject>> lock_subject(const Request& request, Subject subject,
                                         std::uint64_t inode_bits) {
  LockedSubject locked;
  for (;;) {
    Result<LockedSubject> found = find_subject(request, subject);
    if (!found || found->fid == fs::Fid{}) co_return found;
    if (found->fid == locked.fid) co_return locked;
    locked = std::move(*found);
    const std::uint64_t bits = locked.inode != nullptr ? inode_bits : inode_bit::lookup;
    auto lock = co_await request.acquire_lock(lustre::LockScope::for_inode(locked.fid, bits),
                                              LockMode::protected_read);
    if (!lock) co_return fail(lock.error());
    locked.lock = std::move(*lock);
  }
}

/// Gives the client what a regular file's data needs, as far as that is available.
void add_data_bits(const Request& request, LockedSubject& subject, bool may_add_dom,
                   lustre::MdtBody& body) {
  if (!subject.inode->is_regular_file()) return;
  const auto lvb = may_add_dom && subject.inode->layout_summary.dom_end != 0
                       ? request.target.find_lvb(lustre::to_resource(subject.fid))
                       : std::nullopt;
  request.target.locks.add_available_bits(
      *subject.lock,
      (request.client.has_feature(lustre::feature::layout_lock) ? inode_bit::layout : 0) |
          (lvb ? inode_bit::dom : 0));
  if (lvb && (subject.lock->scope.get_inode_bits() & inode_bit::dom) != 0) {
    add_dom_attributes(body, *lvb);
  }
}

/// Without a `lock`, the enqueue is aborted, but the rest of the reply is valid.
template <class Reply>
Result<void> reply_with_lock(Request& request, Reply& reply, const lustre::LockRequest& requested,
                             LocalLock lock) {
  if (!lock) return request.reply(reply, lustre::lock_aborted_status);
  const Lock& transferred =
      request.target.locks.transfer(std::move(lock), request.client, requested.get_client_handle());
  set_reply_lock(reply.lock, transferred, requested.get_descriptor());
  return request.reply(reply);
}

template <class Reply>
Result<void> reply_with_error(Request& request, Reply& reply, const Error& error) {
  reply.lock.intent_status = -fs::get_errno(error);
  return request.reply(reply, lustre::lock_aborted_status);
}

template <class Reply>
void set_attributes(Reply& reply, lustre::mdt::GetattrReply attributes) {
  reply.body = attributes.body;
  reply.layout = std::move(attributes.layout);
  reply.acl = std::move(attributes.acl);
}

constexpr std::uint64_t lookup_executed =
    disposition::intent_executed | disposition::lookup_executed;
constexpr std::uint64_t attribute_bits = inode_bit::update | inode_bit::permissions;

Task<Result<void>> handle_getattr_intent(Request& request) {
  const auto intent = request.decode<lustre::mdt::GetattrIntentRequest>();
  if (!intent) co_return fail(intent.error());
  const lustre::MdtBody& query = intent->body;
  Subject subject{query.fid, intent->name, query.child_fid, query.caller};
  const bool is_cross_reference = query.has(lustre::valid::cross_reference);
  if (is_cross_reference) subject = {.parent = {}, .name = {}, .fid = query.fid, .caller = {}};
  // The name of a remote inode is guarded on the MDT of its parent.
  const bool is_name_local = !is_cross_reference && get_mdt(query.fid) == request.target.id;

  lustre::mdt::GetattrIntentReply reply{.lock = {.disposition = lookup_executed},
                                        .body = lustre::MdtBody{}};
  auto locked = co_await lock_subject(request, subject,
                                      attribute_bits | (is_name_local ? inode_bit::lookup : 0));
  if (!locked) co_return reply_with_error(request, reply, locked.error());
  reply.lock.disposition |= locked->lock ? disposition::name_found : disposition::name_absent;
  if (locked->inode != nullptr) {
    auto attributes = describe_inode(request, *locked->inode, query);
    if (!is_cross_reference) {
      add_data_bits(request, *locked, query.fid != locked->fid, attributes.body);
    }
    set_attributes(reply, std::move(attributes));
  } else if (locked->lock) {
    reply.body = describe_remote_inode(locked->fid);
  }
  co_return reply_with_lock(request, reply, intent->lock, std::move(locked->lock));
}

/// Symbolic links and devices are reported, but get no handle.
bool needs_handle(const Inode& inode) { return inode.is_regular_file() || inode.directory; }

Result<void> check_open(const Request& request, const Inode& inode,
                        const lustre::OpenRecord& record) {
  constexpr std::uint32_t exclusive = 0200;  // MDS_OPEN_EXCL
  // MDS_OPEN_OWNEROVERRIDE, from a kernel client that has checked the permissions itself.
  constexpr std::uint32_t owner_override = 0200000000;
  const auto has = [&record](std::uint32_t flags) { return (record.flags & flags) != 0; };
  const LayoutSummary& layout = inode.layout_summary;
  if (!needs_handle(inode) || request.is_replay()) return {};
  if (has(open_flag::create) && has(exclusive)) return fs::fail_with_errno(EEXIST);
  if (inode.directory && has(open_flag::create | open_flag::write)) {
    return fs::fail_with_errno(EISDIR);
  }
  if (!inode.directory && has(open_flag::directory)) return fs::fail_with_errno(ENOTDIR);
  if (has(open_flag::write | open_flag::truncate)) return fs::fail_with_errno(EROFS);
  if (!inode.directory && (inode.flags & lustre::encrypted_inode_flag) != 0) {
    return fs::fail_with_errno(ENOKEY);
  }
  if ((layout.is_mirrored && !request.client.has_feature2(lustre::feature2::mirrors)) ||
      (layout.is_overstriped && !request.client.has_feature2(lustre::feature2::overstriping))) {
    return fs::fail_with_errno(EOPNOTSUPP);
  }
  if (has(owner_override) && record.caller.uid == inode.uid) return {};
  return check_permission(request, inode, record.caller, has(open_flag::execute) ? X_OK : R_OK);
}

/// Returns the file's data on the MDT if it fits the client's buffer, or else its last page.
lustre::Bytes read_inline_data(const Request& request, const LockedSubject& subject,
                               const lustre::mdt::OpenIntentReply& reply) {
  constexpr std::uint64_t data_bits = inode_bit::dom | inode_bit::layout;
  if (!subject.lock || (subject.lock->scope.get_inode_bits() & data_bits) != data_bits) return {};
  const SparseData& data = request.target.volume.find(lustre::to_resource(subject.fid))->data;
  const std::uint64_t used_bytes = rpc::get_message_size(rpc::Contents(reply));
  const std::uint64_t max_bytes = std::min<std::uint64_t>(request.call.get_header().max_reply_bytes,
                                                          max_payload_bytes - lustre::page_bytes);
  const std::uint64_t free_bytes = (max_bytes - std::min(max_bytes, used_bytes)) / 8 * 8;
  const std::uint64_t size_bytes = data.get_size();
  const bool may_send_tail = size_bytes < subject.inode->layout_summary.dom_end;
  const std::uint64_t length =
      size_bytes > free_bytes && may_send_tail ? size_bytes % lustre::page_bytes : size_bytes;
  if (length == 0 || length > free_bytes) return {};
  lustre::Bytes bytes(length);
  data.read(size_bytes - length, bytes);
  request.cluster.report.read_bytes += length;
  return lustre::encode_inline_data({.offset = size_bytes - length, .bytes = bytes});
}

/// Fills in `reply`, and leaves in `subject` the lock that the client gets.
Result<void> open_subject(Request& request, LockedSubject& subject,
                          const lustre::OpenRecord& record, lustre::mdt::OpenIntentReply& reply) {
  Inode& inode = *subject.inode;
  constexpr lustre::MdtBody query{.valid = lustre::mdt::getattr_intent_mask, .xattr_bytes = 1};
  auto attributes = describe_inode(request, inode, query);
  Result<void> result = check_open(request, inode, record);
  if (!inode.is_regular_file() || !result) subject.lock.reset();
  if (subject.lock) add_data_bits(request, subject, /*may_add_dom=*/true, attributes.body);
  if (result && needs_handle(inode)) {
    request.start_transaction();
    attributes.body.open_handle = request.target.open(request.client, inode);
    reply.lock.disposition |= disposition::opened;
  }
  set_attributes(reply, std::move(attributes));
  if (lustre::Bytes data = read_inline_data(request, subject, reply); !data.empty()) {
    reply.inline_data = std::move(data);
  }
  return result;
}

Task<Result<void>> handle_open_intent(Request& request) {
  constexpr std::uint32_t created = 010;  // MDS_OPEN_CREATED
  const auto intent = request.decode<lustre::mdt::OpenIntentRequest>();
  if (!intent) co_return fail(intent.error());
  const lustre::OpenRecord& record = intent->record;
  const bool may_create = (record.flags & open_flag::create) != 0;
  if ((record.flags & created) != 0) co_return request.trap("an open without checks");
  if (may_create && !fs::is_valid(record.fid)) co_return request.trap("a create without a FID");

  Subject subject{record.parent_fid, intent->name, record.fid, record.caller};
  const bool is_cross_reference = (record.bias & lustre::bias::cross_reference) != 0;
  if (is_cross_reference) subject.fid = record.parent_fid;
  if (is_cross_reference || request.is_replay() || (record.flags & open_flag::by_fid) != 0) {
    subject.name = {};
  }
  // As in Lustre, neither a replay nor the second half of a remote open returns a lock.
  auto locked = is_cross_reference || request.is_replay()
                    ? find_subject(request, subject)
                    : co_await lock_subject(request, subject, attribute_bits | inode_bit::lookup);

  // A kernel client reads the header of the inline data even if the buffer is empty.
  lustre::mdt::OpenIntentReply reply{.lock = {.disposition = lookup_executed},
                                     .body = lustre::MdtBody{},
                                     .inline_data = lustre::Bytes(packed_bytes<lustre::Niobuf>)};
  const bool is_absent = locked ? locked->fid == fs::Fid{}
                                : subject.name.empty() && fs::get_errno(locked.error()) == ENOENT;
  if (is_absent) {
    reply.lock.disposition |= disposition::name_absent;
    if (!may_create) co_return request.reply(reply, lustre::lock_aborted_status);
    reply.lock.disposition |= disposition::created;
    co_return reply_with_error(request, reply, fs::fail_with_errno(EROFS).error());
  }
  if (!locked) co_return reply_with_error(request, reply, locked.error());

  reply.lock.disposition |= disposition::name_found;
  if (locked->inode == nullptr) {
    reply.body = describe_remote_inode(locked->fid);
  } else if (const auto opened = open_subject(request, *locked, record, reply); !opened) {
    co_return reply_with_error(request, reply, opened.error());
  }
  if (request.is_replay()) ++request.cluster.report.replayed_open_count;
  co_return reply_with_lock(request, reply, intent->lock, std::move(locked->lock));
}

Task<Result<void>> handle_xattrs_intent(Request& request) {
  const auto intent = request.decode<lustre::mdt::XattrsIntentRequest>();
  if (!intent) co_return fail(intent.error());
  const std::uint32_t max_bytes = intent->body.xattr_bytes;
  if (max_bytes == 0 || max_bytes > max_xattr_bytes || max_bytes % 4 != 0) {
    co_return request.trap(std::format("an xattr buffer size of {}", max_bytes));
  }
  auto lock = co_await request.acquire_lock(
      lustre::LockScope::for_inode(intent->body.fid, inode_bit::xattr),
      intent->lock.get_descriptor().requested_mode);
  if (!lock) co_return fail(lock.error());
  const Result<Inode*> inode = find_local_inode(request, intent->body.fid);
  if (!inode) co_return fail(inode.error());

  lustre::EncodedXattrs xattrs = lustre::encode_xattrs(list_xattrs(**inode));
  // As in Lustre, the client gets the lock even after ERANGE.
  const bool is_too_large = std::max(xattrs.names.size(), xattrs.values.size()) > max_bytes;
  if (is_too_large) xattrs = {};
  const lustre::MdtBody body{
      .valid = lustre::valid::xattr,
      .xattr_bytes = static_cast<std::uint32_t>(xattrs.names.size()),
      .acl_bytes = static_cast<std::uint32_t>(xattrs.values.size()),
      .max_layout_bytes = static_cast<std::uint32_t>(xattrs.value_sizes.size())};
  lustre::mdt::XattrsIntentReply reply{.lock = {.intent_status = is_too_large ? -ERANGE : 0},
                                       .body = body,
                                       .names = std::move(xattrs.names),
                                       .values = std::move(xattrs.values),
                                       .value_sizes = std::move(xattrs.value_sizes)};
  co_return reply_with_lock(request, reply, intent->lock, std::move(*lock));
}

Result<void> handle_layout_intent(Request& request, const lustre::LockScope& scope) {
  const auto intent = request.decode<lustre::mdt::LayoutIntentRequest>();
  if (!intent) return fail(intent.error());
  if (intent->layout_intent.operation != 0) return fs::fail_with_errno(EROFS);
  const Lock& lock = *enqueue_lock(request, scope, intent->lock, /*is_glimpse=*/false);
  lustre::mdt::LayoutIntentReply reply{.lock = {.disposition = disposition::intent_executed}};
  set_reply_lock(reply.lock, lock, intent->lock.get_descriptor());
  // As in Lustre, an inode that does not exist has an empty layout.
  const Inode* const inode = request.target.find_inode(lustre::to_fid(scope.get_resource()));
  if (lock.is_granted && inode != nullptr && inode->is_regular_file()) {
    reply.layout = encode_own_layout(*inode);
  }
  return request.reply(reply);
}

Result<void> handle_glimpse_intent(Request& request, const lustre::LockScope& scope,
                                   const lustre::LockRequest& requested) {
  lustre::MdtBody body;
  add_dom_attributes(body, request.target.find_lvb(scope.get_resource()).value_or(lustre::Lvb{}));
  lustre::mdt::GlimpseIntentReply reply{.lock = {}, .body = body};
  const Lock* const lock = enqueue_lock(request, scope, requested, /*is_glimpse=*/true);
  if (lock == nullptr) return request.reply(reply, lustre::lock_aborted_status);
  set_reply_lock(reply.lock, *lock, requested.get_descriptor());
  return request.reply(reply);
}

}  // namespace

Task<Result<void>> handle_intent(Request& request, Intent intent, lustre::LockScope scope,
                                 const lustre::LockRequest& lock) {
  if ((lock.get_flags() & lustre::lock_flag::has_intent) == 0) {
    co_return request.trap("an intent without its lock flag");
  }
  switch (intent) {
    case Intent::getattr:
    case Intent::lookup:
      co_return co_await handle_getattr_intent(request);
    case Intent::open:
    case Intent::open_or_create:
      co_return co_await handle_open_intent(request);
    case Intent::get_xattrs:
      co_return co_await handle_xattrs_intent(request);
    case Intent::layout:
      co_return handle_layout_intent(request, scope);
    case Intent::glimpse:
      co_return handle_glimpse_intent(request, scope, lock);
  }
  constexpr Intent create{0x2};  // IT_CREAT, with which a kernel client makes a directory.
  co_return fs::fail_with_errno(intent == create ? EROFS : EPROTO);
}

}  // namespace ulnet::memfs
