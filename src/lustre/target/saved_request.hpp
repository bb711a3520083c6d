// A caller's handle on a request that is kept for replay.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "rpc/client/replay_list.hpp"

namespace ulnet::lustre {

/// A TargetClient keeps every request whose reply has a transno until the target commits it. Pass a
/// SavedRequest in CallOptions::saved to change such a request, or to keep it for longer. It serves
/// one call, and may outlive the TargetClient. An eviction forgets the request.
class SavedRequest {
 public:
  enum class Retention : std::uint8_t {
    until_committed,
    /// For an open: until release() or the destructor, and until it is committed.
    until_released,
  };

  explicit SavedRequest(Retention retention = Retention::until_committed)
      : entry_(std::make_shared<rpc::ReplayEntry>()) {
    entry_->is_pinned = retention == Retention::until_released;
  }
  SavedRequest(SavedRequest&&) noexcept = default;
  SavedRequest& operator=(SavedRequest other) noexcept {
    std::swap(entry_, other.entry_);
    return *this;
  }
  SavedRequest(const SavedRequest&) = delete;
  ~SavedRequest() {
    if (!entry_) return;
    entry_->on_replayed.reset();
    release();
  }

  /// Keeps the request only until it is committed, and leaves the replay handler in place. Release
  /// an open before sending its close: if the close commits but its reply is lost in a crash, a
  /// replay of the open would leak a handle. The close then gets ESTALE if the open was dropped.
  void release() {
    entry_->is_pinned = false;
    if (entry_->list != nullptr) entry_->list->erase_if_committed(*entry_);
  }

  /// Replaces the request's buffers. After a reply, call it before the next suspension, so that no
  /// replay sends the old ones. It also applies to a call that is still queued or unanswered, such
  /// as a close whose open has just been replayed.
  template <class Request>
  void rewrite(const Request& request) {
    entry_->message.write(rpc::Contents(request));
    entry_->is_rewritten = true;
  }

  /// `handler` gets the reply to each replay, which may have a negative status. It may call
  /// rewrite(), but must not destroy this object.
  void set_replay_handler(Callback<void(const rpc::ReplyMessage&)> handler) {
    entry_->on_replayed = std::move(handler);
  }

  /// Forgets the request now. Use it for an open that changed nothing, and for its close: their
  /// transnos belong to no transaction, so an idle target never reports them as committed.
  void discard() {
    if (entry_->list != nullptr) entry_->list->erase(*entry_);
  }

  [[nodiscard]] const std::shared_ptr<rpc::ReplayEntry>& get_entry() const { return entry_; }

 private:
  std::shared_ptr<rpc::ReplayEntry> entry_;
};

}  // namespace ulnet::lustre
