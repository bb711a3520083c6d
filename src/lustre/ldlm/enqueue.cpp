// How a LockNamespace gets its locks: enqueues, callbacks and replay.
//
// A target sends callbacks on another connection than replies, and resends them, so any callback
// may overtake the enqueue's reply or arrive twice.
#include <format>
#include <tuple>
#include <ulnet/fs/error.hpp>

#include "base/backoff.hpp"
#include "lustre/ldlm/lock_namespace.hpp"

namespace ulnet::lustre {
namespace {

constexpr Duration first_enqueue_retry_delay = std::chrono::milliseconds(10);
constexpr Duration max_enqueue_retry_delay = std::chrono::seconds(1);
/// A lock is lost before its first use only by an eviction, a recovery or a suspension.
constexpr unsigned max_enqueue_attempts = 16;
constexpr std::size_t max_concurrent_lock_replays = 64;

}  // namespace

Task<Result<LockReference>> LockNamespace::acquire(LockScope scope, LockMode mode,
                                                   std::stop_token stop) {
  auto result = co_await enqueue_until_valid({.scope = scope, .mode = mode}, std::move(stop));
  if (!result) co_return fail(std::move(result.error()));
  if (!result->lock || result->lock->get_scope().get_resource() != scope.get_resource()) {
    co_return fail(target_.add_target_name(
        {.code = Errc::protocol,
         .message = std::format("the reply to an enqueue has status {} and no matching lock",
                                result->reply.get_status())}));
  }
  co_return std::move(result->lock);
}

Task<Result<Glimpse>> LockNamespace::glimpse(LockScope scope, std::stop_token stop) {
  auto result = co_await enqueue_until_valid({.scope = scope, .flags = lock_flag::has_intent},
                                             std::move(stop));
  if (!result) co_return fail(std::move(result.error()));
  const ldlm::EnqueueReply& reply = result->reply.contents;
  int error_number = result->lock ? 0 : reply.lock.get_glimpse_errno();
  if (error_number == 0) error_number = reply.lvb ? reply.lvb->get_errno() : EPROTO;
  if (error_number != 0 || !reply.lvb) {
    co_return fail(target_.add_target_name(fs::fail_with_errno(error_number).error()));
  }
  co_return Glimpse{.lvb = *reply.lvb, .lock = std::move(result->lock)};
}

Task<LockNamespace::PlainResult> LockNamespace::enqueue_until_valid(EnqueueOptions options,
                                                                    std::stop_token stop) {
  for (unsigned attempt = 0; attempt < max_enqueue_attempts; ++attempt) {
    auto result = co_await target_.finish_in_background(enqueue_plain(options, stop), stop);
    const bool is_lost =
        result ? result->lock && !result->lock.is_valid() : is_eviction(result.error());
    if (!is_lost) co_return result;
  }
  co_return fail(target_.add_target_name(
      {.code = Errc::connection_lost,
       .message = std::format("lost a lock {} times before its first use", max_enqueue_attempts)}));
}

Task<LockNamespace::PlainResult> LockNamespace::enqueue_plain(EnqueueOptions options,
                                                              std::stop_token stop) {
  LockRequest request;
  co_return co_await enqueue(ldlm::enqueue, request, options, {.stop = std::move(stop)});
}

LockReference LockNamespace::begin_enqueue(const EnqueueOptions& options, LockRequest& request) {
  const Handle handle = ++last_handle_;
  auto lock = std::make_shared<Lock>(*this, handle, options.scope, options.mode);
  locks_.emplace(handle, lock);
  request = cancels_.make_enqueue(options.scope, options.mode, options.flags, handle);
  return LockReference(std::move(lock));
}

bool LockNamespace::apply_reply(Lock& lock, const LockReply& reply, const std::optional<Lvb>& lvb) {
  if (reply.server_handle == 0) return false;
  if (lock.state_ == Lock::State::lost) {
    // If the enqueue was resent, the target has a lock that no cancel has named.
    cancels_.add_urgent(reply.server_handle);
    return true;
  }
  lock.is_answered_ = true;
  lock.server_handle_ = reply.server_handle;
  if ((reply.flags & lock_flag::callback_sent) != 0) mark_contended(lock);
  // A completion callback that came first has the newer scope and LVB.
  if (lock.state_ == Lock::State::granted) return true;

  const bool is_changed = (reply.flags & lock_flag::changed) != 0;
  if (is_changed && !lock.apply_descriptor(reply.descriptor, reply.descriptor.requested_mode)) {
    return false;
  }
  lock.lvb_ = lvb;
  lock.state_ =
      (reply.flags & lock_flag::blocked) != 0 ? Lock::State::waiting : Lock::State::granted;
  return true;
}

Task<Result<void>> LockNamespace::wait_for_completion(Lock& lock, std::stop_token stop) {
  while (lock.state_ == Lock::State::waiting) {
    if (!co_await lock.state_changed_.wait(stop)) {
      co_return fail(target_.add_target_name(
          {.code = Errc::cancelled, .message = "interrupted while waiting for a lock"}));
    }
  }
  co_return Result<void>{};
}

Task<Result<void>> LockNamespace::wait_before_retry(unsigned retry_count, std::stop_token stop) {
  auto slept = co_await target_.get_worker().sleep(
      base::get_backoff_delay(retry_count, first_enqueue_retry_delay, max_enqueue_retry_delay),
      &stop);
  if (!slept) co_return fail(target_.add_target_name(std::move(slept.error())));
  co_return Result<void>{};
}

void LockNamespace::handle_callback(IncomingCall& call) {
  // EINVAL makes the target free the lock. Any other error, except to a glimpse, makes it evict.
  int status = -EPROTO;
  if (call.get_opcode() == ldlm::completion_callback.opcode) {
    const auto request = call.decode<ldlm::CompletionRequest>();
    if (request) status = handle_completion_callback(*request);
  } else if (const auto request = call.decode<LockRequest>(); !request) {
    status = -EPROTO;
  } else if (call.get_opcode() == ldlm::blocking_callback.opcode) {
    status = handle_blocking_callback(*request);
  } else if (call.get_opcode() == ldlm::glimpse_callback.opcode) {
    // A reader knows no more about the size than the target does.
    status = find_lock(request->get_client_handle()) != nullptr ? -no_lock_data_error : -EINVAL;
  }
  call.reply(status);
}

int LockNamespace::handle_blocking_callback(const LockRequest& request) {
  Lock* const lock = find_lock(request.get_client_handle());
  if (lock == nullptr) return -EINVAL;
  if (lock->server_handle_ == 0) lock->server_handle_ = request.get_server_handle();
  mark_contended(*lock);
  return 0;
}

int LockNamespace::handle_completion_callback(const ldlm::CompletionRequest& request) {
  Lock* const lock = find_lock(request.lock.get_client_handle());
  if (lock == nullptr) return -EINVAL;
  if (lock->server_handle_ == 0) lock->server_handle_ = request.lock.get_server_handle();
  if (lock->state_ != Lock::State::granted) {
    const LockDescriptor& descriptor = request.lock.get_descriptor();
    if (!lock->apply_descriptor(descriptor, descriptor.granted_mode)) {
      drop_lock(*lock);
      return -EINVAL;
    }
    lock->lvb_ = request.lvb;
    lock->was_delayed_ = true;
    lock->state_ = Lock::State::granted;
    lock->state_changed_.notify_all();
  }
  if ((request.lock.get_flags() & lock_flag::callback_sent) != 0) mark_contended(*lock);
  return 0;
}

Task<> LockNamespace::replay_locks() {
  // Idle locks are cheaper to enqueue again on demand. An unanswered enqueue is resent, so what the
  // old instance's callbacks said about it is void.
  for (const std::shared_ptr<Lock>& lock : list_locks()) {
    if (lock->is_answered_ ? lock->pin_count_ == 0 : lock->server_handle_ != 0) drop_lock(*lock);
  }
  cancels_.take_all();
  const std::vector<std::shared_ptr<Lock>> locks = list_locks();
  std::ignore = co_await base::for_each_concurrently(
      locks.size(), max_concurrent_lock_replays,
      [this, &locks](std::size_t index) { return replay_lock(locks[index]); });
}

Task<Result<void>> LockNamespace::replay_lock(std::shared_ptr<Lock> lock) {
  // The target grants a replayed lock without checking for conflicts.
  if (!lock->is_answered_ || lock->state_ == Lock::State::lost) co_return Result<void>{};
  const std::uint32_t state_flag =
      lock->state_ == Lock::State::granted ? lock_flag::block_granted : lock_flag::block_wait;
  const LockRequest request = LockRequest::make_enqueue(
      lock->scope_, lock->mode_, lock_flag::replay | state_flag, lock->client_handle_);
  const auto reply = co_await target_.call(ldlm::enqueue, request,
                                           {.accepts_error_status = true, .is_lock_replay = true});
  // Without a reply, recovery reconnects and replays all locks again. After a bad one, it goes on.
  if (!reply && reply.error().code != Errc::protocol) co_return fail(reply.error());
  const Handle server_handle =
      reply && reply->get_status() == 0 ? reply->contents.lock.server_handle : 0;
  if (server_handle == 0) {
    drop_lock(*lock);
  } else if (lock->state_ == Lock::State::lost) {
    cancels_.add_urgent(server_handle);
  } else {
    lock->server_handle_ = server_handle;
  }
  co_return Result<void>{};
}

}  // namespace ulnet::lustre
