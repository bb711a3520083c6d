#include "lustre/ldlm/cancel_queue.hpp"

#include <algorithm>
#include <chrono>
#include <span>
#include <tuple>
#include <utility>

namespace ulnet::lustre {
namespace {

constexpr Duration max_cancel_delay = std::chrono::seconds(1);
/// The target processes them before the enqueue, so each adds to its latency.
constexpr std::size_t max_early_cancel_count = 32;

}  // namespace

CancelQueue::CancelQueue(TargetClient& target)
    : target_(target), flush_timer_(target.get_worker(), [this] { flush(); }) {}

void CancelQueue::add(Handle server_handle) {
  handles_.push_back(server_handle);
  if (handles_.size() >= LockRequest::max_handles) schedule_flush();
  if (!flush_timer_.running()) flush_timer_.start(max_cancel_delay);
}

void CancelQueue::add_urgent(Handle server_handle) {
  urgent_handles_.push_back(server_handle);
  schedule_flush();
}

LockRequest CancelQueue::make_enqueue(const LockScope& scope, LockMode mode, std::uint32_t flags,
                                      Handle client_handle) {
  const bool is_supported = (target_.get_features().flags & feature::early_cancel) != 0;
  const std::size_t count = is_supported ? std::min(handles_.size(), max_early_cancel_count) : 0;
  LockRequest request =
      LockRequest::make_enqueue(scope, mode, flags, client_handle, std::span(handles_).last(count));
  handles_.resize(handles_.size() - count);
  if (handles_.empty()) flush_timer_.cancel();
  return request;
}

std::vector<Handle> CancelQueue::take_all() {
  flush_timer_.cancel();
  std::vector<Handle> handles = std::exchange(urgent_handles_, {});
  handles.append_range(std::exchange(handles_, {}));
  return handles;
}

void CancelQueue::schedule_flush() {
  if (!std::exchange(is_flush_scheduled_, true)) tasks_.spawn(flush_after_yield());
}

Task<> CancelQueue::flush_after_yield() {
  co_await resume_on(target_.get_worker());
  is_flush_scheduled_ = false;
  flush();
}

void CancelQueue::flush() {
  const std::vector<Handle> handles = take_all();
  for (std::span<const Handle> rest = handles; !rest.empty();) {
    const std::size_t count = std::min(rest.size(), LockRequest::max_handles);
    tasks_.spawn(send(LockRequest::make_cancel(rest.first(count))));
    rest = rest.subspan(count);
  }
}

Task<> CancelQueue::send(LockRequest request) {
  // The call is resent until the target answers, or has dropped all of this client's locks.
  std::ignore = co_await target_.call(ldlm::cancel, request);
}

}  // namespace ulnet::lustre
