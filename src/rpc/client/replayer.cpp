#include "rpc/client/replayer.hpp"

#include <chrono>
#include <utility>

#include "rpc/client/reply_awaiter.hpp"

namespace ulnet::rpc {
namespace {

/// A replay has a single attempt, so its reply must fit even with a layout and an ACL of the
/// maximum size.
constexpr std::uint32_t extra_replay_reply_bytes = 160U << 10U;

}  // namespace

void Replayer::rewind() {
  last_replayed_ = 0;
  is_resend_ = false;
}

Task<Result<void>> Replayer::replay_requests() {
  while (const std::shared_ptr<ReplayEntry> entry = list_.find_next(last_replayed_)) {
    if (close_error_) co_return fail(*close_error_);
    ClientRequest& request = queue_.create_request();
    request.message = entry->message;
    const CallExtension extension{.bulk = entry->bulk,
                                  .bulk_page_offset = entry->bulk_page_offset,
                                  .bulk_owner = entry->bulk_owner,
                                  .entry = entry};
    const std::uint32_t flags = Body::replay | (std::exchange(is_resend_, true) ? Body::resent : 0);
    const auto reply = co_await send(request, entry->method, extension, flags);
    if (!reply) co_return fail(reply.error());
    // Recovery continues after an error status. If a version did not match, the target evicts this
    // client at the end.
    last_replayed_ = entry->transno;
    is_resend_ = false;
    if (entry->on_replayed) entry->on_replayed(*reply);
  }
  co_return Result<void>{};
}

Task<Result<void>> Replayer::replay_locks(ImportListener& listener) {
  lock_replay_error_.reset();
  is_replaying_locks_ = true;
  co_await listener.replay_locks();
  is_replaying_locks_ = false;
  if (lock_replay_error_) co_return fail(*lock_replay_error_);
  co_return Result<void>{};
}

Task<Result<ReplyMessage>> Replayer::send_lock_replay(Method<> method, Contents contents,
                                                      const CallExtension& extension) {
  if (!is_replaying_locks_) {
    co_return fail(Errc::invalid_argument, "a lock replay was requested outside of REPLAY_LOCKS");
  }
  if (close_error_) lock_replay_error_ = close_error_;
  if (lock_replay_error_) co_return fail(*lock_replay_error_);
  ClientRequest& request = queue_.create_request();
  request.message.write(contents);
  auto reply = co_await send(request, method, extension, Body::request_replay_done);
  if (!reply && !lock_replay_error_) lock_replay_error_ = reply.error();
  co_return reply;
}

/// The target orders the replays of all its clients, so a reply may take minutes. Early replies
/// extend the attempt meanwhile.
Task<Result<ReplyMessage>> Replayer::send(ClientRequest& request, Method<> method,
                                          const CallExtension& extension, std::uint32_t flags) {
  method.reply_bytes += extra_replay_reply_bytes;
  ReplyAwaiter reply;
  request.begin(RequestType::replay, method, {.timeout = Duration::max()},
                reply.make_handler(request), &extension);
  request.flags = flags;
  request.send(connection_);
  co_return co_await reply;
}

}  // namespace ulnet::rpc
