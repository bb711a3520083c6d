#include "portals/transfer_buffer.hpp"

#include <mutex>
#include <utility>

namespace ulnet::portals {

bool TransferBuffer::revoke() {
  const std::lock_guard lock(lock_);
  if (!fence_ && !revoked_ && role_ == Role::source && state_ == State::started) {
    if (copy_.empty()) {
      copy_.resize(size_);
      read(copy_.data());
      memory_ = copy_;
      offset_ = 0;
    }
    return true;
  }
  if (const auto fence = std::exchange(fence_, std::nullopt)) (*fence)();
  revoked_ = true;
  return state_ != State::waiting;
}

}  // namespace ulnet::portals
