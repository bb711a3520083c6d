// The files that are open on one MDT: their handles, their replay and their closing.
#pragma once

#include <cstddef>
#include <memory>
#include <stop_token>
#include <utility>

#include "base/condition_variable.hpp"
#include "base/list.hpp"
#include "lustre/target/target_client.hpp"
#include "lustre/wire/intent.hpp"

namespace ulnet::lustre {

class OpenHandleSet;

/// Is in the list of its set until its close starts.
struct OpenState : base::Hook<OpenHandleSet>, std::enable_shared_from_this<OpenState> {
  OpenHandleSet* set = nullptr;
  /// An MDT refuses a close from a user whom it does not know, so closes name the opener.
  Identity opener;
  fs::Fid fid;
  Handle handle = 0;
  std::uint64_t target_generation = 0;
  SavedRequest saved_open;
  SavedRequest saved_close;
};

/// Closes its file in the background when it is destroyed or assigned to.
class MdtHandle {
 public:
  MdtHandle() = default;
  explicit MdtHandle(std::shared_ptr<OpenState> state) : state_(std::move(state)) {}
  MdtHandle(MdtHandle&&) noexcept = default;
  MdtHandle& operator=(MdtHandle other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  MdtHandle(const MdtHandle&) = delete;
  ~MdtHandle();

  /// False after close(), OpenHandleSet::close_all(), an eviction or a failed replay.
  [[nodiscard]] bool is_open() const;
  /// Waits for the MDT's reply. On `stop`, the close continues in the background.
  Task<Result<void>> close(std::stop_token stop);

 private:
  std::shared_ptr<OpenState> state_;
};

class OpenHandleSet : base::Immovable {
 public:
  explicit OpenHandleSet(TargetClient& target) : target_(target) {}

  /// Call it inside the event of the reply to `request`, whose body is `body`.
  MdtHandle add(mdt::OpenIntentRequest request, SavedRequest saved_open, const MdtBody& body);

  [[nodiscard]] bool is_empty() const { return open_states_.empty() && closing_count_ == 0; }
  /// Closes every handle, and waits for all closes.
  Task<> close_all();

 private:
  friend class MdtHandle;

  Task<Result<void>> send_close(std::shared_ptr<OpenState> state);
  void close_in_background(OpenState& state);

  TargetClient& target_;
  base::List<OpenState, OpenHandleSet> open_states_;
  std::size_t closing_count_ = 0;
  base::ConditionVariable close_finished_;
};

}  // namespace ulnet::lustre
