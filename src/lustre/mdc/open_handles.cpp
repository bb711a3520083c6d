#include "lustre/mdc/open_handles.hpp"

#include <array>
#include <cerrno>

namespace ulnet::lustre {
namespace {

/// Sets no attribute, so reading a file leaves its access time unchanged.
mdt::CloseRequest make_close_request(const OpenState& state) {
  return {.epoch = {.open_handle = state.handle},
          .record = {.caller = state.opener, .fid = state.fid}};
}

void apply_replayed_open(OpenState& state, const rpc::ReplyMessage& message) {
  const auto reply = message.decode<mdt::OpenIntentReply>();
  if (message.get_status() < 0 || !reply || !reply->body || reply->lock.get_intent_errno() != 0) {
    state.unlink();
    return;
  }
  state.handle = reply->body->open_handle;
  if (!state.is_linked()) state.saved_close.rewrite(make_close_request(state));
}

}  // namespace

MdtHandle::~MdtHandle() {
  if (is_open()) state_->set->close_in_background(*state_);
}

bool MdtHandle::is_open() const {
  return state_ && state_->is_linked() &&
         state_->target_generation == state_->set->target_.get_generation();
}

Task<Result<void>> MdtHandle::close(std::stop_token stop) {
  if (!is_open()) co_return {};
  OpenHandleSet& set = *state_->set;
  co_return co_await set.target_.finish_in_background(set.send_close(state_), std::move(stop));
}

MdtHandle OpenHandleSet::add(mdt::OpenIntentRequest request, SavedRequest saved_open,
                             const MdtBody& body) {
  // A replay finds the file by FID, since the name may be gone by then.
  request.lock.set_intent_only();
  request.record.fid = body.fid;
  request.record.old_handle = body.open_handle;
  // An MDT reopens an unlinked file only if the layout buffer is not empty (mdt_open_unpack). Its
  // contents matter only to an open that has created objects.
  static constexpr std::array<std::byte, 32> blank_layout{};
  request.layout = blank_layout;
  saved_open.rewrite(request);

  auto state = std::make_shared<OpenState>();
  state->set = this;
  state->opener = request.record.caller;
  state->fid = body.fid;
  state->handle = body.open_handle;
  state->target_generation = target_.get_generation();
  state->saved_open = std::move(saved_open);
  state->saved_open.set_replay_handler([opened = state.get()](const rpc::ReplyMessage& message) {
    apply_replayed_open(*opened, message);
  });
  open_states_.push_back(*state);
  return MdtHandle(std::move(state));
}

Task<> OpenHandleSet::close_all() {
  while (!is_empty()) {
    while (!open_states_.empty()) close_in_background(open_states_.front());
    if (closing_count_ != 0) co_await close_finished_.wait();
  }
}

Task<Result<void>> OpenHandleSet::send_close(std::shared_ptr<OpenState> state) {
  state->unlink();
  if (state->target_generation != target_.get_generation()) co_return {};
  ++closing_count_;
  state->saved_open.release();
  const auto reply =
      co_await target_.call(mdt::close, make_close_request(*state),
                            {.user = UserIds{.uid = state->opener.uid, .gid = state->opener.gid},
                             .slot = Slot::close,
                             .saved = &state->saved_close});
  state->saved_open.discard();
  state->saved_close.discard();
  --closing_count_;
  close_finished_.notify_all();
  // In both cases the MDT no longer has the handle, and a reader has lost nothing.
  if (reply || is_eviction(reply.error()) || reply.error().remote_errno == ESTALE) co_return {};
  co_return fail(reply.error());
}

void OpenHandleSet::close_in_background(OpenState& state) {
  detail::start(send_close(state.shared_from_this()), [](const Result<void>&) {});
}

}  // namespace ulnet::lustre
