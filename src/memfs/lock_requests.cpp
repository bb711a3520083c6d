// Enqueues and cancels, on any target.
#include <algorithm>
#include <array>

#include "memfs/requests.hpp"

namespace ulnet::memfs {
namespace {

using lustre::LockRequest;
using lustre::LockType;
namespace lock_flag = lustre::lock_flag;

Result<lustre::LockScope> validate_lock(const Request& request, const LockRequest& lock) {
  constexpr std::array types_by_kind{LockType::plain, LockType::inode_bits, LockType::extent};
  const lustre::LockDescriptor& descriptor = lock.get_descriptor();
  const TargetKind kind = request.target.id.kind;
  if (kind == TargetKind::mdt && descriptor.type == LockType::flock) {
    return fs::fail_with_errno(EOPNOTSUPP);
  }
  if (descriptor.type != types_by_kind.at(std::to_underlying(kind))) {
    return request.trap(std::format("a lock of type {}", std::to_underlying(descriptor.type)));
  }
  if (!lustre::is_valid(descriptor.requested_mode) || lock.get_client_handle() == 0) {
    return request.trap("a lock without a valid mode or a handle");
  }
  Result<lustre::LockScope> scope = lustre::LockScope::from_descriptor(descriptor);
  if (!scope) return request.trap(std::format("an invalid lock: {}", scope.error().message));
  return scope;
}

Result<void> replay_lock(Request& request, const lustre::LockScope& scope,
                         const LockRequest& lock) {
  if (!request.target.is_recovering()) return request.trap("a lock replay outside recovery");
  const bool is_granted = (lock.get_flags() & lock_flag::block_granted) != 0;
  if (is_granted && !request.target.had_lock(request.client, lock.get_client_handle())) {
    return request.trap("the replay of a lock that was cancelled or never granted");
  }
  LockServer& locks = request.target.locks;
  Handle& handle = request.client.replayed_locks[lock.get_client_handle()];
  if (locks.find_lock(handle) == nullptr) {
    ++request.cluster.report.replayed_lock_count;
    handle = locks
                 .replay(scope, lock.get_descriptor().requested_mode, request.client,
                         lock.get_client_handle(), is_granted)
                 .handle;
  }
  lustre::ldlm::EnqueueReply reply{.lock = {}};
  set_reply_lock(reply.lock, *locks.find_lock(handle), lock.get_descriptor());
  return request.reply(reply);
}

Result<void> enqueue_without_intent(Request& request, const lustre::LockScope& scope,
                                    const LockRequest& lock) {
  TargetServer& target = request.target;
  lustre::ldlm::EnqueueReply reply{.lock = {}, .lvb = target.find_lvb(scope.get_resource())};
  if (target.id.kind == TargetKind::ost && !reply.lvb) return fs::fail_with_errno(ENOENT);
  const bool is_glimpse = (lock.get_flags() & lock_flag::has_intent) != 0;
  if ((lock.get_flags() & (lock_flag::no_wait | lock_flag::speculative)) != 0 && !is_glimpse &&
      !target.locks.is_available(scope, lock.get_descriptor().requested_mode)) {
    return fs::fail_with_errno(EAGAIN);
  }
  const Lock* const enqueued = enqueue_lock(request, scope, lock, is_glimpse);
  if (enqueued == nullptr) return request.reply(reply, lustre::lock_aborted_status);
  set_reply_lock(reply.lock, *enqueued, lock.get_descriptor());
  reply.lvb = target.get_lvb(*enqueued);
  return request.reply(reply);
}

}  // namespace

void set_reply_lock(lustre::LockReply& reply, const Lock& lock,
                    const lustre::LockDescriptor& requested) {
  reply.descriptor = lock.make_descriptor();
  reply.server_handle = lock.handle;
  const bool is_changed = reply.descriptor.resource != requested.resource ||
                          reply.descriptor.policy != requested.policy ||
                          lock.mode != requested.requested_mode;
  reply.flags = (is_changed ? lock_flag::changed : 0) |
                (lock.is_granted ? 0 : lock_flag::block_granted) |
                (lock.is_revoked ? lock_flag::callback_sent : 0);
}

const Lock* enqueue_lock(Request& request, lustre::LockScope scope, const LockRequest& lock,
                         bool is_glimpse) {
  LockServer& locks = request.target.locks;
  const LockMode mode = lock.get_descriptor().requested_mode;
  if (is_glimpse && !locks.is_available(scope, mode)) return nullptr;
  if (scope.get_type() == LockType::extent && (lock.get_flags() & lock_flag::no_expansion) == 0) {
    scope = locks.expand_extent(scope, mode);
  }
  return &locks.enqueue(scope, mode, request.client, lock.get_client_handle());
}

Task<Result<void>> handle_enqueue(Request& request) {
  const auto prefix = request.decode<lustre::mdt::EnqueuePrefix>();
  if (!prefix) co_return fail(prefix.error());
  const LockRequest& lock = prefix->lock;
  for (const Handle handle : lock.get_early_cancels()) {
    request.target.locks.cancel(request.client, handle);
  }
  const Result<lustre::LockScope> scope = validate_lock(request, lock);
  if (!scope) co_return fail(scope.error());

  if ((lock.get_flags() & lock_flag::replay) != 0) co_return replay_lock(request, *scope, lock);
  if (const std::optional<lustre::Intent> intent = prefix->intent;
      intent && request.target.id.kind == TargetKind::mdt) {
    co_return co_await handle_intent(request, *intent, *scope, lock);
  }
  co_return enqueue_without_intent(request, *scope, lock);
}

Task<Result<void>> handle_cancel(Request& request) {
  const auto cancel = request.decode<LockRequest>();
  if (!cancel) co_return fail(cancel.error());
  bool is_any_known = false;
  for (const Handle handle : cancel->get_cancels()) {
    if (request.target.locks.cancel(request.client, handle)) is_any_known = true;
  }
  // Lustre reports this one errno as a positive status.
  co_return request.reply(rpc::Nothing{}, is_any_known ? 0 : ESTALE);
}

}  // namespace ulnet::memfs
